"""Region features from DETR: its top-scoring boxes, pooled from its backbone's last feature map.

transformers and torchvision take seconds to import, so the functions that use them import them.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from ..common.checks import CheckResult
from ..common.device import choose_device
from ..common.errors import DualcapError, format_list
from ..common.files import CORRUPT_FILE_HINT, hash_file
from ..common.precision import create_autocast_context
from ..common.schema import UNUSED
from ..features.shards import ImageFeatures, estimate_stored_bytes
from .common.availability import check_hub_file, check_local_weights
from .common.base import BATCH_SIZE_BY_DEVICE, BaseRegionExtractor
from .common.checkpoints import SAFETENSORS_FILENAME, download_from_hub, reject_lfs_pointer
from .common.params import RegionParams
from .common.pixels import normalize_pixels

CONFIG_FILENAME = "config.json"
REQUIRED_FILENAMES = (SAFETENSORS_FILENAME, CONFIG_FILENAME)
PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)
MAX_LONG_SIDE_RATIO = 1333 / 800  # DETR's own limit, which bounds the cost of a panorama
ADAPTER_FILENAME = "adapter_config.json"
INDIRECT_CONFIG_KEYS = frozenset(
    "attn_implementation experts_implementation auto_map configuration_files fusion_config "  # noqa: SIM905
    "quantization_config transformers_weights".split()
)
"""With these, transformers can load kernels from the hub, or other files than the required ones."""


class RegionExtractor(BaseRegionExtractor):
    supports_bf16 = True

    def __init__(self, params: RegionParams) -> None:
        super().__init__(params)
        self._weights_directory = resolve_weights_directory(params)
        self._device = choose_device()
        self.batch_size = BATCH_SIZE_BY_DEVICE[self._device.type]
        model = _load_model(self._weights_directory)
        self._model = model.to(self._device).to(memory_format=torch.channels_last)

    def get_metadata(self) -> dict[str, Any]:
        return {
            "weights": self.params.weights,
            "weights_sha256": hash_file(self._weights_directory / SAFETENSORS_FILENAME),
            "config_sha256": hash_file(self._weights_directory / CONFIG_FILENAME),
            "short_side": self.params.short_side,
            **super().get_metadata(),
        }

    def preprocess(self, image: Image.Image) -> Image.Image:
        unit_scale = min(1 / min(image.size), MAX_LONG_SIDE_RATIO / max(image.size))
        scale = self.params.short_side * unit_scale
        width, height = (max(1, round(side * scale)) for side in image.size)
        return image.resize((width, height), Image.Resampling.BILINEAR)

    @torch.inference_mode()
    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        from torchvision.ops import box_convert, roi_align

        output, feature_map = self._run_model(images)
        scores = output.logits.float().softmax(-1)[..., :-1].amax(-1)  # omits the "no object" class
        scores, indices = scores.topk(min(self.params.max_regions, scores.shape[1]))
        boxes = output.pred_boxes.float().take_along_dim(indices[..., None], dim=1)
        boxes = box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1)  # [batch, regions, 4]
        rows, columns = feature_map.shape[2:]
        boxes_in_cells = boxes * boxes.new_tensor([columns, rows, columns, rows])
        pooled = roi_align(feature_map.float(), list(boxes_in_cells), output_size=2, aligned=True)
        features = pooled.mean((2, 3)).unflatten(0, scores.shape)  # [batch, regions, channels]
        tensors = {"features": features.cpu(), "boxes": boxes.cpu(), "scores": scores.cpu()}
        return [
            {name: tensor[index].numpy() for name, tensor in tensors.items()}
            for index in range(len(images))
        ]

    def _run_model(self, images: list[Image.Image]) -> tuple[Any, Tensor]:
        """Return the model's output, and the backbone's [batch, channels, rows, columns]."""
        # The output omits the backbone's feature map, which is the input of this projection.
        projection = self._model.get_submodule("model.input_projection")
        feature_maps: list[Tensor] = []
        with (
            projection.register_forward_pre_hook(lambda _, inputs: feature_maps.extend(inputs)),
            create_autocast_context(self.params.precision, self._device),
        ):
            pixels = normalize_pixels(images, PIXEL_MEAN, PIXEL_STD, self._device)
            output = self._model(pixel_values=pixels)
        return output, feature_maps[0]

    @classmethod
    def run_preflight_checks(cls, params: RegionParams) -> Iterator[CheckResult]:
        if params.local_weights == UNUSED:
            yield check_hub_file("regions", "weights", params.weights, SAFETENSORS_FILENAME)
        else:
            yield check_local_weights(params, REQUIRED_FILENAMES)

    @classmethod
    def estimate_bytes_per_image(cls, params: RegionParams) -> int:
        return estimate_stored_bytes(params.max_regions)

    @classmethod
    def copy_weights(cls, path: Path, directory: Path) -> None:
        for filename in REQUIRED_FILENAMES:
            shutil.copyfile(path / filename, directory / filename)

    @classmethod
    def find_copied_weights(cls, directory: Path) -> Path:
        for filename in REQUIRED_FILENAMES:
            if not (directory / filename).is_file():
                raise DualcapError(f"{directory / filename} is missing. {CORRUPT_FILE_HINT}")
        return directory


def resolve_weights_directory(params: RegionParams) -> Path:
    """Return `local_weights`, or else download the repository `weights`."""
    if params.local_weights == UNUSED:
        download_from_hub(params.weights, CONFIG_FILENAME, "regions")
        return download_from_hub(params.weights, SAFETENSORS_FILENAME, "regions").parent
    directory = Path(params.local_weights)
    if not all((directory / filename).is_file() for filename in REQUIRED_FILENAMES):
        raise DualcapError(
            f"regions.local_weights: {directory} must be a directory with "
            f"{' and '.join(REQUIRED_FILENAMES)}."
        )
    return directory


def _check_config(directory: Path) -> None:
    """Raise DualcapError if transformers would load anything but `REQUIRED_FILENAMES`."""
    path = directory / CONFIG_FILENAME

    def check_section(section: dict[str, Any]) -> dict[str, Any]:
        for key, value in section.items():
            name = key.strip("_").removesuffix("_internal")
            is_indirect = name in INDIRECT_CONFIG_KEYS and value not in (None, "eager", "sdpa")
            is_remote_backbone = (
                key == "backbone"
                and not section.get("backbone_config")
                and any(character in str(value) for character in ":/")
            )
            if is_indirect or is_remote_backbone:
                raise DualcapError(
                    f"{path} sets {key} to {value!r}, with which transformers could load code or "
                    "files from elsewhere. Remove that key."
                )
        return section

    try:
        json.loads(path.read_bytes(), object_hook=check_section)
    except ValueError as error:
        raise DualcapError(f"{path} is not valid JSON: {error}") from None
    if (directory / ADAPTER_FILENAME).exists():
        raise DualcapError(
            f"{directory} has {ADAPTER_FILENAME}, with which transformers could load another "
            "model. Merge the adapter into the weights, and remove that file."
        )


def _load_model(directory: Path) -> nn.Module:
    for filename in REQUIRED_FILENAMES:
        reject_lfs_pointer(directory / filename)
    _check_config(directory)
    from transformers import DetrForObjectDetection

    weights_path = directory / SAFETENSORS_FILENAME
    try:
        with _silence_transformers():
            result: Any = DetrForObjectDetection.from_pretrained(
                directory, output_loading_info=True
            )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise DualcapError(f"{weights_path} is not a DETR checkpoint: {error}") from None
    model, loading_info = result
    missing_keys = sorted(loading_info["missing_keys"])
    if missing_keys:  # transformers initializes them randomly
        raise DualcapError(f"{weights_path} lacks these keys:{format_list(missing_keys, 5)}")
    return model.eval()


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Suppress the warnings and progress bars of transformers, then restore its settings."""
    from transformers.utils import logging

    previous_level = logging.get_logger().level
    # `disable_progress_bar` would also reset the progress bar settings of huggingface_hub.
    previous_hook = logging.set_tqdm_hook(
        lambda create_bar, args, kwargs: create_bar(*args, **kwargs | {"disable": True})
    )
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(previous_level)
        logging.set_tqdm_hook(previous_hook)
