"""Reading dvc.lock, which DVC does not write atomically."""

from pathlib import Path
from typing import Any

from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipeline.common.errors import DualcapError

LOCKFILE = Path("dvc.lock")


def parse_lockfile(content: bytes, revision: str) -> dict[str, Any]:
    """Return the locked stages by name. `revision` names the file's origin in the error."""
    try:
        lock = Lockfile.validate(YAML(typ="safe").load(content))
    except (YAMLError, DvcException):
        raise DualcapError(
            f"The dvc.lock of {revision} is truncated or holds a merge conflict. Run "
            "`git checkout HEAD -- dvc.lock`, or `rm dvc.lock` if it was never committed, and then "
            "`dvc repro`: finished stages are restored from the run cache."
        ) from None
    return lock.get("stages") or {}


def read_locked_stages() -> dict[str, Any]:
    """Return the workspace's locked stages by name, or none before the first run."""
    return parse_lockfile(LOCKFILE.read_bytes(), "this workspace") if LOCKFILE.exists() else {}
