"""`dualcap clean`: free the scratch space that no run needs."""

import re
import shutil
from pathlib import Path

from filelock import Timeout

from pipeline.common.files import read_json
from pipeline.features.shards import MANIFEST_FILENAME
from pipeline.features.store import parse_shard_sha256

from ..common import paths
from ..common.scratch import FINISHED_MARKER, SCRATCH_DIRECTORY, create_lock
from ..common.training_logs import LOGS_DIRECTORY_NAME, parse_run_key
from ..common.yaml_io import read_yaml
from .roots import find_workspace_root
from .tables import Table

LOCKED_REASON = "a running stage is using it"


def clean_scratch_directory(remove_all: bool, dry_run: bool) -> Table:
    """Clean each staging, cache and log directory in .work, and return a row for each."""
    root = find_workspace_root()
    stage_names = "|".join(read_yaml(root / "dvc.yaml")["stages"])
    name_pattern = re.compile(rf"(?:{stage_names})(@\d+|-[0-9a-f]{{24}})?")
    results = {}
    for directory in sorted((root / SCRATCH_DIRECTORY).glob("*")):
        if (
            name_pattern.fullmatch(directory.name)
            and directory.is_dir()
            and not directory.is_symlink()
        ):
            results[directory.name] = _clean_directory(directory, root, remove_all, dry_run)
    logs_directory = root / SCRATCH_DIRECTORY / LOGS_DIRECTORY_NAME
    if logs_directory.is_dir() and not logs_directory.is_symlink():
        kept_keys = [name.partition("-")[2] for name, (_, reason) in results.items() if reason]
        results[LOGS_DIRECTORY_NAME] = _clean_logs(logs_directory, kept_keys, remove_all, dry_run)
    rows = [
        {"Directory": str(SCRATCH_DIRECTORY / name), "MB": megabytes, "Kept because": reason}
        for name, (megabytes, reason) in results.items()
    ]
    total_megabytes = sum(megabytes for megabytes, _ in results.values())
    summary = f"{'Would free' if dry_run else 'Freed'} {total_megabytes:.1f} MB."
    return Table(f"{summary} Files that DVC's cache also holds do not count: see `dvc gc`.", rows)


def _clean_directory(
    directory: Path, root: Path, remove_all: bool, dry_run: bool
) -> tuple[float, str]:
    """Return the megabytes freed, and the reason for keeping any file."""
    try:
        with create_lock(directory).acquire(blocking=False):
            kept_files, reason = (
                (set(), "") if remove_all else _find_reusable_files(directory, root)
            )
            unused_files = [file for file in _list_files(directory) if file not in kept_files]
            megabytes = _count_exclusive_bytes(unused_files) / 1e6
            if not dry_run:
                for file in unused_files:
                    file.unlink()
                if not kept_files:
                    shutil.rmtree(directory)
            return megabytes, reason
    except Timeout:
        return 0.0, LOCKED_REASON


def _clean_logs(
    directory: Path, kept_keys: list[str], remove_all: bool, dry_run: bool
) -> tuple[float, str]:
    """With `remove_all`, delete the TensorBoard runs whose checkpoint keys are not in `kept_keys`.

    Return the megabytes freed, and the reason for keeping any run.
    """
    if not remove_all:
        return 0.0, "only --all deletes training logs"
    megabytes = 0.0
    reason = ""
    for run_directory in sorted(directory.iterdir()):
        key_prefix = parse_run_key(run_directory)
        if not key_prefix or run_directory.is_symlink() or not run_directory.is_dir():
            reason = reason or "it has files that no stage created"
        elif any(key.startswith(key_prefix) for key in kept_keys):
            reason = LOCKED_REASON
        else:
            megabytes += _count_exclusive_bytes(_list_files(run_directory)) / 1e6
            if not dry_run:
                shutil.rmtree(run_directory)
    if not (reason or dry_run):
        directory.rmdir()
    return megabytes, reason


def _find_reusable_files(directory: Path, root: Path) -> tuple[set[Path], str]:
    """Return the files that a later run can reuse, and the reason."""
    kind, _, cache_key = directory.name.partition("-")
    is_features = kind in paths.FEATURES
    # DVC removes a stage's outs before it runs the stage.
    is_extracting = is_features and not (root / paths.FEATURES[kind] / MANIFEST_FILENAME).exists()
    if cache_key and (is_extracting or not (directory / FINISHED_MARKER).exists()):
        return set(_list_files(directory)), "an unfinished run can resume from it"
    if is_features:
        outs = (paths.FEATURES[kind], paths.TEST2014 / kind)
        manifests = filter(Path.exists, (root / out / MANIFEST_FILENAME for out in outs))
        used_hashes = {
            shard["sha256"] for path in manifests for shard in read_json(path)["shards"].values()
        }
        shards = {
            path for path in directory.glob("*.npz") if parse_shard_sha256(path) in used_hashes
        }
        if shards:
            return {*shards, directory / FINISHED_MARKER}, "a run with new images reuses its shards"
    return set(), ""


def _list_files(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_symlink() or path.is_file()]


def _count_exclusive_bytes(files: list[Path]) -> int:
    """Return the size of the files that have no other hard link: only those free any space."""
    return sum(status.st_size for status in map(Path.lstat, files) if status.st_nlink == 1)
