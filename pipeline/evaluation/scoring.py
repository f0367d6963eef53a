"""Run metrics on sets of captions, and turn their sufficient statistics into scores."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..common.errors import DualcapError, format_list
from ..common.files import hash_values
from ..images.image_set import ImageSet
from ..text.tokenizers import TOKENIZERS, Tokenizer, check_word_segmentation
from .metrics.base import BaseMetric, ScoringContext
from .metrics.registry import MetricParams, create_metrics, list_image_metrics, load_metric_class

SCORE_TOLERANCE = 1e-6
"""The relative rounding error that is allowed outside a metric's range."""

References = Mapping[str, Sequence[str]]
SufficientStatistics = dict[str, NDArray[Any]]
"""Arrays [images, statistics] by metric name. A set of images has the sum of their rows."""


class EvaluationSet(NamedTuple):
    """Raw captions by image id, and raw references for at least those images."""

    captions: Mapping[str, str]
    references: References


@cache
def get_cached_tokenizer(tokenizer: str) -> Tokenizer:
    """Return the tokenizer with an LRU cache, since systems and signatures share references."""
    return lru_cache(2**18)(TOKENIZERS[tokenizer])


def compute_statistics(
    evaluation_sets: Sequence[EvaluationSet],
    metric_names: Collection[str],
    tokenizer: str,
    metric_params: MetricParams | None = None,
    images: ImageSet | None = None,
) -> list[SufficientStatistics]:
    """Return the statistics of each evaluation set, with rows in the order of its captions.

    A metric runs once for all the sets, unless it sets `depends_on_other_images`. `images` is
    required if a metric sets `needs_images`.
    """
    if images is None and (image_metrics := list_image_metrics(metric_names)):
        raise DualcapError(
            f"The metric {image_metrics[0]} needs the images: pass their directory as --images."
        )
    metrics = create_metrics(metric_names, metric_params)
    results = (result for metric in metrics for result in metric.check_requirements())
    if failures := [result.text for result in results if result.status == "fail"]:
        raise DualcapError("\n".join(failures))
    context = _create_context(evaluation_sets, tokenizer, images)
    _check_tokens(context, metrics)

    boundaries = np.cumsum([len(captions) for captions, _ in evaluation_sets])[:-1]
    statistics_by_set: list[SufficientStatistics] = [{} for _ in evaluation_sets]
    for metric in metrics:
        if metric.depends_on_other_images:
            arrays = [
                _run_metric(metric, _create_context([evaluation_set], tokenizer, images))
                for evaluation_set in evaluation_sets
            ]
        else:
            arrays = np.split(_run_metric(metric, context), boundaries)
        for statistics, array in zip(statistics_by_set, arrays, strict=True):
            statistics[metric.name] = array
    return statistics_by_set


def compute_scores(statistics: SufficientStatistics) -> dict[str, NDArray[Any]]:
    """Return the reported scores [...] by score key, from statistics [..., statistics]."""
    scores: dict[str, NDArray[Any]] = {}
    for name, rows in statistics.items():
        metric_class = load_metric_class(name)
        values = metric_class.scale * np.moveaxis(metric_class.compute_scores(rows), -1, 0)
        scores |= dict(zip(metric_class.score_keys, values, strict=True))
    return scores


def compute_corpus_scores(statistics: SufficientStatistics) -> dict[str, float]:
    """Return the scores of all the images together, by score key."""
    scores = compute_scores({name: rows.sum(axis=0) for name, rows in statistics.items()})
    return {key: float(score) for key, score in scores.items()}


def normalize_references(references: Iterable[str], tokenizer: str) -> list[str]:
    """Tokenize and sort `references`, which removes order, spacing, case and punctuation."""
    return sorted(" ".join(get_cached_tokenizer(tokenizer)(text)) for text in references)


def build_signatures(
    evaluation_set: EvaluationSet,
    metric_names: Collection[str],
    tokenizer: str,
    metric_params: MetricParams | None = None,
    images: ImageSet | None = None,
) -> dict[str, str]:
    """Return each metric's signature by name. Scores are comparable if signatures are equal."""
    references = sorted(
        (image_id, normalize_references(evaluation_set.references[image_id], tokenizer))
        for image_id in evaluation_set.captions
    )
    references_hash = hash_values(references, length=12)
    suffix = f"tokenizer:{tokenizer}|images:{len(references)}|references:{references_hash}"
    signatures = {}
    for metric in create_metrics(metric_names, metric_params):
        signatures[metric.name] = f"{metric.build_signature()}|{suffix}"
        if metric.needs_images and images:
            file_hashes = [images.hashes[image_id] for image_id, _ in references]
            signatures[metric.name] += f"|files:{hash_values(file_hashes, length=12)}"
    return signatures


def _create_context(
    evaluation_sets: Sequence[EvaluationSet], tokenizer: str, images: ImageSet | None
) -> ScoringContext:
    tokenize = get_cached_tokenizer(tokenizer)
    rows = [
        (image_id, caption, evaluation_set.references[image_id])
        for evaluation_set in evaluation_sets
        for image_id, caption in evaluation_set.captions.items()
    ]
    image_ids, captions, references = zip(*rows, strict=True)
    # The tokens are tuples, so that a metric cannot modify the tokenizer's cached lists.
    return ScoringContext(
        image_ids=image_ids,
        captions=captions,
        references=references,
        caption_tokens=[tuple(tokenize(caption)) for caption in captions],
        reference_tokens=[[tuple(tokenize(text)) for text in texts] for texts in references],
        images=images,
    )


def _check_tokens(context: ScoringContext, metrics: Sequence[BaseMetric]) -> None:
    check_word_segmentation([tokens for group in context.reference_tokens for tokens in group])
    lengths = [
        (image_id, max(map(len, [caption, *references])))
        for image_id, caption, references in zip(
            context.image_ids, context.caption_tokens, context.reference_tokens, strict=True
        )
    ]
    for metric in metrics:
        metric.check_caption_lengths(lengths)


def _run_metric(metric: BaseMetric, context: ScoringContext) -> NDArray[Any]:
    """Return the metric's statistics, after checking the shape and range of their scores."""
    statistics = np.asarray(metric.compute_statistics(context), float)
    scores = metric.scale * metric.compute_scores(statistics)
    expected_shape = (len(context.image_ids), len(metric.score_keys))
    if statistics.ndim != 2 or scores.shape != expected_shape:
        raise DualcapError(
            f"The metric {metric.name} must return one row per caption and one score per score "
            f"key: expected scores of shape {expected_shape}, got {scores.shape}."
        )
    margin = SCORE_TOLERANCE * metric.max_score
    is_valid = ((scores >= -margin) & (scores <= metric.max_score + margin)).all(axis=1)
    if not is_valid.all():
        details = (
            f"{context.image_ids[row]}: {scores[row]}" for row in np.flatnonzero(~is_valid).tolist()
        )
        raise DualcapError(
            f"The scores of the metric {metric.name}, multiplied by its scale ({metric.scale}), "
            f"must be from 0 to its max_score ({metric.max_score}):{format_list(details, 5)}"
        )
    return statistics
