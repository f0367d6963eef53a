"""Check all of params.yaml. Every stage does this first."""

from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.common.checks import CheckResult
from pipeline.common.errors import DualcapError
from pipeline.common.progress import log
from pipeline.config import ParamsError, PipelineParams, parse_params
from pipeline.preflight.device import check_device, find_gpu_workload
from pipeline.preflight.finetuning import find_finetuning_errors

from .common import paths
from .common.command import run_command
from .common.layout import check_layout
from .common.scratch import get_scratch_directory
from .common.stash_journal import check_journal
from .common.yaml_io import read_yaml

STAGES_WITHOUT_TORCH = ("catalog", "vocab", "evaluate")
"""These leave the params inside the extensions' sections to the next stage's check."""
EXTRACTION_AND_XE_STAGES = ("grids", "regions", "train_xe")
TRAINING_STAGES = ("train_xe", "train_scst")
STAGES_BEFORE_FINETUNING = ("download", "catalog", "vocab", *EXTRACTION_AND_XE_STAGES)


def check_params(values: dict[str, Any], stage: str | None = None) -> PipelineParams:
    """Validate the content of params.yaml, and run the preflight checks that precede `stage`."""
    params = parse_params(values, skip_extensions=not uses_torch(values, stage))
    errors = list(_find_preflight_errors(params, stage))
    base_directory = params.finetune.directory
    if base_directory and stage in (None, *STAGES_BEFORE_FINETUNING):
        # The comparison needs the defaults of the extensions' params.
        errors += find_finetuning_errors(base_directory, parse_params(values))
    if errors:
        raise ParamsError(errors)
    return params


def uses_torch(values: dict[str, Any], stage: str | None) -> bool:
    """Return whether `stage` may compute with torch, which takes seconds to import."""
    if stage == "test2014":
        return parse_params(values, skip_extensions=True).test2014.extract
    return stage not in STAGES_WITHOUT_TORCH


def check_workspace() -> PipelineParams:
    """Check the current directory's params.yaml, paths, dvc.lock and git state."""
    from .common.lockfile import read_locked_stages  # DVC is slow to import

    check_journal()
    values = read_yaml(paths.PARAMS)
    params = check_params(values)
    check_layout(values)
    read_locked_stages()
    return params


def run_workspace_checks(params: PipelineParams, full_check: bool) -> Iterator[CheckResult]:
    """Run `pipeline.preflight.runner.run_checks` on the current directory."""
    from pipeline.preflight.runner import WorkspacePaths, run_checks  # slow to import

    workspace_paths = WorkspacePaths(
        root=paths.PARAMS.absolute().parent,
        coco_archives_file=paths.COCO_ARCHIVES,
        feature_directories=paths.FEATURES,
        shard_cache_directories={
            stream: list(get_scratch_directory().glob(f"{stream}-*")) for stream in paths.FEATURES
        },
    )
    return run_checks(params, workspace_paths, full_check)


def _find_preflight_errors(params: PipelineParams, stage: str | None) -> Iterator[str]:
    """Yield what would stop `stage`, or a later stage after hours of work.

    From train_xe on, the extractors' weights and images are not required: the features may have
    been pulled.
    """
    if stage == "download":
        yield from _select_failures(run_workspace_checks(params, full_check=False))
    if stage in TRAINING_STAGES:
        yield from _find_image_errors(params)
    if stage not in EXTRACTION_AND_XE_STAGES:
        return
    from pipeline.extractors.common.preflight import check_stream  # slow to import
    from pipeline.preflight.captions import check_reference_lengths, find_validation_errors

    if stage in params.streams:
        yield from _select_failures(check_stream(stage, params.streams[stage]))
    # A change of preset on the same data does not rerun the download stage.
    if find_gpu_workload(params):
        yield from _select_failures([check_device(params)])
    if paths.CAPTIONS.exists():
        if stage == "train_xe":
            check_reference_lengths(params, paths.CAPTIONS, paths.SCORED_SPLITS)
        yield from find_validation_errors(params, paths.CAPTIONS)


def _find_image_errors(params: PipelineParams) -> Iterator[str]:
    """Yield an error for each metric and reward that needs images, if this machine lacks them."""
    extensions = params.list_image_extensions()
    if not (extensions and paths.IMAGES.exists()):
        return
    from .source import open_catalog_images  # slow to import

    try:
        images = open_catalog_images()
        images.load_image(next(iter(images.files)))
    except (DualcapError, OSError) as error:
        for extension in extensions:
            yield f"{extension} needs images. Remove it, or restore them. {error}"


def _select_failures(results: Iterable[CheckResult]) -> Iterator[str]:
    """Yield the text of each failure, and log each note."""
    for result in results:
        if result.status == "note":
            log(f"Note: {result.text}.")
        elif result.status == "fail":
            yield result.text


def main() -> None:
    """Check params.yaml, its paths and dvc.lock, and run nothing.

    Example: python -m stages.check
    """
    check_workspace()


if __name__ == "__main__":
    run_command(main)
