"""Choose between a workspace's copy of the code and the copy that is installed with dualcap.

A code root is a directory that holds `pipeline`, `stages` and `presets`: a workspace, a checkout,
or this package in a wheel.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

PACKAGE_DIRECTORY = Path(__file__).parent
CODE_ROOT_MARKERS = ("dvc.yaml", "stages/cli/main.py", "presets/unused")
LIBRARY_NAME = "pipeline"
PRIVATE_LIBRARY_NAME = f"dualcap.{LIBRARY_NAME}"


def find_workspace() -> Path | None:
    """Return the code root that contains the current directory, if there is one."""
    return next(filter(_is_code_root, [Path.cwd(), *Path.cwd().parents]), None)


def find_installed_root() -> Path:
    """Return this package in a wheel, and its parent in a checkout."""
    return PACKAGE_DIRECTORY if _is_code_root(PACKAGE_DIRECTORY) else PACKAGE_DIRECTORY.parent


def import_library_module(name: str) -> ModuleType:
    """Import the module `name`, such as `common.errors`, from this process's copy of the library.

    That is the copy that is already imported, or else the current workspace's, or else the
    installed one.
    """
    return import_module(f"{_select_library()}.{name}")


def _select_library() -> str:
    """Make the library importable, and return its package name."""
    if PRIVATE_LIBRARY_NAME in sys.modules:
        return PRIVATE_LIBRARY_NAME
    spec = find_spec(LIBRARY_NAME)
    importable_root = Path(spec.origin).parents[1] if spec and spec.origin else None
    is_library = importable_root is not None and _provides_api(importable_root)
    if is_library and LIBRARY_NAME in sys.modules:
        return LIBRARY_NAME

    workspace = find_workspace()
    if workspace and not _provides_api(workspace):
        workspace = None
    if workspace and (is_library or spec is None):
        # As under the launcher, so that the workspace's modules can use absolute imports.
        sys.path.insert(0, str(workspace))
        return LIBRARY_NAME
    root = workspace or find_installed_root()
    if root == importable_root:
        return LIBRARY_NAME
    # The top-level name is the caller's to use. The library's own imports are relative.
    spec = spec_from_file_location(PRIVATE_LIBRARY_NAME, root / LIBRARY_NAME / "__init__.py")
    assert spec
    sys.modules[PRIVATE_LIBRARY_NAME] = module_from_spec(spec)
    return PRIVATE_LIBRARY_NAME


def _is_code_root(directory: Path) -> bool:
    return all((directory / marker).is_file() for marker in CODE_ROOT_MARKERS)


def _provides_api(directory: Path) -> bool:
    return _is_code_root(directory) and (directory / LIBRARY_NAME / "inference.py").is_file()
