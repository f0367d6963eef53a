"""Load the runs that `compare`, `table` and `ablate` name: revisions and results files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.common.errors import DualcapError
from pipeline.evaluation.comparison import System, score_systems
from pipeline.evaluation.params import EvaluateParams, parse_metric_names
from pipeline.evaluation.results import (
    ReferenceSet,
    read_catalog_files,
    read_references,
    read_results,
)
from pipeline.evaluation.scoring import EvaluationSet

from ..common import paths
from .revisions import Revision
from .roots import find_workspace_root
from .score import read_metric_params, select_images

DEFAULT_SYSTEM = "scst"
DEFAULT_SPLIT = "val"


class ScoringOptions(NamedTuple):
    """The command-line options. `split` is for revisions, and the others for results files."""

    split: str | None
    references_path: Path | None
    image_directory: Path | None
    metrics: str | None
    tokenizer: str | None


class Run(NamedTuple):
    """A scored system. `revision` and `split` are None for a results file."""

    system: System
    revision: Revision | None = None
    split: str | None = None


def load_runs(names: Sequence[str], options: ScoringOptions) -> list[Run]:
    """Load each of `names`, which is a results file or REVISION[:SYSTEM]."""
    files = [name for name in names if Path(name).is_file()]
    split, *file_options = options
    if not files and any(option is not None for option in file_options):
        raise DualcapError(
            "--references, --metrics and --tokenizer are for results files, as is --images."
        )
    if len(files) == len(names) and split:
        raise DualcapError("--split is for revisions: a results file is scored on its own images.")
    runs = {
        name: load_revision_run(name, options.split or DEFAULT_SPLIT)
        for name in names
        if name not in files
    }
    if files:
        systems = _score_results_files(files, options, next(iter(runs.values()), None))
        runs |= {name: Run(system) for name, system in systems.items()}
    return [runs[name] for name in names]


def load_revision_run(name: str, split: str) -> Run:
    """Load the stored scores of REVISION[:SYSTEM] on `split`."""
    revision_name, _, system_name = name.partition(":")
    revision = Revision(find_workspace_root(), revision_name)
    return Run(revision.load_system(system_name or DEFAULT_SYSTEM, split, name), revision, split)


def _score_results_files(
    files: list[str], options: ScoringOptions, stored_run: Run | None
) -> dict[str, System]:
    """Score `files`, by default with the settings of `stored_run`."""
    stored = stored_run.system if stored_run else None
    if options.metrics is None:
        metric_names = list(stored.metrics if stored else EvaluateParams().metrics)
    else:
        metric_names = parse_metric_names(options.metrics)
    evaluation_sets = _read_results_files(files, options.references_path, stored_run)
    tokenizer = options.tokenizer or (stored.tokenizer if stored else "ptb")
    metric_params = {**read_metric_params(metric_names), **(stored.metric_params if stored else {})}
    images = select_images(options.image_directory, evaluation_sets.values(), metric_names)
    return score_systems(evaluation_sets, metric_names, tokenizer, metric_params, images)


def _read_results_files(
    files: list[str], references_path: Path | None, stored_run: Run | None
) -> dict[str, EvaluationSet]:
    """Read `files` against `references_path`, else those of `stored_run`, else the catalog."""
    workspace = find_workspace_root()
    hint = ""
    if references_path:
        references = read_references(references_path)
    elif stored_run:
        catalog_files = read_catalog_files(workspace / paths.IMAGES)
        references = ReferenceSet(stored_run.system.references, catalog_files)
        hint = f"\nThe references are the {stored_run.split} split's: see --split."
    elif (workspace / paths.CAPTIONS).exists():
        references = read_references(workspace / paths.CAPTIONS)
    else:
        raise DualcapError("Results files need --references, except in a workspace that has run.")
    try:
        return {file: read_results(Path(file), references) for file in files}
    except DualcapError as error:
        raise DualcapError(f"{error}{hint}") from None
