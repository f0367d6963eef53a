"""The report: one HTML file, which links to local thumbnails and embeds no image."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..generation.ensemble import Ensemble
from .curves import build_charts
from .summary import build_training_table, list_unchanged_weights


class CommitReference(NamedTuple):
    """How the page finds its commit. It cannot contain one: DVC reuses it in other commits."""

    script_url: str
    """The local file with the result of `render_commit_script`."""
    search_command: str
    """A command that lists the commit that recorded the page's scores."""


def render_page(
    metrics: Mapping[str, Mapping[str, Any]],
    ensembles: Mapping[str, Ensemble],
    galleries: Mapping[str, list[dict[str, Any]]],
    header: Mapping[str, str],
    commit: CommitReference,
) -> str:
    """Return the HTML. `metrics` has the content of each split's metrics file, by title."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        metrics=metrics,
        charts=build_charts(ensembles),
        training=build_training_table(ensembles),
        notices=list(list_unchanged_weights(ensembles)),
        galleries=galleries,
        header=header,
        commit=commit,
    )


def render_commit_script(description: str) -> str:
    """Return the JavaScript that shows `description` in the page's header."""
    return f'document.getElementById("commit").textContent = {json.dumps(description)};\n'
