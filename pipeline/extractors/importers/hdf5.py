"""Feature files in HDF5: the layouts of the Meshed-Memory Transformer (M2) and of DLCT."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ...features.shards import ImageFeatures
from ..common.base import normalize_boxes


class Hdf5File:
    def __init__(self, path: Path, stream: str) -> None:
        """Open the file. Raise ValueError if it has no arrays of `stream`."""
        self.path = path
        self._file = h5py.File(path, "r", locking=False)  # network file systems often have no locks
        self._is_grid = stream == "grids"
        self._suffix = "_grids" if self._is_grid else "_features"
        self._image_ids = [
            name.removesuffix(self._suffix) for name in self._file if name.endswith(self._suffix)
        ]
        if not self._image_ids:
            raise ValueError(f"it has no array named ID{self._suffix}")
        is_dlct = self._is_grid or f"{self._image_ids[0]}_size" in self._file
        self.layout = "dlct" if is_dlct else "m2"

    def list_entries(self) -> Iterator[tuple[str, int]]:
        """Yield each image's id, and its index for `read_entry`."""
        return ((image_id, index) for index, image_id in enumerate(self._image_ids))

    def read_entry(self, index: int, image_size: tuple[float, float] | None) -> ImageFeatures:
        """Read an image's arrays. M2's boxes are in pixels, so they need `image_size`."""
        image_id = self._image_ids[index]
        features = np.asarray(self._file[image_id + self._suffix])
        if features.ndim != 2 or (
            self._is_grid and math.isqrt(len(features)) ** 2 != len(features)
        ):
            raise ValueError(f"{image_id}{self._suffix} has the shape {features.shape}")
        arrays = {"features": features}
        if self._is_grid:
            return arrays
        if self.layout == "dlct":
            height, width = np.ravel(self._file[f"{image_id}_size"])
            image_size = (width, height)
        if image_size and f"{image_id}_boxes" in self._file:
            boxes = np.asarray(self._file[f"{image_id}_boxes"])
            arrays["boxes"] = normalize_pixel_boxes(boxes, image_size)
        if f"{image_id}_cls_prob" in self._file:
            class_probabilities = np.asarray(self._file[f"{image_id}_cls_prob"])
            arrays["scores"] = class_probabilities[:, 1:].max(axis=1)  # class 0 is the background
        return arrays


def normalize_pixel_boxes(boxes: NDArray[Any], image_size: tuple[float, float]) -> NDArray[Any]:
    """Scale `boxes` [regions, 4] to 0-1. Raise ValueError if they exceed `image_size`."""
    if (boxes > np.tile(image_size, 2) * 1.05 + 2).any():
        width, height = image_size
        raise ValueError(
            f"its boxes exceed the image size of {width:.0f}x{height:.0f} pixels. Use the images "
            "at the size that the features were extracted from"
        )
    return normalize_boxes(boxes, image_size)
