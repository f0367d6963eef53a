"""Generate docs/cli.md from the Typer app: `python -m docs.cli`."""

from pathlib import Path

import typer
from typer.core import TyperGroup

from stages.cli.main import app

PAGE_PATH = Path(__file__).with_suffix(".md")
HELP_WIDTH = 100
INTRODUCTION = """# Commands

Generated from each command's `--help` by `python -m docs.cli`. Training is not a `dualcap` command:
`dvc repro` runs [the pipeline](pipeline.md).
"""


def render_page() -> str:
    """Return the Markdown reference, with one section per command."""
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    group_context = group.context_class(group, info_name="dualcap", terminal_width=HELP_WIDTH)
    sections = [INTRODUCTION]
    for name, command in group.commands.items():
        context = command.context_class(command, info_name=name, parent=group_context)
        sections.append(f"## `dualcap {name}`\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
