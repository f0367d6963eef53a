"""Checks that DVC can write the stages' outs, and that replacing them deletes no input."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import dpath

from pipeline.common.errors import DualcapError, format_list

from .dvc_yaml import VARIABLE_PATTERN, list_outs, list_path_params, read_stages

PATH_VARIABLES = ("DUALCAP_COCO", "DUALCAP_CACHE", "DUALCAP_CORENLP", "HF_HOME")


def check_layout(values: dict[str, Any]) -> None:
    """Raise DualcapError for an unsafe layout. `values` is the content of params.yaml."""
    stages = read_stages()
    _check_required_params(values, stages)
    stage_by_out = {
        VARIABLE_PATTERN.sub("*", out): name
        for name, stage in stages.items()
        for out in list_outs(stage)
    }
    inputs = {
        name: str(dpath.get(values, name, separator=".")) for name in list_path_params(stages)
    }
    inputs |= {name: os.environ[name] for name in PATH_VARIABLES if os.environ.get(name)}
    errors = [*_find_external_links(stage_by_out), *_find_inputs_in_outs(inputs, stage_by_out)]
    if errors:
        raise DualcapError(f"The workspace's paths cannot be used:{format_list(errors)}")


def _check_required_params(values: dict[str, Any], stages: dict[str, dict[str, Any]]) -> None:
    """Raise DualcapError if `values` omits a key that dvc.yaml names: DVC knows no defaults."""
    names = {name for stage in stages.values() for name in stage.get("params", [])}
    names.update(list_path_params(stages))
    missing = [name for name in sorted(names) if not dpath.values(values, name, separator=".")]
    if missing:
        raise DualcapError(
            "dvc.yaml names these params, so params.yaml cannot omit them. Add them, with their "
            f"defaults from dualcap's docs/params.md:{format_list(missing)}"
        )


def _find_external_links(stage_by_out: dict[str, str]) -> Iterator[str]:
    for directory in sorted({parent for out in stage_by_out for parent in Path(out).parents}):
        if directory.is_symlink() and not directory.resolve().is_relative_to(Path.cwd()):
            yield (
                f"{directory} is a symbolic link to {directory.resolve()}, and DVC cannot track "
                "outs outside the workspace. Remove the link. To use another disk, move the whole "
                "workspace there: .work and .dvc/cache hold the same files as hard links"
            )


def _find_inputs_in_outs(inputs: dict[str, str], stage_by_out: dict[str, str]) -> Iterator[str]:
    for name, value in inputs.items():
        path = Path(value).expanduser().absolute()
        # DVC would delete the file itself, or a link that is a component of its path.
        locations = [*path.resolve().parents, path.resolve()]
        locations += [part.parent.resolve() / part.name for part in (path, *path.parents)]
        workspace_locations = [
            location.relative_to(Path.cwd()).as_posix()
            for location in locations
            if location.is_relative_to(Path.cwd())
        ]
        for out, stage in stage_by_out.items():
            if any(fnmatchcase(location, out) for location in workspace_locations):
                yield (
                    f"{name}: {value} lies in {out}, which DVC deletes before it runs {stage}. "
                    f"Move or copy it out of {out}, and set {name} to the new path"
                )
