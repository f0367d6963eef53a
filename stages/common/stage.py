"""The stage runtime: params, locking, scratch space and committing outputs.

A stage reads its deps, params and outs from dvc.yaml, so they are stated once.
"""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import dpath

from pipeline.common.distributed import barrier, is_main_process
from pipeline.common.errors import DualcapError, format_list
from pipeline.common.files import hash_file
from pipeline.common.schema import BaseParams

from . import paths
from .code import StageCode, find_loaded_files, remove_stale_cache
from .dvc_yaml import list_outs, read_stages, resolve_path
from .layout import check_layout
from .scratch import FINISHED_MARKER, SCRATCH_DIRECTORY, get_scratch_directory, lock_directory
from .stash_journal import check_journal
from .yaml_io import read_yaml

Schema = TypeVar("Schema", bound=BaseParams)


class Stage:
    """One run of a stage. Outs are written under `staging`, until `commit_outputs` links them."""

    def __init__(self, name: str, seed: int | None) -> None:
        self.name = name
        self.staging = SCRATCH_DIRECTORY / (name if seed is None else f"{name}@{seed}")
        check_journal()
        self._raw_values = read_yaml(paths.PARAMS)
        loaded_files = find_loaded_files()
        self._values = self._check_params_and_configure_torch()
        validation_files = find_loaded_files() - loaded_files
        check_layout(self._raw_values)

        definition = read_stages()[name]
        variables = self._values | {"item": seed}
        self._sections: list[str] = definition.get("params", [])
        self._outs = [resolve_path(out, variables) for out in list_outs(definition)]
        deps = (resolve_path(dep, variables) for dep in definition["deps"])
        # That dep only orders DVC's stages: check_layout has just made the same check.
        self._deps = [dep for dep in deps if dep != paths.CHECKED_INPUTS]
        missing = [dep for dep in self._deps if not dep.exists()]
        if missing:
            raise DualcapError(f"{name} needs these, which do not exist:{format_list(missing)}")

        self._code = StageCode(name, self._deps, validation_files)
        self._code.require_tracked()
        self._cache_directories: list[Path] = []
        self.snapshot_dependencies()

    def get_value(self, section: str) -> Any:
        """Return a top-level value of params.yaml, with defaults for its omitted keys."""
        if section not in self._sections:
            raise KeyError(f"dvc.yaml does not list {section} among the params of {self.name}")
        return self._values[section]

    def get_params(self, section: str, schema: type[Schema]) -> Schema:
        """Return a section of params.yaml as an instance of `schema`."""
        return schema.model_validate(self.get_value(section))

    def get_output_path(self, out: Path) -> Path:
        """Return the staging path of a file of an out, and create its parent directories."""
        path = self.staging / out
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def create_output_directory(self, out: Path) -> Path:
        """Create and return the staging directory of an out."""
        directory = self.get_output_path(out)
        directory.mkdir(exist_ok=True)
        return directory

    def hash_code(self) -> dict[str, object]:
        """Return the code hash of each module that the stage imports, for a cache key."""
        return dict(self._code.hash_modules())

    @contextmanager
    def open_cache_directory(
        self, kind: str, key: str, static_roots: Collection[Path] = ()
    ) -> Iterator[Path]:
        """Lock and yield a directory for shards or checkpoints, which outlive this run.

        An edit to a dynamically imported module empties the directory, unless that module is in the
        import closure of `static_roots`: `key` must cover those that matter.
        """
        self._require_unchanged()  # otherwise the key would not describe the running code
        directory = get_scratch_directory() / f"{kind}-{key}"
        self._cache_directories.append(directory)
        with lock_directory(directory):
            if is_main_process():
                remove_stale_cache(directory)
                directory.mkdir(exist_ok=True)
                (directory / FINISHED_MARKER).unlink(missing_ok=True)
            barrier()
            try:
                yield directory
            finally:
                if is_main_process():
                    self._code.record_dynamic_imports(
                        directory, self._find_changed_inputs(), static_roots
                    )

    def snapshot_dependencies(self) -> None:
        """Record the state of the deps and params, which must hold until the outs are committed."""
        self._snapshot = self._compute_fingerprints(self._raw_values)

    def commit_outputs(self) -> None:
        """Replace the outs with the staged files, unless a dep or param changed during the run."""
        # DVC records the deps after the command ends, and would attribute these outs to new ones.
        self._require_unchanged()
        self._code.require_tracked()
        for out in self._outs:
            if out.is_dir():
                shutil.rmtree(out)
            link_tree(self.staging / out, out)
        for directory in filter(Path.is_dir, self._cache_directories):
            (directory / FINISHED_MARKER).touch()

    def _check_params_and_configure_torch(self) -> dict[str, Any]:
        """Return the validated params, with defaults for the omitted keys."""
        # Every stage checks every section, so that an error in the last one costs no hours in the
        # first. The import is dynamic because the check shapes no out, and so is not a dep.
        check = import_module("stages.check")
        params = check.check_params(self._raw_values, self.name)
        if check.uses_torch(self._raw_values, self.name):
            from pipeline.common.device import configure_process

            configure_process()
        return params.model_dump()

    def _compute_fingerprints(self, raw_values: dict[str, Any]) -> dict[str, object]:
        fingerprints: dict[str, object] = {
            f"the {name} params": dpath.get(raw_values, name, separator=".", default=None)
            for name in self._sections
        }
        for dep in self._deps:
            for file in _list_files(dep):
                if file.suffix == ".py":
                    fingerprints[str(file)] = hash_file(file)
                else:  # data is too large to hash twice, and any write changes its mtime
                    status = file.stat()
                    fingerprints[str(file)] = (status.st_size, status.st_mtime_ns)
        return fingerprints

    def _find_changed_inputs(self) -> list[str]:
        current = self._compute_fingerprints(read_yaml(paths.PARAMS))
        return sorted(
            key for key in self._snapshot | current if self._snapshot.get(key) != current.get(key)
        )

    def _require_unchanged(self) -> None:
        changed = self._find_changed_inputs()
        if changed:
            raise DualcapError(
                f"These changed while {self.name} ran. Run `dvc repro` again:{format_list(changed)}"
            )


@contextmanager
def run_stage(name: str, seed: int | None = None) -> Iterator[Stage]:
    """Yield the stage `name`, and commit its outs if the block succeeds."""
    stage = Stage(name, seed)
    with lock_directory(stage.staging):  # killing dvc leaves its stage running
        if is_main_process():
            shutil.rmtree(stage.staging, ignore_errors=True)
        barrier()
        yield stage
        barrier()
        if is_main_process():
            stage.commit_outputs()
            shutil.rmtree(stage.staging)


def link_tree(source: Path, target: Path) -> None:
    """Hard-link a file, or every file under a directory."""
    for file in _list_files(source):
        link_file(file, target / file.relative_to(source))


def link_file(source: Path, target: Path) -> None:
    """Hard-link `source` to `target`, or copy it if the file system cannot."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, target)


def _list_files(path: Path) -> list[Path]:
    candidates = path.rglob("*") if path.is_dir() else [path]
    return [file for file in candidates if file.is_file() and "__pycache__" not in file.parts]
