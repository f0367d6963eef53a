"""Confidence intervals and paired tests over images.

A system is a sequence of statistics, one per seed, and its score is the mean over the seeds.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit  # type: ignore[import-untyped]

from .metrics.registry import load_metric_class
from .scoring import SufficientStatistics, compute_corpus_scores, compute_scores

PERMUTATION_COUNT = 10_000
CHUNK_SIZE = 100  # permutations per matrix product
MAX_EXPONENT = 700  # math.exp overflows above it
MIN_IMAGES_FOR_COVERAGE = 100


class PairedTestResult(NamedTuple):
    """Two systems' scores, the 95% interval of `b - a`, and the two-sided p-value."""

    a: float
    b: float
    low: float
    high: float
    p: float


def compute_mean_scores(system: Sequence[SufficientStatistics]) -> dict[str, float]:
    """Return the mean of the seeds' corpus-level scores, by score key."""
    seed_scores = [compute_corpus_scores(statistics) for statistics in system]
    return {key: float(np.mean([scores[key] for scores in seed_scores])) for key in seed_scores[0]}


def compute_intervals(system: Sequence[SufficientStatistics]) -> dict[str, tuple[float, float]]:
    """Return 95% jackknife intervals over the images, by score key.

    They are symmetric in the score's logarithm, because a low score's standard error grows with
    the score. The percentile bootstrap, which ignores that, covers 91% for BLEU-4 on 100 images.
    """
    max_scores = {
        key: float(metric_class.max_score)
        for metric_class in map(load_metric_class, system[0])
        for key in metric_class.score_keys
    }
    if _count_images(system) < 2:
        return {key: (0.0, max_score) for key, max_score in max_scores.items()}
    scores = compute_mean_scores(system)
    intervals = {}
    for key, pseudo_values in _compute_jackknife_values(system).items():
        score = scores[key]
        factor = math.exp(min(_compute_margin(pseudo_values) / score, MAX_EXPONENT)) if score else 1
        intervals[key] = (score / factor, max(score, min(score * factor, max_scores[key])))
    return intervals


def run_paired_test(
    a: Sequence[SufficientStatistics], b: Sequence[SufficientStatistics]
) -> dict[str, PairedTestResult]:
    """Compare two systems that have the same images in the same order, by score key.

    The interval is the jackknife's. The p-value is from a sign-flip permutation test on the
    per-image differences of jackknife pseudo-values.
    """
    scores_a, scores_b = map(compute_mean_scores, (a, b))
    values_a, values_b = map(_compute_jackknife_values, (a, b))
    differences = np.stack([values_b[key] - values_a[key] for key in scores_a], axis=1)
    p_values = _compute_p_values(differences)
    results = {}
    for key, image_differences, p_value in zip(scores_a, differences.T, p_values, strict=True):
        difference = scores_b[key] - scores_a[key]
        margin = _compute_margin(image_differences)
        results[key] = PairedTestResult(
            scores_a[key], scores_b[key], difference - margin, difference + margin, float(p_value)
        )
    return results


def describe_coverage(image_count: int) -> str:
    """Return the caveat for intervals on `image_count` images, or "" if they cover 95%."""
    if image_count >= MIN_IMAGES_FOR_COVERAGE:
        return ""
    return f"With fewer than {MIN_IMAGES_FOR_COVERAGE} images, intervals can cover less than 95%."


def _count_images(system: Sequence[SufficientStatistics]) -> int:
    return len(next(iter(system[0].values())))


def _compute_p_values(differences: NDArray[Any]) -> NDArray[Any]:
    """Return two-sided p-values [score keys] for paired `differences` [images, score keys]."""
    rng = np.random.default_rng(0)
    threshold = np.abs(differences.sum(axis=0)) * (1 - 1e-9)  # rounding must not break ties
    extreme_counts = np.zeros(differences.shape[1])
    for _ in range(PERMUTATION_COUNT // CHUNK_SIZE):
        signs = rng.integers(2, size=(CHUNK_SIZE, len(differences)), dtype=np.int8) * 2.0 - 1
        extreme_counts += (np.abs(signs @ differences) >= threshold).sum(axis=0)
    return (extreme_counts + 1) / (PERMUTATION_COUNT + 1)


def _compute_jackknife_values(system: Sequence[SufficientStatistics]) -> dict[str, NDArray[Any]]:
    """Return pseudo-values [images] by score key. For a mean, they are the per-image scores."""
    image_count = _count_images(system)
    leave_one_out_scores = [
        compute_scores({name: rows.sum(axis=0) - rows for name, rows in statistics.items()})
        for statistics in system
    ]
    pseudo_values = {}
    for key, score in compute_mean_scores(system).items():
        leave_one_out_mean = np.mean([scores[key] for scores in leave_one_out_scores], axis=0)
        pseudo_values[key] = image_count * score - (image_count - 1) * leave_one_out_mean
    return pseudo_values


def _compute_margin(pseudo_values: NDArray[Any]) -> float:
    """Return the half-width of a 95% Student's t interval from jackknife pseudo-values."""
    image_count = len(pseudo_values)
    standard_error = pseudo_values.std(ddof=1) / np.sqrt(image_count)
    return float(stdtrit(image_count - 1, 0.975) * standard_error)
