"""Regions and grids from a detectron2 Faster R-CNN, as the DLCT paper computes them.

detectron2 is optional, so the methods that use it import it.
"""

from abc import abstractmethod
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...common.checks import CheckResult
from ...common.device import choose_device
from ...common.downloads import check_urls, download_file
from ...common.errors import DualcapError
from ...common.schema import UNUSED
from ...features.config import FeatureConfig
from ...features.shards import ImageFeatures, estimate_stored_bytes
from ..common.availability import check_hub_file, check_local_weights
from ..common.base import BaseGridExtractor, BaseRegionExtractor, normalize_boxes
from ..common.checkpoints import (
    CheckpointExtractor,
    check_state_dict_keys,
    download_from_hub,
    hash_weights,
    read_state_dict,
)
from ..common.params import GridParams, RegionParams, StreamParams
from .config import (
    HubFile,
    diff_from_default_config,
    load_config,
    parse_weights_url,
    resolve_weights_url,
)

INSTALL_HINT = (
    "detectron2 is not installed. It has no official wheel, so install conda-forge's package: "
    "`conda create -n dualcap -c conda-forge python=3.12 detectron2 torchvision`, and then "
    "`pip install` dualcap in that environment"
)
GRID_SIDE = 7
SCORE_THRESHOLD = 0.2
MIN_REGIONS = 10
SEARCH_THRESHOLDS = [SCORE_THRESHOLD / 2**step for step in range(12)] + [0.0]
"""NMS over 1,600 classes of 1,000 boxes is slow, so the threshold drops only as far as needed."""
UNUSED_KEY_PARTS = (
    "pixel_mean",
    "pixel_std",
    "cell_anchors",
    "attribute_predictor",
    "num_batches_tracked",
)
"""A state dict key that contains one of these is not loaded from the checkpoint."""
UNSUPPORTED_GRID_PARAMS = {"layer", "final_norm", "pool_size", "image_size"}


class Detectron2Extractor(CheckpointExtractor):
    """Loads the detector. The feature config records its subsection as `network` and `address`."""

    def __init__(self, params: StreamParams) -> None:
        if not find_spec("detectron2"):
            raise DualcapError(f"{params.stream}.extractor: {INSTALL_HINT}")
        super().__init__(params)
        self._config = load_config(params.detectron2, params.stream)
        self._config.MODEL.DEVICE = str(choose_device())
        self._weights_path = _resolve_weights_path(params)
        self._model = _load_model(self._config, self._weights_path, params.stream)

    def get_metadata(self) -> dict[str, Any]:
        url = None
        if self.params.local_weights == UNUSED:
            url = resolve_weights_url(self.params.detectron2, self.params.stream)
        return {
            "address": url,
            "weights_sha256": hash_weights(self._weights_path),
            "network": diff_from_default_config(self._config),
            **super().get_metadata(),
        }

    def preprocess(self, image: Image.Image) -> Image.Image:
        from detectron2.data.transforms import ResizeShortestEdge

        input_config = self._config.INPUT
        if not input_config.MIN_SIZE_TEST:  # 0 disables resizing
            return image
        height, width = ResizeShortestEdge.get_output_shape(
            image.height, image.width, input_config.MIN_SIZE_TEST, input_config.MAX_SIZE_TEST
        )
        return image.resize((max(1, width), max(1, height)), Image.Resampling.BILINEAR)

    @torch.inference_mode()
    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        return [self._extract_image(self._create_image_list(image)) for image in images]

    def _create_image_list(self, image: Image.Image) -> Any:
        """Return a normalized and padded detectron2 ImageList of one image."""
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).float()
        if self._config.INPUT.FORMAT == "BGR":
            pixels = pixels.flip(0)
        return self._model.preprocess_image([{"image": pixels}])

    @abstractmethod
    def _extract_image(self, image_list: Any) -> ImageFeatures:
        """Return the arrays of the one image in `image_list`."""

    @classmethod
    def restore_params(cls, config: FeatureConfig, schema: type[StreamParams]) -> dict[str, Any]:
        fields = config.to_dict()
        subsection = {"config": None, "options": fields["network"], "weights": fields["address"]}
        return super().restore_params(config, schema) | {"detectron2": subsection}

    @classmethod
    def find_param_mismatches(
        cls, params: StreamParams, config: FeatureConfig, source: str
    ) -> Iterator[str]:
        """Compare networks, not the subsection's keys: different keys can build the same one."""
        yield from super().find_param_mismatches(params, config, source)
        if params.extractor != config.extractor or not find_spec("detectron2"):
            return
        actual = set(diff_from_default_config(load_config(params.detectron2, params.stream)))
        expected = set(config.to_dict()["network"])
        for option in sorted(actual ^ expected):
            verb = "has" if option in expected else "does not have"
            yield f"{params.stream}.detectron2: the network of {source} {verb} {option}"

    @classmethod
    def run_preflight_checks(cls, params: StreamParams) -> Iterator[CheckResult]:
        stream = params.stream
        if not find_spec("detectron2"):
            yield CheckResult("detectron2", "fail", f"{stream}.extractor: {INSTALL_HINT}")
            return
        load_config(params.detectron2, stream)
        message = f"{stream}.detectron2.config ({params.detectron2.config}) is valid"
        yield CheckResult("detectron2", "ok", message)
        yield _check_weights(params)


