"""The root directories of the running code and of the workspace."""

from pathlib import Path

CODE_ROOT = Path(__file__).parents[2]
"""The workspace whose code is running, or the copy inside the installed package."""


def find_workspace_root() -> Path:
    """Return the nearest directory that has a `.dvc`, or else the current directory."""
    candidates = [Path.cwd(), *Path.cwd().parents]
    return next((directory for directory in candidates if (directory / ".dvc").is_dir()), Path())
