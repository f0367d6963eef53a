"""`dualcap compare`."""

import json
from typing import Any

from pipeline.common.progress import log
from pipeline.evaluation.comparison import compare_systems
from pipeline.evaluation.significance import describe_coverage

from .revisions import diff_revisions
from .runs import ScoringOptions, load_runs
from .score_table import describe_omitted_metrics
from .tables import ScoreCell, Table, escape_markdown, is_best_score, render_table

EXAMPLE_COUNT = 2
EXAMPLE_WIDTH = 60


def compare_runs(names: tuple[str, str], options: ScoringOptions, top: int) -> dict[str, Any]:
    """Compare two results files or REVISION[:SYSTEM] names, and return the content of `--json`."""
    a, b = load_runs(names, options)
    comparison: dict[str, Any] = {"a": names[0], "b": names[1], "split": a.split or b.split}
    comparison |= compare_systems(a.system, b.system, top)
    if a.revision and b.revision:
        comparison |= diff_revisions(a.revision, b.revision)
    return comparison


def format_comparison(comparison: dict[str, Any], table_format: str) -> str:
    """Format the result of `compare_runs`. CSV and LaTeX contain only the scores."""
    score_table = _tabulate_scores(comparison)
    if table_format == "csv":
        log(score_table.note)
    if table_format != "markdown":
        return render_table(score_table, table_format)

    split = f"{comparison['split']} " if comparison["split"] else ""
    sections = [
        f"A is {comparison['a']} and B is {comparison['b']}, "
        f"on {comparison['images']} {split}images."
    ]
    tables = []
    if "params" in comparison:
        tables.append(params_table := _tabulate_params(comparison))
        if not params_table.rows:
            sections.append(f"No param differs. {params_table.note}")
    if comparison.get("data"):
        tables.append(_tabulate_data_changes(comparison["data"]))
    tables += [score_table, _tabulate_largest_changes(comparison)]
    sections += [render_table(table, "markdown") for table in tables if table.rows]
    return "\n\n".join(sections)


def _tabulate_params(comparison: dict[str, Any]) -> Table:
    rows = [
        {"Param": key, "A": json.dumps(value_a), "B": json.dumps(value_b)}
        for key, (value_a, value_b) in comparison["params"].items()
    ]
    file_names = escape_markdown(", ".join(comparison["files"]))
    return Table(f"Data and code that differ: {file_names or 'none'}.", rows)


def _tabulate_data_changes(data: dict[str, dict[str, list[Any]]]) -> Table:
    rows = [
        {
            "Data": f"{subject} {kind}",
            "Count": len(changes),
            "Examples": "; ".join(map(_format_data_change, changes[:EXAMPLE_COUNT])),
        }
        for subject, changes_by_kind in data.items()
        for kind, changes in changes_by_kind.items()
        if changes
    ]
    note = "From A to B, in all splits. A moved image is in another split. --json lists them all."
    return Table(note, rows)


def _format_data_change(change: str | dict[str, str]) -> str:
    if isinstance(change, str):
        return change
    captions = (f'"{change[side][:EXAMPLE_WIDTH]}"' for side in "ab" if side in change)
    return f"{change['image_id']}: {' to '.join(captions)}"


def _tabulate_largest_changes(comparison: dict[str, Any]) -> Table:
    headers = ["Image", f"{comparison['changes_by']}, B - A", "A", "B", "A reference"]
    rows = [dict(zip(headers, change.values(), strict=True)) for change in comparison["changes"]]
    return Table("The images that gained and lost most.", rows)


def _tabulate_scores(comparison: dict[str, Any]) -> Table:
    rows = [
        {"Metric": key}
        | {
            side.upper(): ScoreCell(
                result[side], is_best=is_best_score(result[side], [result["a"], result["b"]])
            )
            for side in "ab"
        }
        | {"B - A": result["difference"], "95% from": result["low"], "to": result["high"]}
        | {"p": f"{result['p']:.4f}"}
        | {
            f"{side.upper()}'s SD over {seed_count} seeds": result[f"{side}_spread"]
            for side, seed_count in zip("ab", comparison["seeds"], strict=True)
            if seed_count > 1
        }
        for key, result in comparison["scores"].items()
    ]
    return Table(" ".join(_list_score_notes(comparison)), rows)


def _list_score_notes(comparison: dict[str, Any]) -> list[str]:
    notes = []
    excluded = comparison["excluded_images"]
    if any(excluded.values()):
        notes.append(
            f"The held-out sets differ, so both sides are rescored on the {comparison['images']} "
            f"shared images with equal references. Excluded: {len(excluded['only_in_a'])} only in "
            f"A, {len(excluded['only_in_b'])} only in B, {len(excluded['different_references'])} "
            "with different references."
        )
    notes.append("The intervals and p-values cover image sampling but exclude seed variance:")
    if min(comparison["seeds"]) > 1:
        notes.append("A and B are means over seeds, so also compare B - A with their SD.")
    else:
        notes.append("another seed can differ as much. List several `seeds` to measure that.")
    if caveat := describe_coverage(comparison["images"]):
        notes.append(caveat)
    return notes + describe_omitted_metrics(
        comparison["not_in_both"], comparison["skipped_metrics"]
    )
