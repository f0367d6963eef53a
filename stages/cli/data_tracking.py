"""`dualcap init --track-data`: copy the user's data into the workspace, under DVC."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.common.cache import get_free_bytes
from pipeline.common.errors import DualcapError
from pipeline.common.progress import track_progress
from pipeline.common.schema import UNUSED
from pipeline.datasets.names import list_files

from ..common import paths
from .dvc_process import run_dvc

PATH_PARAMS = ("images", "captions", "train_list", "val_list", "test_list")


class CopyPlan(NamedTuple):
    params: dict[str, str]
    """The new values of the `download` section's paths."""
    files: list[tuple[Path, Path]]
    """(source, target) pairs. Targets are relative to the workspace."""


def plan_data_copy(download: dict[str, Any], workspace: Path) -> CopyPlan:
    """Map the absolute paths of the `download` params into `paths.RAW`, and check the disk space.

    Each path keeps its name, which determines its format. Nested paths are copied only once.
    """
    sources = {key: Path(download[key]) for key in PATH_PARAMS if download[key] != UNUSED}
    if not sources:
        raise DualcapError("--track-data copies your own data, so it needs --images or --captions.")
    roots: dict[Path, Path] = {}
    params = {}
    for key, source in sorted(sources.items(), key=lambda item: len(item[1].parts)):
        root = next((root for root in roots if source.is_relative_to(root)), source)
        if root not in roots:
            # Case-folded, because a clone can be on a case-insensitive file system.
            has_name_conflict = source.name.casefold() in {other.name.casefold() for other in roots}
            roots[root] = paths.RAW / (f"_{key}" if has_name_conflict else "") / source.name
        params[key] = (roots[root] / source.relative_to(root)).as_posix()
    files = {Path(params[key]): source for key, source in sources.items() if source.is_file()}
    for key, source in sources.items():
        for name in list_files(source) if source.is_dir() else []:
            # DVC refuses to add a directory that contains another output's .dvc file.
            if (source / name).is_file() and not name.endswith(".dvc"):
                files[Path(params[key], name)] = source / name
    required_bytes = sum(source.stat().st_size for source in files.values())
    available_bytes = get_free_bytes(workspace)
    if required_bytes > available_bytes:
        raise DualcapError(
            f"--track-data copies {required_bytes / 1e9:.1f} GB into {workspace}, whose disk has "
            f"{available_bytes / 1e9:.1f} GB free. Choose another disk, or omit --track-data."
        )
    return CopyPlan(params, [(source, target) for target, source in files.items()])


def copy_and_track_data(plan: CopyPlan, workspace: Path) -> None:
    """Copy the files into `workspace`, a git repository, and run `dvc add` on them."""
    # Never link: `dvc add` would make the user's originals read-only.
    for source, target in track_progress(plan.files, "copying data"):
        (workspace / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, workspace / target)
    if not run_dvc("--cd", str(workspace.absolute()), "add", "--quiet", paths.RAW.as_posix()):
        raise DualcapError(
            f"`dvc add {paths.RAW}` failed in {workspace}. Run it there to see the cause, and "
            "then commit with `git add --all && git commit`."
        )
    print(f"Copied {len(plan.files)} files to {paths.RAW}, which DVC versions with each branch.")
