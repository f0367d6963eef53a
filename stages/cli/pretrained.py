"""Copying the pretrained model into a workspace."""

import shutil
from pathlib import Path
from typing import Any

from pipeline.common.pretrained import PRETRAINED, get_bundled_directory


def copy_pretrained_model(workspace: Path, params: dict[str, Any]) -> None:
    """Copy the model if `finetune.model` names it: it is a dep, which no upgrade may replace."""
    target = workspace / PRETRAINED
    if params["finetune"]["model"] == PRETRAINED and not target.exists():
        target.mkdir()
        for file in get_bundled_directory().iterdir():
            shutil.copyfile(file, target / file.name)
