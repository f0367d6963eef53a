"""The import graph of the project's source files, with paths relative to the repository."""

from pathlib import Path

from pipeline.common.modules import find_import_closure, find_imports

ROOT = Path(__file__).parents[2]


def list_source_files(path):
    """Return the modules at or under `path`, without the empty __init__.py files."""
    return _format_paths((ROOT / path).rglob("*.py") if (ROOT / path).is_dir() else [ROOT / path])


def list_imports(file):
    """Return the project's modules that `file` imports directly."""
    return _format_paths(find_imports(ROOT / file, ROOT))


def list_import_closure(file):
    """Return `file` and the project's modules that it imports, directly or transitively."""
    return _format_paths(find_import_closure([ROOT / file], ROOT))


def _format_paths(files):
    return {file.relative_to(ROOT).as_posix() for file in files if file.name != "__init__.py"}
