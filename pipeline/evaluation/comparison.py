"""Compare systems on the images and metrics that they share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..common.errors import DualcapError
from ..images.image_set import ImageSet
from .metrics.base import BaseMetric
from .metrics.registry import METRICS, MetricParams, create_metric, create_metrics
from .params import SELECTION_KEY
from .per_image import build_per_image_table, read_statistics
from .scoring import (
    EvaluationSet,
    SufficientStatistics,
    compute_corpus_scores,
    compute_scores,
    compute_statistics,
    normalize_references,
)
from .significance import compute_mean_scores, run_paired_test


@dataclass(frozen=True)
class System:
    name: str
    tables: list[pd.DataFrame]
    """One per-image table per seed, sorted by image id."""
    metrics: dict[str, BaseMetric]
    """The metrics whose statistics are in the tables, by name."""
    skipped_metrics: dict[str, str] = field(default_factory=dict)
    """For each stored metric that the current code cannot interpret, the reason."""

    @classmethod
    def from_stored_tables(
        cls,
        name: str,
        tables: list[pd.DataFrame],
        signatures: Mapping[str, str],
        metric_params: MetricParams,
    ) -> Self:
        """Create a system from a run's outputs, which other metric code may have written."""
        metrics = {}
        skipped_metrics = {}
        for metric_name, signature in signatures.items():
            try:
                metrics[metric_name] = _restore_metric(metric_name, signature, metric_params)
            except DualcapError as error:
                skipped_metrics[metric_name] = " ".join(str(error).split())
        return cls(name, tables, metrics, skipped_metrics)

    @property
    def tokenizer(self) -> str:
        return str(self.tables[0]["tokenizer"].iloc[0])

    @property
    def references(self) -> dict[str, Sequence[str]]:
        return dict(zip(self.tables[0]["image_id"], self.tables[0]["references"], strict=True))

    @property
    def metric_params(self) -> MetricParams:
        return {name: metric.params for name, metric in self.metrics.items()}


class AlignedSystems(NamedTuple):
    """Systems that have the same images in the same order, and the metrics that they share."""

    systems: list[System]
    statistics: list[list[SufficientStatistics]]
    """The shared metrics' statistics, by system and then seed."""
    unshared_metrics: list[str]
    """The metrics that some systems lack."""
    skipped_metrics: dict[str, str]
    """For each other metric that is not comparable, the reason."""


class RowScore(NamedTuple):
    """A system's mean and standard deviation over seeds, and its p-value against the baseline."""

    mean: float
    std: float | None
    p_value: float | None


def score_systems(
    evaluation_sets: Mapping[str, EvaluationSet],
    metric_names: Sequence[str],
    tokenizer: str,
    metric_params: MetricParams | None = None,
    images: ImageSet | None = None,
) -> dict[str, System]:
    """Score each of `evaluation_sets` as a system with one seed. Both dicts are keyed by name."""
    metrics = {metric.name: metric for metric in create_metrics(metric_names, metric_params)}
    results = compute_statistics(
        [*evaluation_sets.values()], metrics, tokenizer, metric_params, images
    )
    return {
        name: System(name, [build_per_image_table(evaluation_set, statistics, tokenizer)], metrics)
        for (name, evaluation_set), statistics in zip(evaluation_sets.items(), results, strict=True)
    }


def align_systems(systems: Sequence[System]) -> AlignedSystems:
    """Restrict `systems` to the images that all of them scored against equal references."""
    shared_ids = _match_images(systems)
    metric_names, skipped_metrics = _match_metrics(systems)
    restricted = [_restrict_to_images(system, shared_ids, metric_names) for system in systems]
    statistics = [
        [read_statistics(table, metric_names) for table in system.tables] for system in restricted
    ]
    all_names = {name for system in systems for name in system.metrics}
    unshared_metrics = sorted(all_names.difference(metric_names, skipped_metrics))
    return AlignedSystems(restricted, statistics, unshared_metrics, skipped_metrics)


def compare_with_baseline(aligned: AlignedSystems) -> list[dict[str, RowScore]]:
    """Return each system's scores by key. The baseline is the first, which has no p-values."""
    rows = []
    for index, statistics in enumerate(aligned.statistics):
        std = _compute_seed_std(statistics)
        tests = run_paired_test(aligned.statistics[0], statistics) if index else {}
        rows.append(
            {
                key: RowScore(mean, std[key], tests[key].p if tests else None)
                for key, mean in compute_mean_scores(statistics).items()
            }
        )
    return rows


def compare_systems(a: System, b: System, top: int) -> dict[str, Any]:
    """Return the paired tests and the `top` largest gains and losses, as in `compare --json`."""
    aligned = align_systems([a, b])
    ids_a, ids_b, shared_ids = (system.references.keys() for system in (a, b, aligned.systems[0]))
    excluded_images = {
        "only_in_a": sorted(ids_a - ids_b),
        "only_in_b": sorted(ids_b - ids_a),
        "different_references": sorted((ids_a & ids_b) - shared_ids),
    }
    a, b = aligned.systems
    statistics_a, statistics_b = aligned.statistics
    std_a, std_b = map(_compute_seed_std, aligned.statistics)
    scores = {
        key: result._asdict()
        | {"difference": result.b - result.a, "a_spread": std_a[key], "b_spread": std_b[key]}
        for key, result in run_paired_test(statistics_a, statistics_b).items()
    }
    ranking_key = SELECTION_KEY if SELECTION_KEY in scores else list(scores)[-1]
    scores_a, scores_b = (
        np.array([compute_scores(statistics)[ranking_key] for statistics in seed_statistics])
        for seed_statistics in aligned.statistics
    )
    return {
        "images": len(a.tables[0]),
        "excluded_images": excluded_images,
        "seeds": [len(a.tables), len(b.tables)],
        "scores": scores,
        "not_in_both": aligned.unshared_metrics,
        "skipped_metrics": aligned.skipped_metrics,
        "changes_by": ranking_key,
        "changes": _list_largest_changes(a, scores_a, b, scores_b, top),
    }


