"""Summarize the scores of one results file, in the layout of `dualcap score --json`."""

from collections.abc import Sequence
from typing import Any

from ..common.progress import log
from ..datasets.captions.records import has_words
from ..images.image_set import ImageSet
from .caption_statistics import compute_caption_statistics, normalize_captions
from .metrics.registry import MetricParams
from .scoring import (
    EvaluationSet,
    References,
    SufficientStatistics,
    build_signatures,
    compute_corpus_scores,
    compute_statistics,
)
from .significance import compute_intervals


def score_results(
    evaluation_set: EvaluationSet,
    metric_names: Sequence[str],
    tokenizer: str,
    metric_params: MetricParams | None = None,
    training_references: References | None = None,
    images: ImageSet | None = None,
) -> tuple[dict[str, Any], SufficientStatistics]:
    """Return the scores with their intervals and signatures, and the per-image statistics."""
    captions, references = evaluation_set
    if len(captions) < len(references):
        log(f"Scoring the {len(captions)} of {len(references)} images with a caption.")
    training_captions = None
    if training_references:
        texts = (text for group in training_references.values() for text in group)
        training_captions = normalize_captions(texts, tokenizer)
    [statistics] = compute_statistics(
        [evaluation_set], metric_names, tokenizer, metric_params, images
    )
    scores = compute_corpus_scores(statistics) | {
        "images": len(captions),
        "empty_results": sum(not has_words(caption) for caption in captions.values()),
        "intervals": compute_intervals([statistics]),
        "wording": compute_caption_statistics(captions.values(), tokenizer, training_captions),
        "signatures": build_signatures(
            evaluation_set, metric_names, tokenizer, metric_params, images
        ),
    }
    return scores, statistics
