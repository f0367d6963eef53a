"""Importing third-party feature files, one image at a time. See docs/features.md."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from ...common.errors import DualcapError, format_list
from ...common.files import hash_file, hash_values
from ...common.progress import log
from ...datasets.names import match_ids, normalize_nfc
from ...features.config import FeatureConfig
from ...features.shards import ImageFeatures
from ...features.source import FeatureSource
from ..common.base import select_top_regions
from ..common.cache_key import compute_cache_key
from .hdf5 import Hdf5File
from .tsv import VINVL_PREDICTIONS_LAYOUT, TsvFile

FeatureFile = Hdf5File | TsvFile
FEATURE_FILE_SUFFIXES = {".tsv", ".h5", ".hdf5"}
READ_ERRORS = (ValueError, KeyError, IndexError, OSError)


class EntryLocation(NamedTuple):
    file: FeatureFile
    position: int
    """An index in an HDF5 file, or a byte offset in a TSV file."""


def create_import_source(
    path: Path, stream: str, images: pd.DataFrame, max_regions: int | None
) -> FeatureSource:
    """Return the source that reads the features of `images` from the file or directory `path`."""
    importer = Importer(path, stream, images, max_regions)
    images = images.assign(sha256=images["image_id"].map(importer.hash_entry))
    image_id_by_hash = dict(zip(images["sha256"], images["image_id"], strict=True))

    def read_features(hashes: list[str]) -> Iterable[ImageFeatures]:
        return (importer.read_features(image_id_by_hash[sha256]) for sha256 in hashes)

    cache_key = compute_cache_key(importer.feature_config, [Path(__file__)])
    return FeatureSource(importer.feature_config, cache_key, images, read_features)


def open_feature_files(path: Path, stream: str) -> list[FeatureFile]:
    """Open the file `path`, or a directory's feature files, skipping others such as label files."""
    file_paths = [path]
    if path.is_dir():
        children = sorted(path.glob("[!.]*"))
        file_paths = [child for child in children if FEATURE_FILE_SUFFIXES & set(child.suffixes)]
    files: list[FeatureFile] = []
    errors = []
    for file_path in file_paths:
        try:
            if h5py.is_hdf5(file_path):
                files.append(Hdf5File(file_path, stream))
            elif stream == "regions":
                files.append(TsvFile(file_path))
            else:
                raise ValueError("only DLCT's HDF5 layout has grids")
        except (ValueError, OSError) as error:
            errors.append(f"{file_path}: {error}")
    if not files:
        raise DualcapError(
            f"{stream}.file: {path} has no {stream} that we can read{format_list(errors)}"
        )
    # VinVL's predictions.tsv is often in the directory of the features.tsv converted from it.
    files = [file for file in files if file.layout != VINVL_PREDICTIONS_LAYOUT] or files
    layouts = sorted({file.layout for file in files})
    if len(layouts) > 1:
        raise DualcapError(
            f"{stream}.file: {path} mixes the layouts {' and '.join(layouts)}. Keep one of them."
        )
    return files