def _restore_metric(name: str, stored_signature: str, metric_params: MetricParams) -> BaseMetric:
    """Create the metric that wrote `stored_signature`, or raise DualcapError with the reason."""
    if name not in METRICS.list_names():
        raise DualcapError(f"this workspace has no pipeline/{METRICS.directory}/{name}.py")
    metric = create_metric(name, metric_params)
    signature = metric.build_signature()
    if not stored_signature.startswith(f"{signature}|tokenizer:"):
        raise DualcapError(f"it was scored as {stored_signature}, and this code is {signature}")
    return metric


def _match_metrics(systems: Sequence[System]) -> tuple[list[str], dict[str, str]]:
    """Return the names of the comparable metrics, and the reason for each skipped metric."""
    metric_names = []
    skipped_metrics = {
        name: reason for system in systems for name, reason in system.skipped_metrics.items()
    }
    for name in systems[0].metrics:
        if not all(name in system.metrics for system in systems):
            continue
        signatures = dict.fromkeys(system.metrics[name].build_signature() for system in systems)
        if len(signatures) == 1:
            metric_names.append(name)
        else:
            skipped_metrics[name] = f"the signatures differ: {_join_items(signatures)}"
    if not metric_names:
        names = _join_items(system.name for system in systems)
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in skipped_metrics.items())
        raise DualcapError(f"{names} have no metric in common.{reasons}")
    return metric_names, skipped_metrics


def _match_images(systems: Sequence[System]) -> list[str]:
    """Return the sorted ids of the images that all systems scored against equal references."""
    names = _join_items(system.name for system in systems)
    tokenizers = [system.tokenizer for system in systems]
    if len(set(tokenizers)) > 1:
        raise DualcapError(f"{names} have different tokenizers: {_join_items(tokenizers)}.")
    references = [
        {
            image_id: tuple(normalize_references(texts, system.tokenizer))
            for image_id, texts in system.references.items()
        }
        for system in systems
    ]
    common_ids = set(references[0]).intersection(*references)
    shared_ids = {key for key in common_ids if len({texts[key] for texts in references}) == 1}
    if len(shared_ids) < 2:
        raise DualcapError(
            f"{names} share {len(shared_ids)} of their {_join_items(map(len, references))} "
            "images with equal references, and a comparison needs 2 or more. "
            f"{len(common_ids - shared_ids)} images have different references. Caption "
            "one set of images with each model, and compare the results files with --references."
        )
    return sorted(shared_ids)


def _join_items(items: Iterable[object]) -> str:
    """Return `a`, `a and b`, or `a, b and c`."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _restrict_to_images(system: System, image_ids: list[str], metric_names: list[str]) -> System:
    """Keep only `image_ids`, and rerun the metrics that set `depends_on_other_images`."""
    if list(system.references) == image_ids:
        return system
    stale_names = [name for name in metric_names if system.metrics[name].depends_on_other_images]
    tables = []
    for table in system.tables:
        rows = table.set_index("image_id").loc[image_ids]
        subset = EvaluationSet(rows["caption"].to_dict(), rows["references"].to_dict())
        [updated] = compute_statistics(
            [subset], stale_names, system.tokenizer, system.metric_params
        )
        statistics = read_statistics(rows, metric_names) | updated
        tables.append(build_per_image_table(subset, statistics, system.tokenizer))
    return replace(system, tables=tables)


def _compute_seed_std(seed_statistics: Sequence[SufficientStatistics]) -> dict[str, float | None]:
    """Return each score's standard deviation over the seeds, or None if there is one seed."""
    std = pd.DataFrame(map(compute_corpus_scores, seed_statistics)).std()
    return {str(key): None if np.isnan(value) else float(value) for key, value in std.items()}


def _list_largest_changes(
    a: System, scores_a: NDArray[Any], b: System, scores_b: NDArray[Any], top: int
) -> list[dict[str, Any]]:
    """Return the `top` largest gains, then the `top` largest losses, from scores [seeds, images].

    The captions are from the two seeds whose scores differ most in that direction.
    """
    gains = scores_b.mean(axis=0) - scores_a.mean(axis=0)
    seed_indices_a = (-np.sign(gains) * scores_a).argmax(axis=0)
    seed_indices_b = (np.sign(gains) * scores_b).argmax(axis=0)
    order = np.argsort(gains, kind="stable")
    indices = [index for index in order[::-1][:top] if gains[index] > 0]
    indices += [index for index in order[:top] if gains[index] < 0]
    return [
        {
            "image_id": a.tables[0]["image_id"].iloc[index],
            "difference": float(gains[index]),
            "a": a.tables[seed_indices_a[index]]["caption"].iloc[index],
            "b": b.tables[seed_indices_b[index]]["caption"].iloc[index],
            "reference": a.tables[0]["references"].iloc[index][0],
        }
        for index in indices
    ]
