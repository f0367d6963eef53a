"""Remove the seeds that `seeds` no longer lists from data/models, without losing a model."""

import hashlib
import shutil
from pathlib import Path
from tempfile import mkdtemp

from pipeline.common.files import read_json
from pipeline.common.progress import log

from .common import paths


def remove_dropped_seeds(seeds: list[int]) -> None:
    """Delete each unlisted seed that DVC can restore, and move the others to `DROPPED_MODELS`.

    DVC hashes all of data/models as predict's dep, and a fresh clone would lack these directories.
    """
    listed_directories = {paths.MODELS / paths.format_seed_name(seed) for seed in seeds}
    for directory in sorted(set(paths.MODELS.glob("seed-*")) - listed_directories):
        suffix = directory.name.removeprefix("seed-")
        if not suffix.isdecimal() or directory.name != paths.format_seed_name(int(suffix)):
            continue
        seed = int(suffix)
        curve_paths = (paths.get_curve_path(seed, phase) for phase in paths.PHASES)
        curves = [path for path in curve_paths if path.exists()]
        if _is_restorable(directory, seed):
            log(f"Removing {directory}. To restore it, list its seed again and run `dvc repro`.")
            shutil.rmtree(directory)
            for curve in curves:
                curve.unlink()
        else:
            paths.DROPPED_MODELS.mkdir(exist_ok=True)
            destination = mkdtemp(prefix=f"{directory.name}-", dir=paths.DROPPED_MODELS)
            log(f"Moving {directory} to {destination}: DVC could not restore it.")
            for path in (directory, *curves):
                shutil.move(path, destination)


def _is_restorable(directory: Path, seed: int) -> bool:
    """Return whether `directory` holds exactly the cached files that dvc.lock names for `seed`."""
    from dvc.repo import Repo  # slow to import, and most runs drop no seed

    from .common.lockfile import read_locked_stages

    stages = read_locked_stages()
    outs = [
        out
        for phase in paths.PHASES
        for out in stages.get(f"train_{phase}@{seed}", {}).get("outs", [])
        if Path(out["path"]) == paths.get_model_directory(seed, phase)
    ]
    cached_md5s = {}
    with Repo() as repo:
        cache = repo.cache.local
        for out in outs:
            if cache.exists(out["md5"]):
                for entry in read_json(Path(cache.oid_to_path(out["md5"]))):
                    if cache.exists(entry["md5"]):
                        cached_md5s[Path(out["path"], entry["relpath"])] = entry["md5"]
    files = [path for path in directory.rglob("*") if not path.is_dir() or path.is_symlink()]
    return (
        directory.is_dir()
        and not directory.is_symlink()
        and all(file.is_file() and _hash_md5(file) == cached_md5s.get(file) for file in files)
    )


def _hash_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
