"""Extractors for tests, without weights: a fixed random projection of each patch's pixels.

They let the whole pipeline run in seconds, and are useless on natural images.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..features.shards import ImageFeatures
from .common.base import BaseGridExtractor, BaseRegionExtractor, Extractor
from .common.params import GridParams, RegionParams

GRID_SIDE = 3
PATCH_SIDE = 4
FEATURE_WIDTH = 32


class RandomProjectionExtractor(Extractor):
    def __init__(self, params: GridParams | RegionParams) -> None:
        super().__init__(params)
        shape = (PATCH_SIDE * PATCH_SIDE * 3, FEATURE_WIDTH)
        self._projection = np.random.RandomState(0).normal(0, 0.3, shape)

    def preprocess(self, image: Image.Image) -> Image.Image:
        side = GRID_SIDE * PATCH_SIDE
        return image.resize((side, side), Image.Resampling.BOX)


class GridExtractor(RandomProjectionExtractor, BaseGridExtractor):
    ignored_params = frozenset(GridParams.model_fields) - {"extractor"}

    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        return [{"features": _split_into_patches(image) @ self._projection} for image in images]


class RegionExtractor(RandomProjectionExtractor, BaseRegionExtractor):
    """The regions are the patches of more than one color, so that their count varies."""

    ignored_params = frozenset(RegionParams.model_fields) - {"extractor", "max_regions"}

    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        return [self._select_regions(_split_into_patches(image)) for image in images]

    def _select_regions(self, patches: NDArray[Any]) -> ImageFeatures:
        scores = np.ptp(patches.reshape(len(patches), -1, 3), axis=1).max(axis=1)
        indices = np.argsort(-scores, kind="stable")[: self.params.max_regions]
        indices = indices[scores[indices] > 0]
        rows, columns = np.divmod(indices, GRID_SIDE)
        return {
            "features": patches[indices] @ self._projection,
            "boxes": np.stack([columns, rows, columns + 1, rows + 1], axis=1) / GRID_SIDE,
            "scores": scores[indices],
        }


def _split_into_patches(image: Image.Image) -> NDArray[Any]:
    """Return the pixels in -0.5 to 0.5, as [patches, pixels per patch * 3] in row-major order."""
    shape = (GRID_SIDE, PATCH_SIDE, GRID_SIDE, PATCH_SIDE, 3)
    pixels = np.asarray(image).reshape(shape) / 255 - 0.5
    return pixels.swapaxes(1, 2).reshape(GRID_SIDE * GRID_SIDE, -1)
