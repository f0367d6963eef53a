"""Grid features from the vision tower of an open_clip model: CLIP, SigLIP and others.

open_clip takes seconds to import, and training runs without it, so each function imports it.
"""

import logging
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ..common.checks import CheckResult
from ..common.errors import DualcapError
from ..common.schema import UNUSED
from .common.availability import check_hub_file, check_local_weights
from .common.backbone import BackboneGridExtractor
from .common.checkpoints import StateDict, hash_weights, read_state_dict, reject_lfs_pointer
from .common.hub_revisions import HUB_REVISIONS
from .common.params import GridParams

TOWER_PREFIX = "visual."
DEFAULT_WEIGHTS_FILENAMES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


class GridExtractor(BackboneGridExtractor):
    def __init__(self, params: GridParams) -> None:
        import open_clip
        from open_clip.transform import PreprocessCfg

        # A checkpoint records neither its activation nor its mean and std: the pretrained tag does.
        pretrained_config = open_clip.get_pretrained_cfg(params.model, params.weights)
        weights_path = _resolve_weights_path(params, pretrained_config)
        tower = _load_tower(params.model, weights_path, pretrained_config.get("quick_gelu", False))
        weights_metadata = {
            "model": params.model,
            "weights": params.weights,
            "weights_sha256": hash_weights(weights_path),
        }
        config = vars(PreprocessCfg()) | pretrained_config
        input_size = _get_input_size(tower)
        super().__init__(params, tower, weights_metadata, input_size, config["mean"], config["std"])

    @staticmethod
    def run_backbone(backbone: Any, pixels: Tensor, layer: int, final_norm: bool) -> Tensor:
        outputs = backbone.forward_intermediates(
            pixels,
            indices=[layer],
            stop_early=True,
            normalize_intermediates=final_norm,
            intermediates_only=True,
        )
        return outputs["image_intermediates"][0]

    @staticmethod
    def build_untrained_backbone(params: GridParams) -> tuple[Any, tuple[int, int]]:
        tower = _build_tower(params.model)
        return tower, _get_input_size(tower)

    @classmethod
    def check_params(cls, params: GridParams) -> None:
        if params.image_size:
            raise ValueError(f"image_size ({params.image_size}) is only for `timm`: set it to null")
        package = find_spec("open_clip")
        if package is None or package.origin is None:
            return
        config_files = Path(package.origin).parent.glob("model_configs/*.json")
        model_names = [path.stem for path in config_files]
        if params.model not in model_names:
            suggestions = ", ".join(get_close_matches(params.model, model_names, cutoff=0))
            raise ValueError(
                f"open_clip has no model {params.model!r} (grids.model). The nearest are: "
                f"{suggestions}"
            )

    @classmethod
    def run_preflight_checks(cls, params: GridParams) -> Iterator[CheckResult]:
        import open_clip

        if "vision_cfg" not in open_clip.get_model_config(params.model):
            raise DualcapError(f"grids.model: {params.model} has no vision tower")
        has_local_weights = params.local_weights != UNUSED
        tags = open_clip.list_pretrained_tags_by_model(params.model)
        if params.weights not in tags and (tags or not has_local_weights):
            raise DualcapError(
                f"grids.weights: {params.model} has no weights {params.weights!r}. It has "
                f"{', '.join(tags) or 'none'}; to load a file, set grids.local_weights"
            )
        if has_local_weights:
            yield check_local_weights(params)
            return
        hub_path = open_clip.get_pretrained_cfg(params.model, params.weights).get("hf_hub")
        if hub_path:
            repository, _, filename = hub_path.rpartition("/")
            filenames = [filename] if filename else DEFAULT_WEIGHTS_FILENAMES
            yield check_hub_file("grids", "weights", repository, *filenames)
        else:
            message = f"open_clip will download {params.model}'s weights {params.weights}"
            yield CheckResult("grids", "ok", message)


def _build_tower(model_name: str, quick_gelu: bool = False) -> nn.Module:
    """Build only the vision tower: SigLIP 2's text tower is three times its size."""
    from open_clip import get_model_config
    from open_clip.model import _build_vision_tower

    config = get_model_config(model_name)
    vision_config = config["vision_cfg"] | {"timm_model_pretrained": False}
    quick_gelu = quick_gelu or config.get("quick_gelu", False)
    return _build_vision_tower(config["embed_dim"], vision_config, quick_gelu)


def _get_input_size(tower: Any) -> tuple[int, int]:
    """Return (width, height) in pixels."""
    size = tower.image_size
    return (size, size) if isinstance(size, int) else (size[1], size[0])


def _load_tower(model_name: str, weights_path: Path, quick_gelu: bool) -> nn.Module:
    from open_clip import create_model

    tower = _build_tower(model_name, quick_gelu)
    expected = tower.state_dict()
    try:
        state = _read_tower_state(weights_path)
        if all(key in state and state[key].shape == value.shape for key, value in expected.items()):
            tower.load_state_dict({key: state[key] for key in expected})
            return tower
        # open_clip converts other layouts and input sizes, but only when it loads a whole model.
        with _preserve_root_logger():
            return create_model(model_name, str(weights_path), force_quick_gelu=quick_gelu).visual
    except (RuntimeError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        raise DualcapError(
            f"{weights_path} is not a checkpoint of {model_name} in the format of "
            f"open_clip_model.safetensors on the hub: {str(error)[:300]}"
        ) from None


@contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Keep `logging.info` from installing a handler on an unconfigured root logger."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _read_tower_state(weights_path: Path) -> StateDict:
    """Return the vision tower's tensors, or none if only open_clip can convert the file."""
    reject_lfs_pointer(weights_path)
    if weights_path.suffix == ".npz":  # big_vision's layout
        return {}
    if weights_path.suffix == ".safetensors":  # the text tower is never read
        with safe_open(weights_path, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(TOWER_PREFIX)]  # noqa: SIM118
            state = {key: file.get_tensor(key) for key in keys}
    else:
        state = read_state_dict(weights_path)
    return {
        key.removeprefix(TOWER_PREFIX): tensor
        for key, tensor in state.items()
        if key.startswith(TOWER_PREFIX)
    }


def _resolve_weights_path(params: GridParams, pretrained_config: dict[str, Any]) -> Path:
    """Return `local_weights`, or else download the weights of the pretrained tag."""
    from open_clip.pretrained import download_pretrained, download_pretrained_from_hf

    if params.local_weights != UNUSED:
        return Path(params.local_weights)
    repository, _, filename = pretrained_config.get("hf_hub", "").rpartition("/")
    revision = HUB_REVISIONS.get(repository)
    try:
        if revision:
            return Path(download_pretrained_from_hf(repository, filename or None, revision))
        return Path(download_pretrained(pretrained_config))
    except OSError as error:
        raise DualcapError(
            f"Could not download grids.weights: {error}\nTry again, or set grids.local_weights."
        ) from None
