"""Grid features from any timm model that has pretrained weights, such as DINOv2.

timm takes seconds to import, so each function imports it.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import Tensor

from ..common.checks import CheckResult
from ..common.errors import DualcapError
from ..common.schema import UNUSED
from .common.availability import check_hub_file, check_local_weights
from .common.backbone import BackboneGridExtractor
from .common.checkpoints import (
    SAFETENSORS_FILENAME,
    download_from_hub,
    hash_weights,
    read_state_dict,
)
from .common.params import GridParams


class GridExtractor(BackboneGridExtractor):
    ignored_params = frozenset({"weights"})

    def __init__(self, params: GridParams) -> None:
        _check_model_name(params.model)  # timm would also accept a config from hf-hub:OWNER/NAME
        if params.local_weights == UNUSED:
            weights_path = download_from_hub(*_get_hub_file(params.model), "grids")
        else:
            weights_path = Path(params.local_weights)
        model = _load_model(params.model, weights_path)
        config = model.pretrained_cfg
        input_size = _set_input_size(model, params.image_size)
        weights_metadata = {"model": params.model, "weights_sha256": hash_weights(weights_path)}
        super().__init__(params, model, weights_metadata, input_size, config["mean"], config["std"])

    @staticmethod
    def run_backbone(backbone: Any, pixels: Tensor, layer: int, final_norm: bool) -> Tensor:
        return backbone.forward_intermediates(
            pixels, indices=[layer], norm=final_norm, stop_early=True, intermediates_only=True
        )[0]

    @staticmethod
    def build_untrained_backbone(params: GridParams) -> tuple[Any, tuple[int, int]]:
        import timm

        model = timm.create_model(params.model)
        return model, _set_input_size(model, params.image_size)

    @classmethod
    def run_preflight_checks(cls, params: GridParams) -> Iterator[CheckResult]:
        if params.local_weights == UNUSED:
            yield check_hub_file("grids", "model", *_get_hub_file(params.model))
        else:
            _check_model_name(params.model)
            yield check_local_weights(params)


def _check_model_name(model_name: str) -> None:
    """Raise DualcapError unless `model_name` is an architecture of timm, or ARCHITECTURE.TAG."""
    import timm

    model_names = [*timm.list_pretrained(), *timm.list_models()]
    if model_name not in model_names:
        suggestions = ", ".join(get_close_matches(model_name, model_names, cutoff=0))
        raise DualcapError(
            f"grids.model: timm has no model {model_name!r}. The nearest are: {suggestions}"
        )


def _get_hub_file(model_name: str) -> tuple[str, str]:
    """Return the Hugging Face repository and the file name of a model's pretrained weights."""
    import timm

    _check_model_name(model_name)
    config = timm.get_pretrained_cfg(model_name)
    if not (config and config.hf_hub_id):
        raise DualcapError(
            f"grids.model: timm has no weights for {model_name} on the Hugging Face hub. Choose "
            "another model, or set grids.local_weights."
        )
    return config.hf_hub_id, config.hf_hub_filename or SAFETENSORS_FILENAME


def _set_input_size(model: Any, image_size: int | None) -> tuple[int, int]:
    """Adapt `model` to `image_size`, if it is set, and return the input's (width, height)."""
    if image_size is None:
        _, height, width = model.pretrained_cfg["input_size"]
        return width, height
    if hasattr(model, "set_input_size"):  # resamples the position embeddings
        model.set_input_size(img_size=(image_size, image_size))
    return image_size, image_size


def _load_model(model_name: str, weights_path: Path) -> Any:
    import timm

    overlay = {"state_dict": read_state_dict(weights_path), "custom_load": False}
    try:
        # With num_classes=0, timm would load non-strictly and leave missing tensors random.
        model: Any = timm.create_model(model_name, pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, KeyError) as error:
        raise DualcapError(
            f"{weights_path} is not a checkpoint of {model_name}: {str(error)[:300]}"
        ) from None
    del model.pretrained_cfg["state_dict"]  # a second copy of the weights
    if not hasattr(model, "forward_intermediates"):
        raise DualcapError(
            f"grids.model: timm's {model_name} has no forward_intermediates, so its feature maps "
            "cannot be read. Choose another model."
        )
    return model
