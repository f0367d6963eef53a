"""The shard cache, which lets a rerun extract only new images.

A cached shard is named PREFIX-MEMBERS-SHA256.npz: the common prefix of its images' hashes, a hash
of the list of those hashes, and the SHA-256 of the file.
"""

from collections import defaultdict
from itertools import islice
from pathlib import Path

from ..common.distributed import all_gather_ordered, shard_by_rank
from ..common.files import hash_file, hash_values
from ..common.progress import log, track_progress
from .shards import cast_to_storage_dtype, read_image_hashes, read_shard, write_shard
from .source import FeatureSource

MAX_IMAGES_FOR_256_SHARDS = 250_000  # a shard must fit in memory


def build_shards(source: FeatureSource, cache_directory: Path) -> dict[str, Path]:
    """Write the shards that `cache_directory` lacks, and return all by name in the feature set.

    Each process of a distributed run writes a subset.
    """
    all_hashes = sorted(set(source.images["sha256"]))
    hashes_by_prefix = dict(shard_by_rank(list(_group_by_prefix(all_hashes).items())))
    shard_paths, cached_shard_by_image = _scan_cache(cache_directory, hashes_by_prefix)
    new_hashes_by_prefix = {
        prefix: [sha256 for sha256 in hashes if sha256 not in cached_shard_by_image]
        for prefix, hashes in hashes_by_prefix.items()
        if prefix not in shard_paths
    }
    new_hashes = [sha256 for hashes in new_hashes_by_prefix.values() for sha256 in hashes]
    new_image_count = sum(all_gather_ordered([len(new_hashes)]))
    log(f"Extracting {new_image_count} of {len(all_hashes)} distinct images.")
    # One iterator serves all shards, so that prefetching continues across shard boundaries.
    pending_arrays = map(cast_to_storage_dtype, source.compute_features(new_hashes))
    for prefix in track_progress(list(new_hashes_by_prefix), "shards"):
        hashes = hashes_by_prefix[prefix]
        new_arrays = islice(pending_arrays, len(new_hashes_by_prefix[prefix]))
        arrays_by_hash = dict(zip(new_hashes_by_prefix[prefix], new_arrays, strict=True))
        cached_hashes = cached_shard_by_image.keys() & hashes
        for cached_path in {cached_shard_by_image[sha256] for sha256 in cached_hashes}:
            arrays_by_hash |= read_shard(cached_path)
        temporary_path = cache_directory / f"{prefix}.draft"
        write_shard(temporary_path, {sha256: arrays_by_hash[sha256] for sha256 in hashes})
        filename = f"{_format_shard_id(prefix, hashes)}-{hash_file(temporary_path)}.npz"
        shard_paths[prefix] = temporary_path.replace(cache_directory / filename)
    named_paths = [(f"{prefix}.npz", shard_paths[prefix]) for prefix in hashes_by_prefix]
    return dict(all_gather_ordered(named_paths))


def parse_shard_sha256(cached_path: Path) -> str:
    """Return the SHA-256 in the name of a cached shard."""
    return cached_path.stem.rpartition("-")[2]


def _group_by_prefix(hashes: list[str]) -> dict[str, list[str]]:
    prefix_length = 2 if len(hashes) <= MAX_IMAGES_FOR_256_SHARDS else 3
    hashes_by_prefix = defaultdict(list)
    for sha256 in hashes:
        hashes_by_prefix[sha256[:prefix_length]].append(sha256)
    return hashes_by_prefix


def _scan_cache(
    cache_directory: Path, hashes_by_prefix: dict[str, list[str]]
) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the up-to-date shards by prefix, and for other prefixes, cached shards by image."""
    paths_by_prefix = defaultdict(list)
    for path in sorted(cache_directory.glob("*-*-*.npz")):
        paths_by_prefix[path.name.partition("-")[0]].append(path)
    current_shard_by_prefix: dict[str, Path] = {}
    cached_shard_by_image: dict[str, Path] = {}
    for prefix in track_progress(list(hashes_by_prefix), "checking cached shards"):
        shard_id = _format_shard_id(prefix, hashes_by_prefix[prefix])
        candidates = (path for path in paths_by_prefix[prefix] if path.name.startswith(shard_id))
        current_path = next(filter(_has_valid_checksum, candidates), None)
        if current_path:
            current_shard_by_prefix[prefix] = current_path
            continue
        # A feature set that outgrew 256 shards has its images under 2-digit prefixes.
        outdated_paths = paths_by_prefix[prefix] or paths_by_prefix[prefix[:2]]
        for path in filter(_has_valid_checksum, outdated_paths):
            cached_shard_by_image |= dict.fromkeys(read_image_hashes(path), path)
    return current_shard_by_prefix, cached_shard_by_image


def _format_shard_id(prefix: str, hashes: list[str]) -> str:
    return f"{prefix}-{hash_values(hashes)}"


def _has_valid_checksum(cached_path: Path) -> bool:
    """Verify a cached shard. Published shards are hard links, so corrupting one corrupts both."""
    return hash_file(cached_path) == parse_shard_sha256(cached_path)
