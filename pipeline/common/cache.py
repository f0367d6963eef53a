"""The download cache, which all workspaces share, and free disk space."""

import os
import shutil
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Return DUALCAP_CACHE, or else the platform's cache directory for dualcap."""
    return Path(os.environ.get("DUALCAP_CACHE") or user_cache_path("dualcap")).expanduser()


def get_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest ancestor that does."""
    return next(candidate for candidate in [path, *path.absolute().parents] if candidate.exists())


def get_free_bytes(path: Path) -> int:
    """Return the free space of the file system on which `path` is, or would be created."""
    return shutil.disk_usage(get_existing_ancestor(path)).free
