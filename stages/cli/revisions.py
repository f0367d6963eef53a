"""Read a run's outputs and params from the workspace, or from a git revision or experiment."""

import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException

from pipeline.common.errors import DualcapError
from pipeline.common.progress import log
from pipeline.config import fill_defaults
from pipeline.datasets.changes import CatalogVersion, diff_catalogs
from pipeline.evaluation.comparison import System

from ..common import paths
from ..common.lockfile import LOCKFILE, parse_lockfile
from .params_file import flatten_params

WORKSPACE = "workspace"
IGNORED_STAGES = ("inputs", "data_version", "report", "test2014")
"""The stages that do not affect the scores."""
DATA_PATHS = [paths.IMAGES, paths.SPLITS, paths.CAPTIONS, paths.VOCAB, *paths.FEATURES.values()]
CODE_PREFIXES = ("pipeline/", "stages/")


class MetricsMetadata(NamedTuple):
    signatures: dict[str, str]
    split_hash: str | None


class Revision:
    """A run as its dvc.lock records it. `name` is a git revision, an experiment or `WORKSPACE`."""

    def __init__(self, workspace_root: Path, name: str) -> None:
        self.name = name
        self._workspace_root = workspace_root
        self._filesystem = None if name == WORKSPACE else _open_filesystem(workspace_root, name)
        stages = parse_lockfile(self._read_bytes(LOCKFILE), name)
        self.seeds: list[int] = _get_stage_params(stages.get("predict", {})).get("seeds", [])
        # dvc.lock keeps the stages of dropped seeds.
        seed_suffixes = {"", *map(str, self.seeds)}
        self._stages = {
            stage_name: stage
            for stage_name, stage in stages.items()
            if stage_name not in IGNORED_STAGES and stage_name.partition("@")[2] in seed_suffixes
        }
        outs = (out for stage in self._stages.values() for out in stage.get("outs", []))
        self._output_hashes = {out["path"]: out.get("md5") for out in outs}

    def load_system(self, system_name: str, split: str, display_name: str) -> System:
        """Return one system's scores on `split`, or all seeds' if `system_name` is a phase."""
        self._check_finished()
        table = self.read_scores(split)
        available_names = table["system"].unique().tolist()
        seed_names = [paths.format_system_name(system_name, seed) for seed in self.seeds]
        names = [name for name in available_names if name in (system_name, *seed_names)]
        if not names:
            choices = ", ".join([*paths.PHASES, *available_names])
            raise DualcapError(f"{self.name} has no model {system_name!r}. It has: {choices}.")
        return System.from_stored_tables(
            display_name,
            [table[table["system"] == name] for name in names],
            self._read_metrics_file(split).signatures,
            _get_stage_params(self._stages["evaluate"]).get("evaluate", {}),
        )

    def read_scores(self, split: str) -> pd.DataFrame:
        """Return the per-image table of every system on `split`."""
        return self._read_table(paths.get_scores_path(split))

    def read_split_hash(self, split: str) -> str | None:
        """Return the hash of the ids, image files and references of `split`, if it is stored."""
        return self._read_metrics_file(split).split_hash

    def read_catalog(self) -> CatalogVersion:
        """Return the catalog's image and caption tables."""
        return CatalogVersion(self._read_table(paths.IMAGES), self._read_table(paths.CAPTIONS))

    def get_params(self) -> dict[str, Any]:
        """Return dvc.lock's params by dotted name, with the defaults of omitted ones."""
        values: dict[str, Any] = {}
        for stage in self._stages.values():
            values |= _get_stage_params(stage)
        return dict(flatten_params(fill_defaults(values)))

    def get_dependency_hashes(self) -> dict[str, str | None]:
        """Return the MD5 of each data and code dependency in dvc.lock, by path."""
        data_paths = {path.as_posix() for path in DATA_PATHS}
        return {
            dep["path"]: dep.get("md5")
            for stage in self._stages.values()
            for dep in stage.get("deps", [])
            if dep["path"] in data_paths or dep["path"].startswith(CODE_PREFIXES)
        }

    def hash_source_files(self, directory: str) -> dict[str, str | None]:
        """Return the MD5 of each module under `directory`, by path."""
        if self._filesystem:
            files = [Path(name.lstrip("/")) for name in self._filesystem.find(f"/{directory}")]
        else:
            root = self._workspace_root
            files = [path.relative_to(root) for path in (root / directory).rglob("*")]
        return {file.as_posix(): self._hash_file(file) for file in files if file.suffix == ".py"}

    def _check_finished(self) -> None:
        """Reject an interrupted run, whose dvc.lock has new params and old scores."""
        if stage_name := next(self._find_stale_stages(), None):
            raise DualcapError(
                f"The run in {self.name} is incomplete: {stage_name} is out of date. "
                "Finish it with `dvc repro`."
            )

    def _find_stale_stages(self) -> Iterator[str]:
        for stage_name, stage in self._stages.items():
            for dep in stage.get("deps", []):
                path = Path(dep["path"])
                locked_hash = dep.get("md5")
                # dvc.lock hashes a directory out as a whole, so a file in it must be read.
                file_hash = self._hash_file(path) if path.parent == paths.DOWNLOAD else None
                if (file_hash or self._output_hashes.get(dep["path"], locked_hash)) != locked_hash:
                    yield stage_name
        for seed in self.seeds:
            captioner = paths.CAPTIONERS / paths.format_system_name("scst", seed)
            directories = [
                paths.get_model_directory(seed, "scst"),
                captioner / paths.format_seed_name(seed),
            ]
            hashes = {self._hash_file(directory / "model.json") for directory in directories}
            if len(hashes - {None}) > 1:
                yield "predict"

    def _read_table(self, path: Path) -> pd.DataFrame:
        content = self._read_bytes(path)
        if _compute_md5(content) != self._output_hashes.get(path.as_posix()):
            raise DualcapError(
                f"{path} is not the one that dvc.lock names. Run `dvc checkout` if you switched "
                "branches, and otherwise `dvc repro`."
            )
        return pd.read_parquet(io.BytesIO(content))

    def _read_metrics_file(self, split: str) -> MetricsMetadata:
        # Git may convert this file's line endings, so its MD5 can differ from dvc.lock's.
        path = paths.get_metrics_path(split)
        try:
            content = json.loads(self._read_bytes(path))
            return MetricsMetadata(
                dict(content["signatures"]), content.get("split", {}).get("hash")
            )
        except (ValueError, KeyError, TypeError) as error:
            raise DualcapError(
                f"{path} in {self.name} is corrupt ({error!r}). Run `dvc repro` on it."
            ) from None

    def _hash_file(self, path: Path) -> str | None:
        """Return the file's MD5, or None if it was not fetched."""
        try:
            return _compute_md5(self._read_bytes(path))
        except DualcapError:
            return None

    def _read_bytes(self, path: Path) -> bytes:
        try:
            if self._filesystem:
                return self._filesystem.read_bytes(f"/{path.as_posix()}")
            return (self._workspace_root / path).read_bytes()
        except (OSError, DvcException):
            raise DualcapError(
                f"{self.name} has no {path} here. Run `dvc repro` on it and commit dvc.lock and "
                "metrics/, or get its outputs with `dvc fetch --all-branches --all-tags`."
            ) from None


