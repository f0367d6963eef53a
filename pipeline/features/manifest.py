"""Writing a feature set's index and manifest."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..common.files import hash_file, write_json
from .shards import FORMAT_VERSION, INDEX_FILENAME, MANIFEST_FILENAME
from .source import FeatureSource


def write_manifest(directory: Path, source: FeatureSource, shard_hashes: dict[str, str]) -> None:
    """Write the index and manifest of the shards in `directory`, given their SHA-256 by name."""
    index_rows = []
    shard_entries = {}
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as shard:
            image_hashes = shard["sha256"].astype(str)
            row_counts = shard["counts"]
        starts = row_counts.cumsum() - row_counts
        for sha256, start, row_count in zip(image_hashes, starts, row_counts, strict=True):
            index_rows.append((sha256, path.name, start, row_count))
        shard_entries[path.name] = {"bytes": path.stat().st_size, "sha256": shard_hashes[path.name]}
    index = pd.DataFrame(index_rows, columns=["sha256", "shard", "start", "count"])
    index = source.images[["image_id", "sha256"]].merge(index, on="sha256")
    index.to_parquet(directory / INDEX_FILENAME, index=False)
    manifest = {
        "format": FORMAT_VERSION,
        "recipe": source.feature_config.to_dict(),
        "shards": shard_entries,
        "index_sha256": hash_file(directory / INDEX_FILENAME),
    }
    write_json(directory / MANIFEST_FILENAME, manifest)


def write_empty_manifest(directory: Path) -> None:
    """Write the manifest of a stream whose extractor is `none`."""
    write_json(
        directory / MANIFEST_FILENAME, {"format": FORMAT_VERSION, "recipe": None, "shards": {}}
    )
