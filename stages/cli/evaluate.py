"""`dualcap evaluate`."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from dualcap.default_model import find_default_model
from pipeline.common.device import choose_device
from pipeline.common.errors import DualcapError, format_list
from pipeline.common.progress import log
from pipeline.datasets.overlap import find_training_images
from pipeline.datasets.params import ColumnParams
from pipeline.datasets.selection import Selection, select_split
from pipeline.datasets.training_images import TRAINING_IMAGES_FILENAME
from pipeline.evaluation.metrics.registry import create_metrics
from pipeline.evaluation.params import EvaluateParams, parse_metric_names
from pipeline.evaluation.results import read_catalog_files
from pipeline.evaluation.results_scores import score_results
from pipeline.evaluation.scoring import EvaluationSet
from pipeline.evaluation.split_scores import has_unknown_training_images
from pipeline.extractors.common.cached_features import load_features
from pipeline.generation.ensemble import Ensemble
from pipeline.generation.options import SearchOptions
from pipeline.generation.results import generate_results, infer_id_type
from pipeline.images.image_set import ImageSet
from pipeline.images.readers import ImageReader, create_directory_reader
from pipeline.models.hub import locate_model
from pipeline.models.inputs import SequentialBatchSource
from pipeline.models.model_io import list_member_directories

from ..common import paths
from ..common.yaml_io import read_yaml
from .results_file import check_results_path, write_results
from .roots import find_workspace_root
from .score import format_scores, read_metric_params
from .tables import strip_control_characters

DEFAULT_TOKENIZER = "ptb"
"""For a model that records none."""


class DataOptions(NamedTuple):
    image_directory: Path
    captions_path: Path
    columns: ColumnParams
    split: str | None
    overlap: Literal["error", "exclude", "include"]
    """What to do with the images that the model was trained on."""


def evaluate_model(
    model: str | None,
    data: DataOptions,
    search: SearchOptions,
    metrics: str | None,
    results_path: Path | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Caption and score a split, write the results file, and return the content of `--json`."""
    metric_names = _select_metrics(metrics)
    device = choose_device()
    model_name = find_default_model() if model is None else model
    model_directory = locate_model(model_name)
    ensemble = Ensemble.from_directory(model_directory, device)
    ensemble.search = search.apply_to_params(ensemble.search)
    if results_path:
        check_results_path(results_path, [data.captions_path, *model_directory.rglob("*")])

    selection, overlap = _handle_overlap(_select_images(data), model_directory, data.overlap)
    image_reader = create_directory_reader(data.image_directory)
    results = _caption_images(ensemble, model_directory, selection, image_reader)
    name_parts = [Path(model_name).resolve().name, data.captions_path.resolve().stem]
    default_path = Path(f"{'-'.join(name_parts)}-{selection.split}.json")
    # Written first, so that the captions outlive a metric's failure.
    results_path = write_results(
        results, results_path or default_path, overwrite, allow_numbering=results_path is None
    )
    log(f"Wrote {results_path}.")

    captions = {str(row["image_id"]): str(row["caption"]) for row in results}
    scores, _ = score_results(
        EvaluationSet(captions, selection.references),
        metric_names,
        ensemble.vocabulary.tokenizer or DEFAULT_TOKENIZER,
        read_metric_params(metric_names),
        images=ImageSet.from_table(selection.images, image_reader),
    )
    return scores | {
        "model": str(model_name),
        "split": selection.split,
        "overlap": overlap,
        "results": str(results_path),
    }


def format_evaluation(result: dict[str, Any]) -> str:
    """Format the result of `evaluate_model` as Markdown."""
    overlap = result["overlap"]
    lines = [f"{result['model']} on {result['images']} images (split: {result['split']})."]
    if overlap["excluded"]:
        lines.append(f"Excluded {overlap['excluded']} images that the model was trained on.")
    if overlap["included"]:
        lines.append(
            f"The model was trained on {overlap['included']} of them, which inflates the scores."
        )
    if not overlap["checked"]:
        lines.append("The model does not list all its training images: the scores may be inflated.")
    return "\n".join([*map(strip_control_characters, lines), "", format_scores(result)])


def _select_metrics(metrics: str | None) -> list[str]:
    """Parse `--metrics` or the workspace's `evaluate.metrics`, and check that each can run."""
    if metrics is None:
        params_path = find_workspace_root() / paths.PARAMS
        is_workspace = params_path.is_file() and params_path.with_name("stages").is_dir()
        section = read_yaml(params_path).get("evaluate", {}) if is_workspace else {}
        try:
            metrics = ",".join(EvaluateParams.model_validate(section).metrics)
        except ValueError as error:
            raise DualcapError(f"evaluate in {params_path} is invalid: {error}") from None
    names = parse_metric_names(metrics)
    for metric in create_metrics(names, read_metric_params(names)):
        for result in metric.check_requirements():
            if result.status == "fail":
                raise DualcapError(result.text)
    return names


def _select_images(data: DataOptions) -> Selection:
    source = data.captions_path
    is_catalog = source.name == paths.CAPTIONS.name
    catalog_files = read_catalog_files(source.with_name(paths.IMAGES.name)) if is_catalog else {}
    selection = select_split(source, data.columns, data.image_directory, data.split, catalog_files)
    log(f"Evaluating on {len(selection.images)} images (split: {selection.split}).")
    return selection


def _handle_overlap(
    selection: Selection, model_directory: Path, policy: str
) -> tuple[Selection, dict[str, Any]]:
    """Apply `--overlap`. Return the images to score, and the key `overlap` of `--json`."""
    member_directories = list_member_directories(model_directory)
    catalog_directory = find_workspace_root() / paths.IMAGES.parent
    trained_ids = find_training_images(selection.images, member_directories, catalog_directory)
    images = selection.images[~selection.images["image_id"].isin(trained_ids)]
    if trained_ids and (policy == "error" or (policy == "exclude" and images.empty)):
        raise DualcapError(
            f"The model was trained on {len(trained_ids)} of the {len(selection.images)} images, "
            "or on near copies, so their scores would be inflated. Choose another --split, or pass "
            "`--overlap exclude` to score the others, or `--overlap include` to score all:"
            + format_list(trained_ids, 10)
        )
    overlap = {
        "checked": not any(
            has_unknown_training_images(directory / TRAINING_IMAGES_FILENAME)
            for directory in member_directories
        ),
        "excluded": len(trained_ids) if policy == "exclude" else 0,
        "included": len(trained_ids) if policy == "include" else 0,
    }
    if policy == "exclude":
        references = {image_id: selection.references[image_id] for image_id in images["image_id"]}
        selection = Selection(selection.split, images, references)
    return selection, overlap


def _caption_images(
    ensemble: Ensemble, model_directory: Path, selection: Selection, image_reader: ImageReader
) -> list[dict[str, int | str]]:
    root = find_workspace_root()
    features_by_stream = {
        stream: load_features(
            model_directory,
            stream,
            config,
            selection.images,
            image_reader,
            root / paths.FEATURES[stream],
            root / paths.IMAGES,
        )
        for stream, config in ensemble.feature_configs.items()
    }
    batch_source = SequentialBatchSource(features_by_stream, choose_device())
    image_ids = list(selection.images["image_id"])
    return generate_results(
        ensemble, batch_source, image_ids, infer_id_type(image_ids), "captioning"
    )
