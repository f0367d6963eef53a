"""ROUGE-L, equal to pycocoevalcap's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .base import MeanMetric, ScoringContext, Tokens

BETA = 1.2


class Metric(MeanMetric):
    score_keys = ("ROUGE-L",)
    variant = f"beta:{BETA}"
    sort_order = 30

    def score_captions(self, context: ScoringContext) -> Iterable[float]:
        return map(_compute_f_score, context.caption_tokens, context.reference_tokens)


def _compute_f_score(caption: Tokens, references: Sequence[Tokens]) -> float:
    # pycocoevalcap splits an empty string into one empty token.
    caption = caption or [""]
    references = [reference or [""] for reference in references]
    lcs_lengths = _compute_lcs_lengths(caption, references)
    precision = max(lcs_lengths) / len(caption)
    recall = max(
        length / len(reference) for length, reference in zip(lcs_lengths, references, strict=True)
    )
    if not recall:
        return 0.0
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _compute_lcs_lengths(caption: Tokens, references: Sequence[Tokens]) -> list[int]:
    """Return the length of each reference's longest common subsequence (LCS) with `caption`.

    This is Hyyrö's bit-parallel algorithm, with one bit per caption token.
    """
    position_masks: dict[str, int] = defaultdict(int)
    for position, token in enumerate(caption):
        position_masks[token] |= 1 << position
    full_mask = (1 << len(caption)) - 1
    lengths = []
    for reference in references:
        row = full_mask
        for token in reference:
            if matches := row & position_masks.get(token, 0):
                row = ((row + matches) | (row - matches)) & full_mask
        lengths.append(len(caption) - row.bit_count())
    return lengths
