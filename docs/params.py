"""Generate docs/params.md and params.yaml from the params' schemas: `python -m docs.params`."""

import io
import textwrap
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from ruamel.yaml.comments import CommentedMap

from pipeline.config import get_section_schema, iterate_fields
from stages.cli.params_file import create_round_trip_yaml

PAGE_PATH = Path(__file__).with_suffix(".md")
PARAMS_PATH = Path(__file__).parents[1] / "params.yaml"
PAGE_HEADER = """\
# Params

`python -m docs.params` generates this page and the comments of `params.yaml` from the schemas. The
defaults are the demo, and each [preset](../presets) changes some. A path that is not in use is
`presets/unused`, because DVC cannot depend on null.

A key that `params.yaml` omits takes its default, so an upgrade needs no merge. DVC itself requires
the top-level keys, and the paths that `dvc.yaml` names. To set an omitted key in an experiment,
prefix it with `++`: `dvc exp run -S ++xe.min_epoch_steps=50`.
"""
PARAMS_HEADER = """\
# `dualcap preset NAME` rewrites the values here and keeps the comments.
# A path that is not in use names the file presets/unused, because DVC cannot depend on null.
"""
TABLE_HEADER = "| Param | Default | Allowed | Description |\n|---|---|---|---|\n"
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
LINE_WIDTH = 100


def render_page() -> str:
    """Return params.md: a table for the top-level params, and one for each section."""
    top_level = f"\n## Top level\n\n{TABLE_HEADER}"
    sections = ""
    for path, field in iterate_fields():
        is_section = get_section_schema(field) is not None
        if len(path) == 1 and is_section:
            sections += f"\n## `{path[0]}`\n\n{_get_description(field)}\n\n{TABLE_HEADER}"
        elif len(path) == 1:
            top_level += _format_row(path[0], field)
        else:
            sections += _format_row(".".join(path[1:]), field)
    return PAGE_HEADER + top_level + sections


def render_params_file() -> str:
    """Return params.yaml: each default, under its description."""
    lines = []
    for path, field in iterate_fields():
        indent = "  " * (len(path) - 1)
        if not indent:
            lines.append("")
        lines += textwrap.wrap(
            _get_description(field),
            LINE_WIDTH,
            initial_indent=f"{indent}# ",
            subsequent_indent=f"{indent}# ",
            break_on_hyphens=False,
        )
        value = "" if get_section_schema(field) else f" {_format_default(field)}"
        lines.append(f"{indent}{path[-1]}:{value}")
    return PARAMS_HEADER + "\n".join(lines) + "\n"


def _get_description(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def _format_row(name: str, field: FieldInfo) -> str:
    if get_section_schema(field):
        cells = [f"`{name}`", "", "section"]
    else:
        schema = TypeAdapter(field.rebuild_annotation()).json_schema()
        cells = [f"`{name}`", f"`{_format_default(field)}`", _describe_type(schema)]
    cells.append(_get_description(field).replace("|", r"\|"))
    return f"| {' | '.join(cells)} |\n"


def _format_default(field: FieldInfo) -> str:
    """Return the default as one line of YAML."""
    wrapper = CommentedMap(value=field.get_default(call_default_factory=True))
    wrapper.fa.set_flow_style()  # which the value inherits
    stream = io.StringIO()
    create_round_trip_yaml().dump(wrapper, stream)
    return stream.getvalue().removeprefix("{value: ").removesuffix("}\n")


def _describe_type(schema: dict[str, Any]) -> str:
    """Describe the values that a JSON schema allows."""
    if "anyOf" in schema:
        return ", or ".join(map(_describe_type, schema["anyOf"]))
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if "items" in schema:
        return f"list of {_describe_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"mapping from name to {_describe_type(schema['additionalProperties'])}"
    bounds = [f"{symbol} {schema[key]}" for key, symbol in BOUND_SYMBOLS.items() if key in schema]
    return f"{schema['type']} {', '.join(bounds)}".strip()


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
    PARAMS_PATH.write_text(render_params_file(), encoding="utf-8")
