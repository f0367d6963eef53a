"""Checks of free disk space."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..common.cache import get_cache_directory, get_existing_ancestor, get_free_bytes
from ..common.checks import CheckResult


def check_disk(feature_bytes: int, download_bytes: int, workspace: Path) -> Iterator[CheckResult]:
    """Yield a result for each file system: features go to `workspace`, archives to the cache."""
    writes = [
        (get_existing_ancestor(get_cache_directory() / "coco"), download_bytes),
        (workspace, feature_bytes),
    ]
    directory_by_device = {directory.stat().st_dev: directory for directory, _ in writes}
    required_bytes: Counter[Path] = Counter()
    for directory, size in writes:
        required_bytes[directory_by_device[directory.stat().st_dev]] += size
    for directory, size in required_bytes.items():
        free_bytes = get_free_bytes(directory)
        text = (
            f"{directory} needs up to {size / 1e9:.1f} GB more, and has "
            f"{free_bytes / 1e9:.1f} GB free"
        )
        if size > free_bytes:
            remedy = (
                "Free some space, move the workspace, or set DUALCAP_CACHE to move the archives"
            )
            yield CheckResult("disk", "fail", f"{text}. {remedy}")
        else:
            yield CheckResult("disk", "ok", text)
