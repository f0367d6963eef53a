"""The base class of extractors whose grid is the output of one layer of an image backbone."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from ...common.device import choose_device
from ...common.errors import DualcapError
from ...common.precision import create_autocast_context
from ...features.shards import ImageFeatures, estimate_stored_bytes
from .base import BATCH_SIZE_BY_DEVICE, BaseGridExtractor
from .checkpoints import CheckpointExtractor
from .params import GridParams
from .pixels import normalize_pixels


class BackboneGridExtractor(CheckpointExtractor, BaseGridExtractor):
    """Resizes and normalizes images, runs a backbone up to `grids.layer`, and pools its output."""

    params: GridParams
    supports_bf16 = True

    def __init__(
        self,
        params: GridParams,
        backbone: Any,
        weights_metadata: dict[str, str],
        input_size: tuple[int, int],
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        """`weights_metadata` identifies the weights. `input_size` is (width, height) in pixels."""
        super().__init__(params)
        self._device = choose_device()
        self._weights_metadata = weights_metadata
        self._input_size = input_size
        self._mean = list(mean)
        self._std = list(std)
        self.batch_size = BATCH_SIZE_BY_DEVICE[self._device.type]
        # Models are built in training mode, in which BatchNorm uses the batch's statistics.
        self._backbone = backbone.eval().to(self._device, memory_format=torch.channels_last)
        self._grid_shape = self._measure_grid_shape()

    @staticmethod
    @abstractmethod
    def run_backbone(backbone: Any, pixels: Tensor, layer: int, final_norm: bool) -> Tensor:
        """Map `pixels` [batch, 3, height, width] to `layer`'s [batch, channels, rows, columns]."""

    @staticmethod
    @abstractmethod
    def build_untrained_backbone(params: GridParams) -> tuple[Any, tuple[int, int]]:
        """Return the backbone without pretrained weights, and its input's (width, height)."""

    @classmethod
    def estimate_bytes_per_image(cls, params: GridParams) -> int:
        try:
            with torch.device("meta"):
                backbone, (width, height) = cls.build_untrained_backbone(params)
                pixels = torch.empty(1, 3, height, width)
                feature_map = cls.run_backbone(backbone.eval(), pixels, params.layer, False)
                channel_count, rows, columns = feature_map.shape[1:]
        except (AssertionError, AttributeError, IndexError, RuntimeError):
            return 0  # if the params are the cause, building the extractor reports it
        cell_count = params.pool_size**2 if params.pool_size else rows * columns
        return estimate_stored_bytes(cell_count, channel_count)

    def get_metadata(self) -> dict[str, Any]:
        return {
            **self._weights_metadata,
            "resize": self.params.resize,
            "size": list(self._input_size),
            "mean": self._mean,
            "std": self._std,
        }

    def get_grid_shape(self) -> tuple[int, int]:
        return self._grid_shape

    def preprocess(self, image: Image.Image) -> Image.Image:
        if self.params.resize == "crop":
            return ImageOps.fit(image, self._input_size, Image.Resampling.BICUBIC)
        return image.resize(self._input_size, Image.Resampling.BICUBIC)

    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        feature_maps = self._compute_feature_maps(images, self.params.final_norm)
        if self.params.pool_size:
            feature_maps = nn.functional.adaptive_avg_pool2d(feature_maps, self.params.pool_size)
        grids = feature_maps.flatten(2).mT.contiguous().cpu()  # [batch, cells, channels]
        return [{"features": grid.numpy()} for grid in grids]

    @torch.inference_mode()
    def _compute_feature_maps(self, images: list[Image.Image], final_norm: bool) -> Tensor:
        pixels = normalize_pixels(images, self._mean, self._std, self._device)
        with create_autocast_context(self.params.precision, self._device):
            return self.run_backbone(self._backbone, pixels, self.params.layer, final_norm).float()

    def _measure_grid_shape(self) -> tuple[int, int]:
        """Return the rows and columns. Raise DualcapError if the backbone cannot apply a param."""
        params = self.params
        blank_batch = [Image.new("RGB", self._input_size)]
        try:
            feature_maps = self._compute_feature_maps(blank_batch, final_norm=False)
        except torch.OutOfMemoryError:
            raise
        except (AssertionError, IndexError, RuntimeError) as error:
            width, height = self._input_size
            raise DualcapError(
                f"{params.model} cannot compute grids.layer {params.layer} of an image of "
                f"{width}x{height} pixels: {error}"
            ) from None
        # open_clip and timm both ignore the option for a layer that has no such norm.
        if params.final_norm and torch.equal(
            feature_maps, self._compute_feature_maps(blank_batch, final_norm=True)
        ):
            raise DualcapError(
                f"grids.final_norm: {params.model} has no final norm for layer {params.layer}. "
                "Set it to false."
            )
        rows, columns = feature_maps.shape[2:]
        if params.pool_size is None:
            return rows, columns
        if params.pool_size > min(rows, columns):
            raise DualcapError(
                f"grids.pool_size ({params.pool_size}) exceeds the {rows}x{columns} map of "
                f"{params.model}. Lower it, or set it to null."
            )
        return params.pool_size, params.pool_size
