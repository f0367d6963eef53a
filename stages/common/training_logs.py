"""The directories of TensorBoard runs: one for each checkpoint directory."""

import re
from pathlib import Path

from .git_state import get_revision_name
from .scratch import get_scratch_directory

LOGS_DIRECTORY_NAME = "tensorboard"
"""A subdirectory of .work."""
KEY_LENGTH = 8
MAX_REVISION_NAME_LENGTH = 40


def get_run_directory(description: str, checkpoint_key: str) -> Path:
    """Return the run of `checkpoint_key`: REVISION_DESCRIPTION_KEY.

    A run that another branch or experiment resumes keeps its first name.
    """
    logs_directory = get_scratch_directory() / LOGS_DIRECTORY_NAME
    suffix = f"{description}_{checkpoint_key[:KEY_LENGTH]}"
    revision_name = re.sub(r"[^\w.-]", "-", get_revision_name())[:MAX_REVISION_NAME_LENGTH]
    new_directory = logs_directory / f"{revision_name or 'workspace'}_{suffix}"
    return min(logs_directory.glob(f"*_{suffix}"), default=new_directory)


def parse_run_key(run_directory: Path) -> str | None:
    """Return the prefix of the checkpoint key in a run's name, or None for any other name."""
    match = re.fullmatch(rf".+-seed-\d+_.+_([0-9a-f]{{{KEY_LENGTH}}})", run_directory.name)
    return match[1] if match else None
