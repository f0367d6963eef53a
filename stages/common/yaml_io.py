"""Reading params.yaml and dvc.yaml."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipeline.common.errors import DualcapError


def read_yaml(path: Path, yaml: YAML | None = None) -> dict[str, Any]:
    """Read YAML 1.2, as DVC does: YAML 1.1 parses the `1e-05` that DVC writes as a string."""
    if not path.is_file():
        raise DualcapError(
            f"There is no {path} here. Change to a workspace's root directory, or create one "
            "with `dualcap init`."
        )
    try:
        document = (yaml or YAML(typ="safe", pure=True)).load(path)
    except (YAMLError, RecursionError) as error:
        raise DualcapError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise DualcapError(f"{path} must hold a mapping of keys to values.")
    return document
