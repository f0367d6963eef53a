"""Reading the stages of dvc.yaml."""

import re
from pathlib import Path
from typing import Any

import dpath

from .yaml_io import read_yaml

VARIABLE_PATTERN = re.compile(r"\$\{(.+?)\}")


def read_stages() -> dict[str, dict[str, Any]]:
    """Return each stage's definition by name; for a `foreach` stage, its `do`."""
    stages = read_yaml(Path("dvc.yaml"))["stages"]
    return {name: entry.get("do", entry) for name, entry in stages.items()}


def list_outs(stage: dict[str, Any]) -> list[str]:
    """Return the path templates of a stage's outs, metrics and plots."""
    entries = [entry for kind in ("outs", "metrics", "plots") for entry in stage.get(kind, [])]
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def list_path_params(stages: dict[str, dict[str, Any]]) -> list[str]:
    """Return the dotted names of the params that are deps, such as `regions.file`."""
    matches = (
        VARIABLE_PATTERN.fullmatch(dep) for stage in stages.values() for dep in stage["deps"]
    )
    return sorted({match[1] for match in matches if match})


def resolve_path(template: str, variables: dict[str, Any]) -> Path:
    """Substitute each `${section.key}` of `template`."""
    return Path(
        VARIABLE_PATTERN.sub(
            lambda match: str(dpath.get(variables, match[1], separator=".")), template
        )
    )
