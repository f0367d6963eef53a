"""Presets: YAML files that hold the params that differ from the defaults."""

from contextlib import suppress
from typing import Any

import dpath

from pipeline.common.errors import DualcapError
from pipeline.common.schema import UNUSED
from pipeline.config import PipelineParams, get_section_schema, iterate_fields, merge_params
from pipeline.datasets.params import DownloadParams

from ..check import check_params
from ..common import paths
from ..common.yaml_io import read_yaml
from .params_file import back_up_uncommitted, write_params
from .pretrained import copy_pretrained_model
from .roots import CODE_ROOT, find_workspace_root

PRESET_DIRECTORY = CODE_ROOT / "presets"
DATASET_PRESETS = ("demo", "coco-small")
"""The presets that select a dataset. The others keep the user's data."""


def read_preset_descriptions() -> dict[str, str]:
    """Return the comment on each preset's first line, by name."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for path in sorted(PRESET_DIRECTORY.glob("*.yaml"), key=lambda path: path.stem)
    }


def read_preset(name: str) -> dict[str, Any]:
    """Return the params that the preset `name` changes."""
    names = read_preset_descriptions()
    if name not in names:
        raise DualcapError(f"There is no preset {name!r}. There are: {', '.join(names)}.")
    return read_yaml(PRESET_DIRECTORY / f"{name}.yaml")


def resolve_params(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merge `layers` in order, check the result, and return it with every default filled in."""
    return check_params(merge_params(*layers)).model_dump(mode="json")


def apply_preset(name: str) -> None:
    """Rewrite params.yaml to the preset `name`."""
    preset = read_preset(name)
    path = find_workspace_root() / paths.PARAMS
    current = read_yaml(path)
    has_code = (path.parent / "stages/cli/main.py").is_file()
    if not (has_code or current.keys() >= PipelineParams.model_fields.keys()):
        raise DualcapError(
            f"{path.absolute()} belongs to another project: it lacks dualcap's sections. Change to "
            "a dualcap workspace, or create one with `dualcap init`."
        )
    data_params = _select_data_params(current)
    keeps_data = name not in DATASET_PRESETS
    values = resolve_params(
        _select_required_params(current), preset, data_params if keeps_data else {}
    )
    backup = back_up_uncommitted(path) if values != current else None
    if backup:
        print(f"{paths.PARAMS} had uncommitted edits. It is saved as {backup}.")
    copy_pretrained_model(path.parent, values)
    write_params(path, values)
    if data_params:
        data_paths = [data_params["download"].get(key, UNUSED) for key in ("images", "captions")]
        data_paths += [data_params.get(stream, {}).get("file", UNUSED) for stream in paths.FEATURES]
        used_paths = dict.fromkeys(data_path for data_path in data_paths if data_path != UNUSED)
        print(f"{'Still' if keeps_data else 'No longer'} using {', '.join(used_paths)}.")
    print(f"{paths.PARAMS} now holds the {name} preset. Run `dvc repro`.")


def build_import_params(download: dict[str, Any], files: dict[str, str]) -> dict[str, Any]:
    """Return the params that import `files` (by stream) for the dataset in `download`, or COCO."""
    params: dict[str, Any] = {
        stream: {"extractor": "import", "file": file, "precision": "fp32"}
        for stream, file in files.items()
    }
    if files and not download:  # a stream that is not imported is extracted from COCO's images
        download = {"source": "coco", "coco": {"photos": len(files) == 1}}
    elif len(files) == 1 and download["source"] == "folder" and download["images"] == UNUSED:
        print(f"Without images there are only {', '.join(files)}, so the model has one stream.")
        params = {stream: {"extractor": "none"} for stream in paths.FEATURES} | params
        params["model"] = {"fusion": "cascade", "dlct": {"links": "none"}}
    return params | {"download": download}


def _select_data_params(values: dict[str, Any]) -> dict[str, Any]:
    """Return the params that locate or describe the user's images, captions and features."""
    files = {}
    for stream in paths.FEATURES:
        section = values.get(stream) or {}
        if section.get("extractor") != "none" and section.get("file", UNUSED) != UNUSED:
            files[stream] = section["file"]
    download = values.get("download") or {}
    if download.get("source") != "folder":
        return build_import_params({}, files) if files else {}
    dataset_keys = DownloadParams.model_fields.keys() - {"demo", "coco"}
    dataset = {"images": UNUSED} | {key: download[key] for key in download if key in dataset_keys}
    other_sections = {key: values[key] for key in ("catalog", "tokenizer") if key in values}
    return build_import_params(dataset, files) | other_sections


def _select_required_params(values: dict[str, Any]) -> dict[str, Any]:
    """Return the params that have no default. Only users' extensions declare such params."""
    required: dict[str, Any] = {}
    for path, field in iterate_fields():
        if field.is_required() and not get_section_schema(field):
            with suppress(KeyError):  # validation names the missing param
                dpath.new(required, path, dpath.get(values, path))
    return required
