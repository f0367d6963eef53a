"""Reading a feature set in batches from memory-mapped shards."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..common.distributed import barrier, shard_by_rank
from ..common.errors import DualcapError, format_list
from ..common.files import CORRUPT_FILE_HINT, hash_file, read_manifest
from ..common.progress import track_progress
from .config import FeatureConfig
from .shards import FORMAT_VERSION, INDEX_FILENAME, MANIFEST_FILENAME, ImageFeatures, view_arrays

HASHING_THREAD_COUNT = 8

FeatureBatch = tuple[Tensor, Tensor, Tensor | None]
"""fp16 features [batch, rows, width], valid mask [batch, rows], and any boxes [batch, rows, 4]."""


class RowRange(NamedTuple):
    """The location of one image's rows."""

    shard_name: str
    start: int
    row_count: int


def has_features(directory: Path) -> bool:
    """Return False if the feature set in `directory` was written with the extractor `none`."""
    return read_manifest(directory / MANIFEST_FILENAME, FORMAT_VERSION)["recipe"] is not None


class FeatureSet:
    """One stream's features, by image id."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        manifest = read_manifest(directory / MANIFEST_FILENAME, FORMAT_VERSION)
        self._shard_entries = manifest["shards"]
        self._shards = {
            name: _map_shard(directory / name, entry["bytes"])
            for name, entry in self._shard_entries.items()
        }
        first_shard = next(iter(self._shards.values()))
        self.feature_config = FeatureConfig.model_validate(manifest["recipe"]).replace(
            width=first_shard["features"].shape[1], boxes="boxes" in first_shard
        )
        index_path = directory / INDEX_FILENAME
        if manifest.get("index_sha256"):
            _check_sha256(index_path, manifest["index_sha256"], hash_file(index_path))
        index = pq.read_table(index_path, columns=["image_id", "shard", "start", "count"])
        image_ids, shard_names, starts, row_counts = index.to_pydict().values()
        row_ranges = map(RowRange, shard_names, starts, row_counts)
        self._row_ranges = dict(zip(image_ids, row_ranges, strict=True))
        self._max_row_count = max(1, max(row_counts))

    @property
    def image_ids(self) -> list[str]:
        return list(self._row_ranges)

    def verify_images(self, image_ids: Sequence[str]) -> None:
        """Raise DualcapError unless all `image_ids` are in shards with valid checksums."""
        missing_ids = [image_id for image_id in image_ids if image_id not in self._row_ranges]
        if missing_ids:
            raise DualcapError(
                f"{self.directory} lacks these images. Run `dvc repro` first:"
                + format_list(missing_ids)
            )
        all_names = sorted({self._row_ranges[image_id].shard_name for image_id in image_ids})
        names = shard_by_rank(all_names)
        with ThreadPoolExecutor(HASHING_THREAD_COUNT) as pool:
            hashes = pool.map(hash_file, (self.directory / name for name in names))
            tracked_names = track_progress(names, f"checking {self.directory}")
            for name, sha256 in zip(tracked_names, hashes, strict=True):
                _check_sha256(self.directory / name, self._shard_entries[name]["sha256"], sha256)
        barrier()

    def get_arrays(self, image_id: str) -> ImageFeatures:
        """Return views of an image's `features` [rows, width] and any `boxes` [rows, 4]."""
        shard_name, start, row_count = self._row_ranges[image_id]
        arrays = self._shards[shard_name]
        names = [name for name in ("features", "boxes") if name in arrays]
        return {name: arrays[name][start : start + row_count] for name in names}

    def load_batch(self, image_ids: Sequence[str], for_gpu: bool = False) -> FeatureBatch:
        """Return a padded batch. With `for_gpu`, it is pinned and has a constant row count."""
        min_row_count = self._max_row_count if for_gpu else 1
        images = [self.get_arrays(image_id) for image_id in image_ids]
        return pad_features(images, min_row_count, pin_memory=for_gpu)


def map_shard_images(path: Path) -> dict[str, ImageFeatures]:
    """Return memory-mapped views of each image's arrays in a verified shard, by its SHA-256."""
    arrays = _map_shard(path, path.stat().st_size)
    hashes = arrays.pop("sha256").astype(str)
    row_counts = arrays.pop("counts")
    return {
        sha256: {name: array[stop - row_count : stop] for name, array in arrays.items()}
        for sha256, row_count, stop in zip(hashes, row_counts, row_counts.cumsum(), strict=True)
    }


def pad_features(
    images: Sequence[ImageFeatures], min_row_count: int = 1, pin_memory: bool = False
) -> FeatureBatch:
    """Stack the arrays of `images`, zero-padded to the largest row count or `min_row_count`."""
    row_counts = np.array([len(image["features"]) for image in images])
    valid_mask = np.arange(max(min_row_count, row_counts.max())) < row_counts[:, None]

    def stack_arrays(name: str) -> Tensor:
        first = torch.from_numpy(images[0][name])
        shape = (*valid_mask.shape, first.shape[1])
        stacked = torch.empty(shape, dtype=first.dtype, pin_memory=pin_memory)
        for padded, image, row_count in zip(stacked.numpy(), images, row_counts, strict=True):
            padded[:row_count] = image[name]
            padded[row_count:] = 0
        return stacked

    boxes = stack_arrays("boxes") if "boxes" in images[0] else None
    return stack_arrays("features"), torch.from_numpy(valid_mask), boxes


def _map_shard(path: Path, expected_bytes: int) -> dict[str, NDArray[Any]]:
    actual_bytes = path.stat().st_size
    if actual_bytes != expected_bytes:
        raise _create_corruption_error(path, f"expected {expected_bytes} bytes, got {actual_bytes}")
    # Unlike np.memmap, this closes the file, so the open file limit does not bound the shard count.
    content = torch.from_file(str(path), shared=False, size=expected_bytes, dtype=torch.uint8)
    try:
        return view_arrays(path, content.numpy())
    except Exception as error:  # parsing the zip and NPY headers raises many exception types
        raise _create_corruption_error(path, f"its headers are invalid ({error})") from None


def _check_sha256(path: Path, expected: str, actual: str) -> None:
    if actual != expected:
        raise _create_corruption_error(path, f"expected SHA-256 {expected}, got {actual}")


def _create_corruption_error(path: Path, cause: str) -> DualcapError:
    return DualcapError(f"{path} is damaged: {cause}. {CORRUPT_FILE_HINT}")