class GridExtractor(Detectron2Extractor, BaseGridExtractor):
    """The ResNet's last feature map, without dilation, average-pooled to 7x7."""

    ignored_params = frozenset({"model", "weights", "resize", "detectron2"})

    @classmethod
    def check_params(cls, params: GridParams) -> None:
        overrides = params.model_dump(include=UNSUPPORTED_GRID_PARAMS, exclude_defaults=True)
        if overrides:
            raise ValueError(f"only `clip` and `timm` apply {', '.join(overrides)}")

    @classmethod
    def estimate_bytes_per_image(cls, params: GridParams) -> int:
        return estimate_stored_bytes(GRID_SIDE**2)

    def get_grid_shape(self) -> tuple[int, int]:
        return GRID_SIDE, GRID_SIDE

    def _extract_image(self, image_list: Any) -> ImageFeatures:
        resnet = getattr(self._model.backbone, "bottom_up", self._model.backbone)
        height, width = image_list.image_sizes[0]  # without the padding that an FPN needs
        *_, feature_map = resnet(image_list.tensor[..., :height, :width]).values()
        pooled = torch.nn.functional.adaptive_avg_pool2d(feature_map[0], GRID_SIDE)
        return {"features": pooled.flatten(1).T.cpu().numpy()}


class RegionExtractor(Detectron2Extractor, BaseRegionExtractor):
    """The top detections, each with its proposal's pooled feature (after res5 in a C4 model)."""

    ignored_params = frozenset({"weights", "short_side", "detectron2"})

    @classmethod
    def estimate_bytes_per_image(cls, params: RegionParams) -> int:
        return estimate_stored_bytes(params.max_regions)

    def _extract_image(self, image_list: Any) -> ImageFeatures:
        roi_heads = self._model.roi_heads
        feature_maps = self._model.backbone(image_list.tensor)
        proposals, _ = self._model.proposal_generator(image_list, feature_maps)
        boxes = [proposals[0].proposal_boxes]
        if hasattr(roi_heads, "res5"):
            pooled = roi_heads.pooler([feature_maps[name] for name in roi_heads.in_features], boxes)
            features = roi_heads.res5(pooled).mean((2, 3))
            predictor_input = features
        else:
            pooler_inputs = [feature_maps[name] for name in roi_heads.box_in_features]
            pooled = roi_heads.box_pooler(pooler_inputs, boxes)
            predictor_input = roi_heads.box_head(pooled)
            features = pooled.mean((2, 3))
        predictions = roi_heads.box_predictor(predictor_input)
        instances, proposal_indices = self._select_detections(predictions, proposals)
        height, width = instances.image_size
        return {
            "features": features[proposal_indices].cpu().numpy(),
            "boxes": normalize_boxes(instances.pred_boxes.tensor.cpu().numpy(), (width, height)),
            "scores": instances.scores.cpu().numpy(),
        }

    def _select_detections(
        self, predictions: tuple[Tensor, Tensor], proposals: Any
    ) -> tuple[Any, Tensor]:
        """Return the Instances above SCORE_THRESHOLD, or the top MIN_REGIONS, and their proposals.

        The second value has the index in `proposals` of each instance.
        """
        if not all(tensor.isfinite().all() for tensor in predictions):
            raise DualcapError(
                "The detector's predictions contain NaN or infinity. Check that its weights match "
                "regions.detectron2.config."
            )
        max_regions = self.params.max_regions
        predictor = self._model.roi_heads.box_predictor
        predictor.test_topk_per_image = -1
        for threshold in SEARCH_THRESHOLDS:
            predictor.test_score_thresh = threshold
            [instances], [proposal_indices] = predictor.inference(predictions, proposals)
            (indices,) = torch.where(instances.pred_boxes.nonempty())
            if len(indices) >= min(MIN_REGIONS, max_regions):
                break
        confident_count = int((instances.scores[indices] > SCORE_THRESHOLD).sum())
        indices = indices[: min(max(confident_count, MIN_REGIONS), max_regions)]
        return instances[indices], proposal_indices[indices]


def _load_model(config: Any, weights_path: Path, stream: str) -> Any:
    from detectron2.modeling import build_model

    model = build_model(config).eval()
    shapes = {
        key: tensor.shape
        for key, tensor in model.state_dict().items()
        if not any(part in key for part in UNUSED_KEY_PARTS)
    }
    state = read_state_dict(weights_path)
    check_state_dict_keys(state, shapes, weights_path, f"{stream}.detectron2.config")
    model.load_state_dict({key: state[key] for key in shapes}, strict=False)
    return model


def _resolve_weights_path(params: StreamParams) -> Path:
    """Return `local_weights`, or else download the weights."""
    if params.local_weights != UNUSED:
        return Path(params.local_weights)
    location = parse_weights_url(resolve_weights_url(params.detectron2, params.stream))
    if isinstance(location, HubFile):
        return download_from_hub(*location, params.stream)
    return download_file(*location)


def _check_weights(params: StreamParams) -> CheckResult:
    if params.local_weights != UNUSED:
        return check_local_weights(params)
    stream = params.stream
    url = resolve_weights_url(params.detectron2, stream)
    location = parse_weights_url(url)
    if isinstance(location, HubFile):
        return check_hub_file(stream, "detectron2.weights", *location)
    if location.path.exists():
        return CheckResult(stream, "ok", f"{url} is cached")
    error = check_urls(location.remote)
    if error:
        hint = f"Get the weights elsewhere and set {stream}.local_weights"
        return CheckResult(stream, "fail", f"{stream}.detectron2.weights: {error}. {hint}")
    return CheckResult(stream, "ok", f"{url} is reachable")
