"""Rewriting params.yaml."""

import shutil
import subprocess
from collections.abc import ItemsView, Mapping
from pathlib import Path
from typing import Any

from flatten_dict import flatten  # type: ignore[import-untyped, unused-ignore]
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from pipeline.common.files import atomic_write, hash_file

from ..common.yaml_io import read_yaml

TRAILING_COMMENT_INDEX = 2
"""In a ruamel.yaml comment record: the index of the text between a value and the next key."""


def write_params(path: Path, values: dict[str, Any]) -> None:
    """Make the file hold exactly `values`, keeping its comments and key order."""
    yaml = create_round_trip_yaml()
    document = read_yaml(path, yaml)
    assert isinstance(document, CommentedMap)
    _update_mapping(document, values)
    with atomic_write(path) as file:
        yaml.dump(document, file)


def create_round_trip_yaml() -> YAML:
    """Return a YAML reader and writer that keeps comments, wraps no line and writes `null`."""
    yaml = YAML()
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def back_up_uncommitted(path: Path) -> Path | None:
    """Copy `path` to a file named by its hash and return that, unless git's HEAD holds the same."""
    command = ["git", "show", f"HEAD:./{path.name}"]
    if subprocess.run(command, cwd=path.parent, capture_output=True).stdout == path.read_bytes():
        return None
    return shutil.copyfile(path, path.with_name(f"{path.name}.{hash_file(path)[:8]}.bak"))


def flatten_params(values: Mapping[str, Any]) -> ItemsView[str, Any]:
    """Return each param's dotted name, such as `model.width`, and value. A list is one value."""
    return flatten(values, reducer="dot").items()


def _update_mapping(mapping: CommentedMap, values: dict[str, Any]) -> None:
    # ruamel.yaml attaches the comment above the next section to this mapping's last value.
    next_section_comment = _pop_trailing_comment(mapping)
    for key in [key for key in mapping if key not in values]:
        del mapping[key]
    for key, value in values.items():
        if isinstance(value, dict):
            if not isinstance(mapping.get(key), CommentedMap):
                mapping[key] = CommentedMap()
            _update_mapping(mapping[key], value)
        elif isinstance(value, list):
            mapping[key] = CommentedSeq(value)
            mapping[key].fa.set_flow_style()
        else:
            mapping[key] = value
    if next_section_comment and mapping:
        _get_last_comment_record(mapping)[TRAILING_COMMENT_INDEX] = next_section_comment


def _pop_trailing_comment(mapping: CommentedMap) -> Any:
    """Detach and return the lines after the last value, unless a comment starts on its line."""
    if not mapping:
        return None
    record = _get_last_comment_record(mapping)
    comment = record[TRAILING_COMMENT_INDEX]
    if not (comment and comment.value.startswith("\n")):
        return None
    record[TRAILING_COMMENT_INDEX] = None
    return comment


def _get_last_comment_record(mapping: CommentedMap) -> list[Any]:
    key = list(mapping)[-1]
    value = mapping[key]
    if isinstance(value, CommentedMap) and value and not value.fa.flow_style():
        return _get_last_comment_record(value)
    return mapping.ca.items.setdefault(key, [None] * 4)
