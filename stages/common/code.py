"""The workspace's source files that can affect a stage's outs."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Collection
from pathlib import Path

from pipeline.common.errors import DualcapError, format_list
from pipeline.common.extensions import list_used_extension_modules
from pipeline.common.files import atomic_write, read_json
from pipeline.common.modules import MESSAGE_MODULES, find_import_closure, hash_code

ROOT = Path()
RUNTIME_MODULES = (Path("stages/common/stage.py"), Path("stages/common/launcher.py"))
DYNAMIC_IMPORTS = "dynamic_imports.json"
"""In a cache directory: the code hash of each module that was imported by a computed name."""


def find_loaded_files(module_names: Collection[str] | None = None) -> set[Path]:
    """Return the workspace's files among `module_names` (by default all), as relative paths."""
    workspace = Path.cwd()
    standard_library = Path(sysconfig.get_path("stdlib"))
    files = set()
    for name in list(sys.modules) if module_names is None else module_names:
        module = sys.modules.get(name)
        # Attribute access would trigger lazy modules. torch.compile generates modules anywhere.
        location = str(getattr(module, "__dict__", {}).get("__file__"))
        if not location.startswith(str(workspace)) or name.startswith("torch."):
            continue
        file = Path(location)
        is_library = "site-packages" in file.parts or file.is_relative_to(standard_library)
        if file.suffix == ".py" and file.is_relative_to(workspace) and not is_library:
            files.add(file.relative_to(workspace))
    return files


class StageCode:
    """The import closure of a stage's command, and of the modules that it imports dynamically."""

    def __init__(
        self, name: str, deps: Collection[Path], validation_files: Collection[Path]
    ) -> None:
        """`validation_files` were loaded only to validate the params, which affects no out."""
        self._name = name
        self._deps = deps
        self._command = Path(f"stages/{name}.py")
        self._validation_files = validation_files
        self._keyed_files: set[Path] = set()

    def require_tracked(self) -> None:
        """Raise DualcapError if a non-empty module of the stage lies under none of its deps."""
        untracked = [
            file
            for file in sorted(self._find_files())
            if file.stat().st_size and not self._is_tracked(file)
        ]
        if untracked:
            raise DualcapError(
                f"{self._name} imports modules outside its deps, so DVC would not rerun it after "
                "an edit to them. Move them into a package that it depends on, or add them to "
                f"stages.{self._name}'s deps in dvc.yaml:{format_list(untracked)}"
            )

    def hash_modules(self) -> dict[str, str]:
        """Return the code hashes by path, without the stage runtime and `MESSAGE_MODULES`."""
        runtime = find_import_closure(RUNTIME_MODULES, ROOT)
        excluded = {file for file in runtime if file.is_relative_to("stages/common")}
        excluded.update(map(Path, MESSAGE_MODULES))
        roots = {self._command, *self._find_dynamic_imports()}
        self._keyed_files = find_import_closure(roots, ROOT, excluded)
        return _hash_files(self._keyed_files)

    def record_dynamic_imports(
        self, cache_directory: Path, edited_paths: Collection[str], static_roots: Collection[Path]
    ) -> None:
        """Record the dynamically imported modules, which the key of the cache may omit.

        One in `edited_paths` changed during the run. Its hash is null, which invalidates the cache.
        """
        static_files = find_import_closure([self._command, *static_roots], ROOT)
        files = find_import_closure(self._find_dynamic_imports(), ROOT, static_files)
        hashes = {
            file.as_posix(): None if str(file) in edited_paths else hash_code(file)
            for file in files - self._keyed_files
        }
        if hashes:
            hashes = _read_dynamic_imports(cache_directory) | hashes
            with atomic_write(cache_directory / DYNAMIC_IMPORTS) as file:
                file.write(json.dumps(hashes, sort_keys=True).encode())

    def _is_tracked(self, file: Path) -> bool:
        return any(file.is_relative_to(dep) for dep in self._deps)

    def _find_files(self) -> set[Path]:
        return find_import_closure({self._command, *self._find_dynamic_imports()}, ROOT)

    def _find_dynamic_imports(self) -> set[Path]:
        loaded = find_loaded_files().difference(self._validation_files)
        # Validation imports extensions too, before the stage uses them.
        for extension, imported_modules in list_used_extension_modules().items():
            if any(map(self._is_tracked, find_loaded_files([extension]))):
                loaded |= find_loaded_files(imported_modules)
        return loaded - find_import_closure([self._command], ROOT)


def remove_stale_cache(cache_directory: Path) -> None:
    """Delete the cache if a module that `record_dynamic_imports` recorded has changed."""
    recorded = _read_dynamic_imports(cache_directory)
    if _hash_files([file for file in map(Path, recorded) if file.is_file()]) != recorded:
        shutil.rmtree(cache_directory)


def _read_dynamic_imports(cache_directory: Path) -> dict[str, str | None]:
    record_file = cache_directory / DYNAMIC_IMPORTS
    return read_json(record_file) if record_file.exists() else {}


def _hash_files(files: Collection[Path]) -> dict[str, str]:
    return {file.as_posix(): hash_code(file) for file in files}
