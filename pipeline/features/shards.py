"""The shard file: an uncompressed NPZ whose arrays can be memory-mapped. See docs/formats.md."""

import math
import os
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ..common.errors import DualcapError
from ..common.files import atomic_write

ImageFeatures = dict[str, NDArray[Any]]
"""An image's `features` [rows, width]; for regions also `boxes` [rows, 4] and `scores` [rows].

Grid cells are in row-major order. Regions are sorted by descending score, and their boxes are xyxy
in 0-1 of the image.
"""

FORMAT_VERSION = 1
MANIFEST_FILENAME = "manifest.json"
INDEX_FILENAME = "index.parquet"
WEIGHTS_DIRECTORY = "weights"
"""In a feature set: a copy of the extractor's `local_weights`, if that param is set."""

FEATURE_DTYPE = np.dtype("<f2")
RESNET_FEATURE_WIDTH = 2048
ALIGNMENT_BYTES = 64
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
EXTRA_FIELD_HEADER = struct.Struct("<HH")
ALIGNMENT_FIELD_ID = 0xD935  # the id that zip tools use for alignment padding
ZIP64_EXTRA_BYTES = 20


def estimate_stored_bytes(row_count: int, width: int = RESNET_FEATURE_WIDTH) -> int:
    """Return the size of `features` [row_count, width] in a shard."""
    return row_count * width * FEATURE_DTYPE.itemsize


def cast_to_storage_dtype(arrays: ImageFeatures) -> ImageFeatures:
    """Cast `features` to fp16 and the other arrays to fp32, as a model reads them in training."""
    with np.errstate(over="ignore"):
        cast_arrays = {
            name: array.astype(FEATURE_DTYPE if name == "features" else "<f4", "C", copy=False)
            for name, array in arrays.items()
        }
    for name, array in cast_arrays.items():
        if not np.isfinite(array).all():
            raise DualcapError(
                f"The extractor's `{name}` contain NaN or exceed the range of fp16 (65504). "
                "Check its weights."
            )
    return cast_arrays


def write_shard(path: Path, arrays_by_hash: dict[str, ImageFeatures]) -> None:
    """Write the images' arrays, concatenated, with each image's SHA-256 and row count."""
    images = list(map(cast_to_storage_dtype, arrays_by_hash.values()))
    arrays = {name: np.concatenate([image[name] for image in images]) for name in images[0]}
    arrays["sha256"] = np.array(list(arrays_by_hash), "S64")
    arrays["counts"] = np.array([len(image["features"]) for image in images], "<i8")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")  # dated 1980, so the bytes are reproducible
            header_bytes = LOCAL_HEADER.size + len(member.filename) + EXTRA_FIELD_HEADER.size
            padding = -(file.tell() + header_bytes + ZIP64_EXTRA_BYTES) % ALIGNMENT_BYTES
            member.extra = EXTRA_FIELD_HEADER.pack(ALIGNMENT_FIELD_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as member_file:
                npy.write_array(member_file, array, version=(1, 0))


def read_image_hashes(path: Path) -> list[str]:
    """Return the SHA-256 of each image in a shard."""
    with np.load(path) as shard:
        return shard["sha256"].astype(str).tolist()


def read_shard(path: Path) -> dict[str, ImageFeatures]:
    """Return each image's arrays by its SHA-256. This is the inverse of `write_shard`."""
    with np.load(path) as shard:
        arrays = dict(shard)
    hashes = arrays.pop("sha256").astype(str)
    split_indices = arrays.pop("counts").cumsum()[:-1]
    split_arrays = {name: np.split(array, split_indices) for name, array in arrays.items()}
    return {
        sha256: {name: parts[index] for name, parts in split_arrays.items()}
        for index, sha256 in enumerate(hashes)
    }


def view_arrays(path: Path, content: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
    """Return a shard's arrays as views of `content`, the memory-mapped bytes of `path`."""
    arrays = {}
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            file.seek(member.header_offset)
            name_length, extra_length = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
            file.seek(name_length + extra_length, os.SEEK_CUR)
            npy.read_magic(file)
            shape, _, dtype = npy.read_array_header_1_0(file)
            array_bytes = content[file.tell() :][: math.prod(shape) * dtype.itemsize]
            arrays[member.filename.removesuffix(".npy")] = array_bytes.view(dtype).reshape(shape)
    return arrays
