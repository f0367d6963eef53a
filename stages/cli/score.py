"""`dualcap score`."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pipeline.common.errors import DualcapError
from pipeline.common.files import atomic_write
from pipeline.datasets.params import ColumnParams
from pipeline.evaluation.image_files import find_images
from pipeline.evaluation.metrics.registry import METRICS, MetricParams, list_image_metrics
from pipeline.evaluation.per_image import build_per_image_table
from pipeline.evaluation.results import read_references, read_results
from pipeline.evaluation.results_scores import score_results
from pipeline.evaluation.scoring import EvaluationSet
from pipeline.evaluation.significance import describe_coverage
from pipeline.images.image_set import ImageSet

from ..common import paths
from ..common.yaml_io import read_yaml
from ..source import open_catalog_images
from .roots import find_workspace_root
from .tables import Table, render_table


def score_file(
    references_path: Path,
    results_path: Path,
    metric_names: list[str],
    tokenizer: str,
    training_path: Path | None,
    per_image_path: Path | None,
    columns: ColumnParams | None = None,
    image_directory: Path | None = None,
) -> dict[str, Any]:
    """Score a results file, and return the content of `--json`."""
    if per_image_path:
        _check_per_image_path(per_image_path, [references_path, training_path])
    evaluation_set = read_results(results_path, read_references(references_path, columns=columns))
    training = read_references(training_path, "train", columns) if training_path else None
    images = select_images(image_directory, [evaluation_set], metric_names)
    scores, statistics = score_results(
        evaluation_set, metric_names, tokenizer, read_metric_params(metric_names), training, images
    )
    if per_image_path:
        table = build_per_image_table(evaluation_set, statistics, tokenizer)
        with atomic_write(per_image_path) as file:
            table.to_parquet(file, index=False)
    return scores


def select_images(
    directory: Path | None,
    evaluation_sets: Collection[EvaluationSet],
    metric_names: Collection[str],
) -> ImageSet | None:
    """Return the images in `directory`, or else the catalog's, if a metric needs them."""
    if not list_image_metrics(metric_names):
        if directory:
            raise DualcapError(
                f"None of the metrics {', '.join(metric_names)} reads --images. Add clipscore to "
                "--metrics."
            )
        return None
    if directory:
        return find_images(directory, evaluation_sets)
    root = find_workspace_root()
    return open_catalog_images(root) if _is_catalog_subset(root, evaluation_sets) else None


def read_metric_params(metric_names: Collection[str]) -> MetricParams:
    """Return the workspace's `evaluate` section, if one of `metric_names` declares params."""
    path = find_workspace_root() / paths.PARAMS
    if not (any(map(METRICS.declares_params, metric_names)) and path.is_file()):
        return {}
    section = read_yaml(path).get("evaluate", {})
    if not isinstance(section, dict):
        raise DualcapError(f"evaluate in {path} must be a mapping, not {section!r}.")
    return section


def format_scores(scores: dict[str, Any]) -> str:
    """Format the result of `score_file` as Markdown."""
    rows = [
        {"Metric": key, "Score": scores[key], "95% from": low, "to": high}
        for key, (low, high) in scores["intervals"].items()
    ]
    lines = [", ".join(f"{name} {round(value, 1)}" for name, value in scores["wording"].items())]
    if scores["empty_results"]:
        lines.append(f"{scores['empty_results']} results have no words, and are scored as empty.")
    if caveat := describe_coverage(scores["images"]):
        lines.append(caveat)
    lines += ["", *scores["signatures"].values()]
    return render_table(Table("\n".join(lines), rows), "markdown")


def _is_catalog_subset(root: Path, evaluation_sets: Collection[EvaluationSet]) -> bool:
    """Return whether each image has a reference in the catalog: ids alone can coincide."""
    if not (root / paths.CAPTIONS).exists():
        return False
    catalog = read_references(root / paths.CAPTIONS)
    return all(
        set(references[image_id]).intersection(catalog.get(image_id, ()))
        for captions, references in evaluation_sets
        for image_id in captions
    )


def _check_per_image_path(path: Path, input_paths: list[Path | None]) -> None:
    if path.suffix != ".parquet" or not path.parent.is_dir():
        raise DualcapError(
            f"--per-image must name a .parquet file in an existing directory, not {path}."
        )
    if path.exists() and any(map(path.samefile, filter(None, input_paths))):
        raise DualcapError(f"--per-image would overwrite {path}, which is an input.")
