"""Loading a detectron2 config, and locating its weights. Each function imports detectron2."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

from ...common.cache import get_cache_directory
from ...common.downloads import RemoteFile
from ...common.errors import DualcapError
from ...common.files import hash_values
from ...common.schema import UNUSED
from .params import Params

MODEL_ZOO_URL = "https://dl.fbaipublicfiles.com/detectron2/"
X101_WEIGHTS_URL = "https://dl.fbaipublicfiles.com/grid-feats-vqa/X-101/X-101.pth"
# grid-feats-vqa's X-101 with the standard ROI heads: its custom heads fail on detectron2 0.6.
X101_OPTIONS = {
    "MODEL.PIXEL_STD": [57.375, 57.12, 58.395],
    "MODEL.RESNETS.DEPTH": 101,
    "MODEL.RESNETS.NUM_GROUPS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
    "MODEL.RESNETS.OUT_FEATURES": ["res5"],
    "MODEL.RESNETS.RES5_DILATION": 2,
    "MODEL.RPN.IN_FEATURES": ["res5"],
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["res5"],
    "MODEL.ROI_HEADS.NUM_CLASSES": 1600,
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 2,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 1,
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
    "INPUT.MIN_SIZE_TEST": 600,
    "INPUT.MAX_SIZE_TEST": 1000,
}
SUPPORTED_ROI_HEADS = ("Res5ROIHeads", "StandardROIHeads")
MAX_BASE_CONFIG_DEPTH = 20


class Download(NamedTuple):
    remote: RemoteFile
    path: Path


class HubFile(NamedTuple):
    repository: str
    filename: str


def load_config(params: Params, stream: str) -> Any:
    """Return the CfgNode of `params`. Raise DualcapError unless it is a supported Faster R-CNN."""
    with warnings.catch_warnings(action="ignore"):  # detectron2 imports deprecated modules
        from detectron2 import model_zoo
        from detectron2.config import get_cfg

    config = get_cfg()
    try:
        if params.config_folder != UNUSED:
            file = Path(params.config_folder, params.config or "")
            _check_config_in_directory(file, Path(params.config_folder), depth=0)
            config.merge_from_file(str(file), allow_unsafe=False)
        elif params.config == "X-101":
            config.merge_from_list([part for pair in X101_OPTIONS.items() for part in pair])
        elif params.config:
            config.merge_from_file(model_zoo.get_config_file(params.config))
        config.merge_from_list([part for option in params.options for part in option.split("=", 1)])
    except Exception as error:  # yacs and its YAML parser raise many exception types
        raise DualcapError(f"{stream}.detectron2: {params.config}: {error}") from None
    model = config.MODEL
    is_supported = (
        model.META_ARCHITECTURE == "GeneralizedRCNN"
        and model.PROPOSAL_GENERATOR.NAME == "RPN"
        and model.ROI_HEADS.NAME in SUPPORTED_ROI_HEADS
        and not model.LOAD_PROPOSALS
    )
    if not is_supported:
        raise DualcapError(
            f"{stream}.detectron2.config: {params.config} is not a Faster R-CNN with an RPN and "
            f"{' or '.join(SUPPORTED_ROI_HEADS)}"
        )
    if stream == "grids":
        model.RESNETS.RES5_DILATION = 1
    return config


def diff_from_default_config(config: Any) -> list[str]:
    """Return the KEY=VALUE options that turn detectron2's defaults into `config`'s network."""
    defaults = dict(_flatten_config(load_config(Params(config=None), "")))
    return [
        f"{key}={value!r}"
        for key, value in sorted(_flatten_config(config))
        if key.startswith(("MODEL.", "INPUT.")) and key not in ("MODEL.WEIGHTS", "MODEL.DEVICE")
        if value != defaults[key]
    ]


def resolve_weights_url(params: Params, stream: str) -> str:
    """Return the URL or hub path of the detector's weights.

    This is never the config's MODEL.WEIGHTS, which is the ImageNet backbone used to initialize it.
    """
    from detectron2 import model_zoo

    if params.weights:
        return params.weights.replace("detectron2://", MODEL_ZOO_URL)
    if params.config_folder == UNUSED and params.config:
        if params.config == "X-101":
            return X101_WEIGHTS_URL
        with suppress(RuntimeError):  # the model zoo has no weights for this config
            return model_zoo.get_checkpoint_url(params.config)
    raise DualcapError(
        f"{stream}.detectron2.weights: no weights exist for {params.config}. Set it to a URL, "
        f"or set {stream}.local_weights"
    )


def parse_weights_url(url: str) -> Download | HubFile:
    """Parse an HTTP URL, or OWNER/REPO/FILE on the Hugging Face hub."""
    if not url.startswith(("http://", "https://")):
        *repository, filename = url.split("/", 2)
        return HubFile("/".join(repository), filename)
    filename = f"{hash_values(url)[:8]}-{Path(urlparse(url).path).name}"
    return Download(RemoteFile([url]), get_cache_directory() / "weights" / filename)


def _check_config_in_directory(file: Path, directory: Path, depth: int) -> None:
    """Raise ValueError unless `file` and its `_BASE_` files are in `directory`, the DVC dep."""
    from ruamel.yaml import YAML

    is_inside = file.is_file() and file.resolve().is_relative_to(directory.resolve())
    if not is_inside or depth > MAX_BASE_CONFIG_DEPTH:
        raise ValueError(f"{file} must be a file inside config_folder, as must each _BASE_")
    bases = YAML().load(file).get("_BASE_", [])
    for base in [bases] if isinstance(bases, str) else bases:
        _check_config_in_directory(file.parent / base, directory, depth + 1)


def _flatten_config(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
