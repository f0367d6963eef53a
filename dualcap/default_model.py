"""The model to use when the caller names none.

This reads only a workspace's documented files, since its code can be of another version.
"""

import hashlib
import sys
from pathlib import Path

import pandas as pd

from .code_root import PACKAGE_DIRECTORY, find_workspace
from .errors import DualcapError

LOCKFILE = Path("dvc.lock")
CAPTIONERS = Path("data/captioners")
VALIDATION_SCORES = Path("data/scores/val.parquet")


def find_default_model() -> Path:
    """Return the current workspace's best model on validation, or else the pretrained model."""
    workspace = find_workspace()
    # Either shows that stages have run: a clone has only the lockfile, and users can delete that.
    if workspace and any((workspace / path).exists() for path in (LOCKFILE, CAPTIONERS)):
        model = CAPTIONERS / _find_best_system(workspace)
        print(f"Using {model}, the best on validation.", file=sys.stderr)
        return workspace / model
    print("Using the pretrained model.", file=sys.stderr)
    return PACKAGE_DIRECTORY / "pretrained"


def _find_best_system(workspace: Path) -> str:
    """Return the name of the first system with the highest validation CIDEr."""
    scores_path = workspace / VALIDATION_SCORES
    if not scores_path.exists():
        raise DualcapError(
            f"There is no scored model in {workspace}. Run `dvc repro` or `dvc pull`, or name a "
            "model: a directory, or `pretrained`."
        )
    md5 = hashlib.md5(scores_path.read_bytes(), usedforsecurity=False).hexdigest()
    lockfile = workspace / LOCKFILE
    if not lockfile.exists() or md5.encode() not in lockfile.read_bytes():
        raise DualcapError(
            f"{scores_path} is not the one that dvc.lock names, so the models may be another "
            "branch's. Run `dvc checkout` if you switched branches, and otherwise `dvc repro`."
        )
    scores = pd.read_parquet(scores_path)
    return str(scores.groupby("system", sort=False)["CIDEr"].mean().idxmax())
