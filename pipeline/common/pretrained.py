"""Locating the pretrained model that ships with dualcap."""

from importlib.util import find_spec
from pathlib import Path

from .errors import DualcapError

PRETRAINED = "pretrained"
"""Its name in `--model` and `finetune.model`, and its directory in the package and a workspace."""


def get_bundled_directory() -> Path:
    """Return the pretrained model's directory in the installed package."""
    package = find_spec("dualcap")
    if not (package and package.origin):
        raise DualcapError("The pretrained model is part of the dualcap package: install it.")
    return Path(package.origin).with_name(PRETRAINED)


def resolve_model_directory(directory: Path) -> Path:
    """Map `pretrained` to the bundled model, unless a model directory of that name exists."""
    if directory != Path(PRETRAINED):
        return directory
    is_model = any((directory / name).is_file() for name in ("model.json", "captioner.json"))
    return directory if is_model else get_bundled_directory()
