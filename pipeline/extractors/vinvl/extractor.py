"""Region features from VinVL's X152-C4 detector, equal to those of the official code.

`network` and `boxes` import torchvision, which takes seconds, so the methods import them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ...common.checks import CheckResult
from ...common.device import choose_device
from ...common.precision import create_autocast_context
from ...common.schema import UNUSED
from ...features.config import FeatureConfig
from ...features.shards import ImageFeatures, estimate_stored_bytes
from ..common.availability import check_hub_file, check_local_weights
from ..common.base import BaseRegionExtractor, format_mismatches, normalize_boxes
from ..common.checkpoints import CheckpointExtractor, download_from_hub, hash_weights
from ..common.params import RegionParams, StreamParams
from ..common.pixels import convert_to_bgr
from .params import Params as VinvlParams

WEIGHTS_FILENAME = "vinvl_vg_x152c4.pth"
PIXEL_MEAN_BGR = (103.53, 116.28, 123.675)
MAX_LONG_SIDE_RATIO = 1000 / 600


class Detections(NamedTuple):
    """One image's regions, by descending score."""

    features: Tensor
    """[regions, 2048]"""
    boxes: Tensor
    """[regions, 4], xyxy in pixels of the preprocessed image."""
    scores: Tensor
    """[regions]"""
    labels: Tensor
    """[regions], counted from 1."""


class RegionExtractor(CheckpointExtractor, BaseRegionExtractor):
    """Processes one image at a time, because its 300 proposals are already a large batch."""

    supports_bf16 = True
    # `get_metadata` records the keys of `regions.vinvl` at the top level of the feature config.
    ignored_params = frozenset({"weights", "short_side", "vinvl"})

    def __init__(self, params: RegionParams) -> None:
        from .network import load_network

        super().__init__(params)
        self._vinvl_params: VinvlParams = params.vinvl
        if params.local_weights == UNUSED:
            repository = self._vinvl_params.weights
            self._weights_path = download_from_hub(repository, WEIGHTS_FILENAME, "regions")
        else:
            self._weights_path = Path(params.local_weights)
        self._device = choose_device()
        network, self._block_counts = load_network(self._weights_path)
        self._network = network.to(self._device).to(memory_format=torch.channels_last)

    def get_metadata(self) -> dict[str, Any]:
        return {
            **self._vinvl_params.model_dump(),
            "weights_sha256": hash_weights(self._weights_path),
            "blocks": self._block_counts,
            **super().get_metadata(),
        }

    def preprocess(self, image: Image.Image) -> Image.Image:
        short_side, long_side = sorted(image.size)
        new_short_side = self._vinvl_params.short_side
        max_long_side = round(new_short_side * MAX_LONG_SIDE_RATIO)
        if long_side / short_side * new_short_side > max_long_side:
            new_short_side = round(max_long_side * short_side / long_side)
        if new_short_side:
            sides = (new_short_side, int(new_short_side * long_side / short_side))
        else:  # the official formula gives size 0 for an extreme aspect ratio
            sides = (1, max_long_side)
        size = sides if image.width < image.height else sides[::-1]
        return image.resize(size, Image.Resampling.BILINEAR)

    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        return [convert_detections(self.detect_regions(image), image.size) for image in images]

    @torch.inference_mode()
    def detect_regions(self, image: Image.Image) -> Detections:
        """Return up to 100 detections in a preprocessed image."""
        from .boxes import filter_detections, generate_proposals

        network = self._network
        with create_autocast_context(self.params.precision, self._device):
            feature_map = network.body(convert_to_bgr(image, PIXEL_MEAN_BGR, self._device))
        logits, deltas = network.run_rpn(feature_map.float())
        boxes = generate_proposals(logits, deltas, image.size, self._vinvl_params.proposals)
        with create_autocast_context(self.params.precision, self._device):
            features = network.compute_region_features(feature_map, boxes)
        indices, scores, labels = filter_detections(
            boxes, network.classify(features), self._vinvl_params.filter
        )
        return Detections(features[indices], boxes[indices], scores, labels)

    @classmethod
    def restore_params(cls, config: FeatureConfig, schema: type[StreamParams]) -> dict[str, Any]:
        subsection = config.model_dump(include=set(VinvlParams.model_fields))
        return super().restore_params(config, schema) | {"vinvl": subsection}

    @classmethod
    def find_param_mismatches(
        cls, params: StreamParams, config: FeatureConfig, source: str
    ) -> Iterator[str]:
        yield from super().find_param_mismatches(params, config, source)
        expected = cls.restore_params(config, type(params))["vinvl"]
        yield from format_mismatches("regions.vinvl", expected, params.vinvl.model_dump(), source)

    @classmethod
    def run_preflight_checks(cls, params: RegionParams) -> Iterator[CheckResult]:
        if params.local_weights == UNUSED:
            yield check_hub_file("regions", "vinvl.weights", params.vinvl.weights, WEIGHTS_FILENAME)
        else:
            yield check_local_weights(params)

    @classmethod
    def estimate_bytes_per_image(cls, params: RegionParams) -> int:
        return estimate_stored_bytes(params.max_regions)


def convert_detections(detections: Detections, image_size: tuple[int, int]) -> ImageFeatures:
    """Return `detections` as NumPy arrays, with boxes in 0-1 of `image_size` (width, height)."""
    return {
        "features": detections.features.cpu().numpy(),
        "boxes": normalize_boxes(detections.boxes.cpu().numpy(), image_size),
        "scores": detections.scores.cpu().numpy(),
    }
