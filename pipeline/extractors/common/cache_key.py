"""The key under which shards are cached: their feature config, and the code that computes them."""

from collections.abc import Iterable
from pathlib import Path

from ...common.files import hash_values
from ...common.modules import MESSAGE_MODULES, PROJECT_ROOT, find_import_closure, hash_code
from ...features.config import FeatureConfig
from .params import GRID_EXTRACTORS, REGION_EXTRACTORS

SHARD_WRITER_MODULE = PROJECT_ROOT / "pipeline/features/store.py"
EXCLUDED_MODULES = (
    *MESSAGE_MODULES,
    "pipeline/common/cache.py",
    "pipeline/common/checks.py",
    "pipeline/common/cuda.py",
    "pipeline/common/distributed.py",
    "pipeline/common/downloads.py",
    "pipeline/common/extensions.py",
    "pipeline/common/limits.py",
    "pipeline/extractors/common/availability.py",
    "pipeline/extractors/common/cache_key.py",
    "pipeline/extractors/common/hub_revisions.py",
    "pipeline/features/config.py",
)
"""These locate, download, check or schedule, and cannot change the bytes of a feature.

A module that is not listed counts, so an omission here causes extra work, never stale shards.
"""


def compute_cache_key(feature_config: FeatureConfig, root_modules: Iterable[Path]) -> str:
    """Hash `feature_config`, and the code that `root_modules` and the shard writer import."""
    roots = [SHARD_WRITER_MODULE, *(module.resolve() for module in root_modules)]
    excluded = {PROJECT_ROOT / module for module in EXCLUDED_MODULES}
    files = find_import_closure(roots, PROJECT_ROOT, excluded)
    return hash_values(feature_config.to_dict(), sorted(map(hash_code, files)))


def list_extractor_modules(name: str | None = None) -> list[Path]:
    """Return the modules that define the class and params of the extractor `name`, or of all."""
    names = [name] if name else {*GRID_EXTRACTORS.list_names(), *REGION_EXTRACTORS.list_names()}
    points = (GRID_EXTRACTORS, REGION_EXTRACTORS)
    return sorted({file for point in points for name in names for file in point.list_files(name)})
