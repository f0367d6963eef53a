"""Render tables as Markdown, CSV or LaTeX, with the text in cells escaped."""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from tabulate import tabulate

from pipeline.common.progress import log

from .latex import escape_latex

MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\|<`*\[~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)")
"""An underscore inside a word, and an ampersand that starts no entity, are literal."""


class SignificanceLevel(NamedTuple):
    threshold: float
    markdown: str
    latex: str


SIGNIFICANCE_LEVELS = (
    SignificanceLevel(0.01, "\N{DOUBLE DAGGER}", r"\rlap{$^\ddagger$}"),
    SignificanceLevel(0.05, "\N{DAGGER}", r"\rlap{$^\dagger$}"),
)


@dataclass(frozen=True)
class ScoreCell:
    """A score. In CSV, `std` and `p_value` are the columns `HEADER SD` and `HEADER p`."""

    mean: float
    std: float | None = None
    p_value: float | None = None
    is_best: bool = False


@dataclass
class Table:
    note: str
    """Markdown: pass the user's text in it through `escape_markdown`."""
    rows: list[dict[str, Any]]
    """Cells by header: text, a number, a `ScoreCell`, or None for an empty cell."""

    @property
    def headers(self) -> list[str]:
        return list(dict.fromkeys(header for row in self.rows for header in row))


def render_table(table: Table, table_format: str) -> str:
    """Render `table` as `markdown`, `csv` or `latex`. CSV omits the note."""
    if table_format == "csv":
        return _render_csv(table)
    headers = table.headers
    alignments = [
        "left" if any(isinstance(row.get(header), str) for row in table.rows) else "right"
        for header in headers
    ]
    body = tabulate(
        [[_format_cell(row.get(header), table_format) for header in headers] for row in table.rows],
        [_format_cell(header, table_format) for header in headers],
        "latex_raw" if table_format == "latex" else "pipe",
        disable_numparse=True,
        colalign=alignments,
    )
    if table_format == "markdown":
        return f"{body}\n\n{table.note}"
    # tabulate's booktabs format would escape the cells' commands.
    begin, _, header_line, _, *row_lines, _, end = body.split("\n")
    lines = [begin, r"\toprule", header_line, r"\midrule", *row_lines, r"\bottomrule", end]
    return "\n".join([f"% {strip_control_characters(table.note)}", *lines])


def print_table(table: Table, table_format: str) -> None:
    """Print `table`, and log its note if the format hides it."""
    if table_format != "markdown":
        log(strip_control_characters(table.note))
    print(render_table(table, table_format))


def is_best_score(score: float, scores: list[float]) -> bool:
    """Return whether `score` is displayed as the highest of several `scores`."""
    return len(scores) > 1 and _format_number(score) == _format_number(max(scores))


def strip_control_characters(text: str) -> str:
    """Replace line breaks, terminal control characters and lone surrogates with spaces."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)


def escape_markdown(text: str) -> str:
    """Return Markdown that renders as `text`, on one line."""
    return MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", strip_control_characters(text))


def _render_csv(table: Table) -> str:
    columns = {}
    for header in table.headers:
        cells = [row.get(header) for row in table.rows]
        columns[header] = [cell.mean if isinstance(cell, ScoreCell) else cell for cell in cells]
        for suffix, attribute in (("SD", "std"), ("p", "p_value")):
            values = [getattr(cell, attribute, None) for cell in cells]
            if any(value is not None for value in values):
                columns[f"{header} {suffix}"] = values
    rows = [columns, *zip(*columns.values(), strict=True)]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_csv_cell, row) for row in rows)
    return buffer.getvalue().rstrip()


def _escape_csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = strip_control_characters(value).strip()
    # A spreadsheet would evaluate these prefixes as a formula.
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _format_cell(value: object, table_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, ScoreCell):
        return _format_score(value, table_format == "latex")
    if isinstance(value, float):
        return _format_number(value)
    text = strip_control_characters(str(value)).strip()
    return escape_latex(text) if table_format == "latex" else escape_markdown(text)


def _format_score(cell: ScoreCell, is_latex: bool) -> str:
    text = _format_number(cell.mean)
    if cell.is_best:
        text = rf"\textbf{{{text}}}" if is_latex else f"**{text}**"
    if cell.std is not None:
        text += (r" $\pm$ " if is_latex else " ± ") + _format_number(cell.std)
    for level in SIGNIFICANCE_LEVELS:
        if cell.p_value is not None and cell.p_value < level.threshold:
            return text + (level.latex if is_latex else level.markdown)
    return text


def _format_number(value: float) -> str:
    return f"{value:.1f}"