def diff_revisions(a: Revision, b: Revision) -> dict[str, Any]:
    """Return the params, the files and the catalog entries that differ."""
    return {
        "params": _diff_mappings(a.get_params(), b.get_params()),
        "files": list_different_files(a, b),
        "data": _diff_data(a, b),
    }


def _diff_mappings(a: dict[str, Any], b: dict[str, Any]) -> dict[str, list[Any]]:
    return {key: [a.get(key), b.get(key)] for key in sorted(a | b) if a.get(key) != b.get(key)}


def list_different_files(a: Revision, b: Revision) -> list[str]:
    """List the deps that differ. dvc.lock hashes a package as a whole, so compare its modules."""
    files: set[str] = set()
    for path in _diff_mappings(a.get_dependency_hashes(), b.get_dependency_hashes()):
        modules = {}
        if path.startswith(CODE_PREFIXES) and not path.endswith(".py"):
            modules = _diff_mappings(a.hash_source_files(path), b.hash_source_files(path))
        files.update(modules or [path])
    return sorted(files)


def _diff_data(a: Revision, b: Revision) -> dict[str, dict[str, list[Any]]] | None:
    """Return None if a catalog was not fetched: the scores can still be compared."""
    try:
        return diff_catalogs(a.read_catalog(), b.read_catalog())
    except DualcapError as error:
        log(f"Changes to images and captions are not shown. {error}")
        return None


def _get_stage_params(stage: dict[str, Any]) -> dict[str, Any]:
    return stage.get("params", {}).get(paths.PARAMS.name, {})


def _compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _open_filesystem(workspace_root: Path, revision_name: str) -> DVCFileSystem:
    try:
        filesystem = DVCFileSystem(str(workspace_root.absolute()), rev=revision_name)
        _ = filesystem.repo  # the revision is resolved on first access
    except DvcException as error:
        raise DualcapError(
            f"{revision_name} is not a results file, a branch, a tag or an experiment: {error}"
        ) from None
    return filesystem
