"""Score all of a run's systems on one split, and aggregate the scores over seeds."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..common.files import hash_values, read_json
from ..images.image_set import ImageSet
from .caption_statistics import compute_caption_statistics
from .params import SELECTION_KEY, EvaluateParams
from .per_image import build_per_image_table
from .scoring import (
    EvaluationSet,
    References,
    SufficientStatistics,
    build_signatures,
    compute_corpus_scores,
    compute_statistics,
)
from .significance import compute_intervals

DECIMAL_PLACES = 4

ValueTable = dict[str, dict[str, float]]
"""Values by row name (a phase or a system), then by key."""


class PhaseSystems(NamedTuple):
    """The names of a training phase's systems. With one seed, `ensemble` is that seed's system."""

    seeds: list[str]
    ensemble: str


class SplitScores(NamedTuple):
    scores: ValueTable
    caption_statistics: ValueTable
    intervals: dict[str, dict[str, list[float]]]
    signatures: dict[str, str]
    per_image_table: pd.DataFrame

    def build_metrics_file(self, split_description: Mapping[str, object]) -> dict[str, Any]:
        """Return the content of metrics/SPLIT.json."""
        statistics_by_key: dict[Any, Any] = pd.DataFrame(self.caption_statistics).T.to_dict()
        bars = [
            {"system": name, SELECTION_KEY: self.scores[name][SELECTION_KEY]}
            for name in self.intervals  # it has every row but the standard deviations
        ]
        return {
            **self.scores,
            **statistics_by_key,
            "split": split_description,
            "intervals": self.intervals,
            "signatures": self.signatures,
            "plot": {"bars": bars},  # `dvc plots` reads only lists of records
        }


def read_predictions(path: Path) -> dict[str, str]:
    """Return the captions in a predictions file of the predict stage, sorted by image id."""
    return dict(sorted((str(row["image_id"]), row["caption"]) for row in read_json(path)))


def group_references(caption_table: pd.DataFrame, split: str) -> dict[str, list[str]]:
    """Return the captions of `split` in the catalog's caption table, by image id."""
    rows = caption_table[caption_table["split"] == split]
    return {str(image_id): list(texts) for image_id, texts in rows.groupby("image_id")["caption"]}


def score_split(
    predictions: Mapping[str, Mapping[str, str]],
    references: References,
    phases: Mapping[str, PhaseSystems],
    params: EvaluateParams,
    tokenizer: str,
    training_captions: Collection[str],
    images: ImageSet | None,
) -> SplitScores:
    """Score `predictions`, which are captions by system name and then image id.

    `training_captions` is the result of `normalize_captions`.
    """
    evaluation_sets = [EvaluationSet(captions, references) for captions in predictions.values()]
    results = compute_statistics(
        evaluation_sets, params.metrics, tokenizer, params.metric_params, images
    )
    statistics = dict(zip(predictions, results, strict=True))
    scores = {name: compute_corpus_scores(statistics[name]) for name in predictions}
    caption_statistics = {
        name: compute_caption_statistics(captions.values(), tokenizer, training_captions)
        for name, captions in predictions.items()
    }
    tables = [
        build_per_image_table(evaluation_set, statistics[name], tokenizer).assign(system=name)
        for name, evaluation_set in zip(predictions, evaluation_sets, strict=True)
    ]
    return SplitScores(
        _aggregate_seeds(scores, phases),
        _aggregate_seeds(caption_statistics, phases),
        _compute_row_intervals(statistics, phases),
        build_signatures(
            evaluation_sets[0], params.metrics, tokenizer, params.metric_params, images
        ),
        pd.concat(tables),
    )


def describe_split(references: References, file_hashes: Mapping[Any, str]) -> dict[str, object]:
    """Return the split's size and hash, which differs if an id, image or reference does."""
    images = sorted(
        (image_id, file_hashes[image_id], sorted(texts)) for image_id, texts in references.items()
    )
    return {
        "images": len(references),
        "references": sum(map(len, references.values())),
        # The prefix keeps a digest such as 12e345 from being displayed as a number.
        "hash": f"sha256:{hash_values(images, length=12)}",
    }


def has_unknown_training_images(training_images_path: Path) -> bool:
    """Return whether a model, or one that it was fine-tuned from, lists no training images.

    `training_images_path` is the path of that list in the model's directory.
    """
    if not training_images_path.exists():
        return True
    records = read_json(training_images_path.with_name("model.json"))["training"]
    return any(record.get("base_images_unknown") for record in records)


def _aggregate_seeds(values: ValueTable, phases: Mapping[str, PhaseSystems]) -> ValueTable:
    """Return each phase's mean. With several seeds, add their standard deviation and systems."""
    rows: dict[str, dict[Any, float]] = {}
    for phase, systems in phases.items():
        seed_values = pd.DataFrame([values[name] for name in systems.seeds])
        rows[phase] = seed_values.mean().to_dict()
        if len(systems.seeds) > 1:
            rows[f"{phase}-spread"] = seed_values.std().to_dict()
            rows |= {name: values[name] for name in [*systems.seeds, systems.ensemble]}
    return {
        name: {key: round(value, DECIMAL_PLACES) for key, value in row.items()}
        for name, row in rows.items()
    }


def _compute_row_intervals(
    statistics: Mapping[str, SufficientStatistics], phases: Mapping[str, PhaseSystems]
) -> dict[str, dict[str, list[float]]]:
    """Return the intervals of each phase's mean. With several seeds, add each system's."""
    members_by_row = {phase: systems.seeds for phase, systems in phases.items()}
    if any(len(systems.seeds) > 1 for systems in phases.values()):
        members_by_row |= {name: [name] for name in statistics}
    return {
        row_name: {
            key: [round(bound, DECIMAL_PLACES) for bound in interval]
            for key, interval in compute_intervals([statistics[name] for name in members]).items()
        }
        for row_name, members in members_by_row.items()
    }