class Importer:
    """Reads and validates the features of the catalog's images, by image id."""

    def __init__(
        self, path: Path, stream: str, images: pd.DataFrame, max_regions: int | None
    ) -> None:
        """`max_regions` is None for grids."""
        files = open_feature_files(path, stream)
        log(f"Indexing and hashing {path}, which has {files[0].layout}'s layout.")
        self._locations = _locate_entries(files, images, path)
        self._max_regions = max_regions
        self._image_sizes = {}
        if images[["width", "height"]].notna().all(axis=None):
            sizes = zip(images["width"], images["height"], strict=True)
            self._image_sizes = dict(zip(images["image_id"], sizes, strict=True))
        self._expected_shapes: dict[str, tuple[int, ...]] = {}
        first_arrays = self.read_features(images["image_id"].iloc[0])
        fields = {
            "extractor": "import",
            "layout": files[0].layout,
            "files_sha256": sorted(hash_file(file.path) for file in files),
        }
        config = FeatureConfig.model_validate(fields)
        if stream == "grids":
            side = math.isqrt(len(first_arrays["features"]))
            self.feature_config = config.replace(grid=[side, side])
        else:
            has_boxes = "boxes" in first_arrays
            self.feature_config = config.replace(max_regions=max_regions, boxes=has_boxes)
            if not has_boxes:
                log("The regions get no boxes: the file has none, or the image sizes are unknown.")

    def hash_entry(self, image_id: str) -> str:
        """Hash what determines an image's features besides the files' contents.

        The result replaces the image's SHA-256 in the shards.
        """
        file, position = self._locations[image_id]
        image_size = self._image_sizes.get(image_id)
        return hash_values(image_id, file.path.name, position, image_size, length=64)

    def read_features(self, image_id: str) -> ImageFeatures:
        """Return an image's arrays. Regions are sorted by score and limited to `max_regions`."""
        file, position = self._locations[image_id]
        try:
            arrays = file.read_entry(position, self._image_sizes.get(image_id))
            self._check_arrays(arrays)
        except READ_ERRORS as error:
            raise DualcapError(f"{file.path}: image {image_id} cannot be read: {error}") from None
        return select_top_regions(arrays, self._max_regions)

    def _check_arrays(self, arrays: ImageFeatures) -> None:
        """Raise ValueError unless `arrays` are finite and shaped like those of the first image."""
        if len({len(array) for array in arrays.values()}) > 1:
            raise ValueError("its arrays differ in length")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it contains NaN or infinity")
        first_fixed_axis = 0 if self._max_regions is None else 1  # the region count varies
        shapes = {name: array.shape[first_fixed_axis:] for name, array in arrays.items()}
        self._expected_shapes = self._expected_shapes or shapes
        if shapes != self._expected_shapes:
            raise ValueError(
                f"its shapes are {shapes}, and other images' are {self._expected_shapes}"
            )


def _locate_entries(
    files: list[FeatureFile], images: pd.DataFrame, path: Path
) -> dict[str, EntryLocation]:
    """Map each image id to its entry, whose key is that id, or the image's file name or number."""
    locations_by_key = defaultdict(list)
    for file in files:
        for key, position in file.list_entries():
            locations_by_key[normalize_nfc(key)].append(EntryLocation(file, position))
    image_ids = images["image_id"]
    key_by_id = {image_id: image_id for image_id in image_ids if image_id in locations_by_key}
    if len(key_by_id) < len(images):
        matches = match_ids(locations_by_key, dict(zip(image_ids, images["file"], strict=True)))
        key_by_id = {ids[0]: key for key, ids in sorted(matches.items()) if len(ids) == 1}
    missing_ids = [image_id for image_id in image_ids if image_id not in key_by_id]
    if missing_ids:
        raise DualcapError(
            f"{path} lacks {len(missing_ids)} of the {len(images)} images. Its ids look like "
            f"{next(iter(locations_by_key))!r}. Add their features, or remove their captions:"
            + format_list(missing_ids, 1000)
        )
    candidates = {
        key: _drop_damaged_duplicates(locations_by_key[key]) for key in key_by_id.values()
    }
    duplicate_keys = sorted(key for key, locations in candidates.items() if len(locations) > 1)
    if duplicate_keys:
        raise DualcapError(
            f"{path} contains these images twice. Keep one of each:{format_list(duplicate_keys)}"
        )
    return {image_id: candidates[key][0] for image_id, key in key_by_id.items()}


def _drop_damaged_duplicates(locations: list[EntryLocation]) -> list[EntryLocation]:
    """Keep an id's intact entries. If it has none, keep one, so that reading it reports the cause.

    A truncated line can still parse, with a smaller feature width.
    """
    if len(locations) == 1:
        return locations
    widths = {}
    for location in locations:
        with suppress(*READ_ERRORS):
            arrays = location.file.read_entry(location.position, None)
            widths[location] = arrays["features"].shape[1]
    intact = [location for location, width in widths.items() if width == max(widths.values())]
    return intact or locations[:1]
