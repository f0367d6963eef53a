"""Corpus-level BLEU-1 to BLEU-4, equal to pycocoevalcap's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import BaseMetric, ScoringContext, Tokens

MAX_ORDER = 4
# pycocoevalcap adds these constants instead of smoothing.
NUMERATOR_EPSILON = 1e-15
DENOMINATOR_EPSILON = 1e-9


class Metric(BaseMetric):
    score_keys = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
    variant = "corpus|length:closest"
    sort_order = 10

    def compute_statistics(self, context: ScoringContext) -> NDArray[Any]:
        """Return [captions, 9]: 4 clipped match counts, 4 n-gram counts, the reference length."""
        return np.array(list(map(_count_ngrams, context.caption_tokens, context.reference_tokens)))

    @classmethod
    def compute_scores(cls, statistics: NDArray[Any]) -> NDArray[Any]:
        match_counts, ngram_counts, reference_length = np.split(
            statistics, [MAX_ORDER, 2 * MAX_ORDER], axis=-1
        )
        precisions = (match_counts + NUMERATOR_EPSILON) / (ngram_counts + DENOMINATOR_EPSILON)
        geometric_means = precisions.cumprod(-1) ** (1 / np.arange(1, MAX_ORDER + 1))
        caption_length = ngram_counts[..., :1] + NUMERATOR_EPSILON
        length_ratio = (reference_length + DENOMINATOR_EPSILON) / caption_length
        brevity_penalty = np.exp(np.minimum(0, 1 - length_ratio))
        return geometric_means * brevity_penalty


def _count_ngrams(caption: Tokens, references: Sequence[Tokens]) -> list[int]:
    reference_texts = list(map(_join_for_search, references))
    match_counts = []
    for order in range(1, MAX_ORDER + 1):
        ngrams = Counter(zip(*(caption[start:] for start in range(order)), strict=False))
        match_counts.append(
            sum(
                _clip_count(_join_for_search(ngram), count, reference_texts)
                for ngram, count in ngrams.items()
            )
        )
    ngram_counts = [max(0, len(caption) - start) for start in range(MAX_ORDER)]
    _, closest_length = min((abs(len(tokens) - len(caption)), len(tokens)) for tokens in references)
    return [*match_counts, *ngram_counts, closest_length]


def _join_for_search(tokens: Tokens) -> str:
    """Surround each token with spaces, so that a substring match is an n-gram match."""
    return f" {'  '.join(tokens)} "


def _clip_count(ngram: str, count: int, reference_texts: list[str]) -> int:
    """Clip `count` to the most occurrences of `ngram` in one reference. They can overlap."""
    if count == 1:  # fast path for the common case
        return ngram in "\n".join(reference_texts)
    max_occurrences = 0
    for text in reference_texts:
        occurrences = 0
        offset = -1
        while occurrences < count and (offset := text.find(ngram, offset + 1)) >= 0:
            occurrences += 1
        if occurrences == count:
            return count
        max_occurrences = max(max_occurrences, occurrences)
    return max_occurrences
