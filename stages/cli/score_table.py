"""`dualcap table`, and the score columns that `ablate` shares with it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.common.errors import DualcapError
from pipeline.evaluation.comparison import align_systems, compare_with_baseline

from .revisions import list_different_files
from .runs import Run, ScoringOptions, load_runs
from .tables import SIGNIFICANCE_LEVELS, ScoreCell, Table, escape_markdown, is_best_score


class ScoreColumns(NamedTuple):
    cells: list[dict[str, ScoreCell]]
    """Each run's scores by key."""
    details: list[dict[str, object]]
    """Each run's cells that show how its held-out set differs. Empty if the sets are equal."""
    note: str


def build_run_table(
    run_names: Sequence[str],
    row_names: Sequence[str],
    options: ScoringOptions,
    score_selection: str | None,
    show_params: bool,
) -> Table:
    """Return a row for each run. `score_selection` is the value of `--scores`."""
    if len(row_names) != len(run_names):
        raise DualcapError(
            f"Pass --name once for each of the {len(run_names)} rows, not {len(row_names)} times."
        )
    runs = load_runs(run_names, options)
    scores = tabulate_scores(runs)
    keys = _select_score_keys(list(scores.cells[0]), score_selection)
    param_cells = _tabulate_different_params(runs) if show_params else [{} for _ in runs]
    rows = [
        {"Model": name, **params, **{key: cells[key] for key in keys}, **details}
        for name, params, cells, details in zip(
            row_names, param_cells, scores.cells, scores.details, strict=True
        )
    ]
    revisions = [run.revision for run in runs if run.revision]
    files = {file for other in revisions[1:] for file in list_different_files(revisions[0], other)}
    file_names = escape_markdown(", ".join(sorted(files)))
    files_note = f" Data and code that differ: {file_names}." if files else ""
    return Table(scores.note + files_note, rows)


def tabulate_scores(runs: Sequence[Run]) -> ScoreColumns:
    """Score `runs` on the images that they share, and test each against the first."""
    aligned = align_systems([run.system for run in runs])
    rows = compare_with_baseline(aligned)
    cells = [
        {
            key: ScoreCell(*score, is_best_score(score.mean, [other[key].mean for other in rows]))
            for key, score in row.items()
        }
        for row in rows
    ]
    image_count = len(aligned.systems[0].references)
    details, held_out_notes = _describe_held_out_sets(runs, image_count)
    split = next((f"{run.split} " for run in runs if run.split), "")
    notes = [f"Scores on {image_count} {split}images.", *held_out_notes, *_list_legend_notes(runs)]
    notes += describe_omitted_metrics(aligned.unshared_metrics, aligned.skipped_metrics)
    return ScoreColumns(cells, details, " ".join(notes))


def describe_omitted_metrics(unshared: Sequence[str], skipped: Mapping[str, str]) -> list[str]:
    """Return a sentence for the metrics that some runs lack, and one for each skipped metric."""
    notes = [f"Only some runs have {', '.join(unshared)}."] if unshared else []
    return notes + [f"The metric {name} is not compared: {why}." for name, why in skipped.items()]


def _describe_held_out_sets(
    runs: Sequence[Run], shared_count: int
) -> tuple[list[dict[str, object]], list[str]]:
    """Return each run's cells, and the notes, that show a difference between the held-out sets.

    The difference is a column, since a CSV file and a typeset table have no note.
    """
    excluded_counts = [len(run.system.references) - shared_count for run in runs]
    if any(excluded_counts):
        note = (
            "The held-out sets differ, so every row is rescored on the shared images with equal "
            "references."
        )
        return [{"Excluded images": count} for count in excluded_counts], [note]
    hashes = [
        run.revision.read_split_hash(run.split) if run.revision and run.split else None
        for run in runs
    ]
    if len(set(hashes) - {None}) > 1:
        note = "The held-out sets differ in their image files, or in their references' formatting."
        return [{"Split hash": split_hash} for split_hash in hashes], [note]
    return [{} for _ in runs], []


def _list_legend_notes(runs: Sequence[Run]) -> list[str]:
    notes = []
    seed_counts = sorted({len(run.system.tables) for run in runs} - {1})
    if seed_counts:
        counts = " or ".join(map(str, seed_counts))
        notes.append(f"±: the standard deviation over {counts} seeds, after their mean.")
    if len(runs) > 1:
        marks = ", ".join(
            f"{level.markdown} p < {level.threshold}" for level in reversed(SIGNIFICANCE_LEVELS)
        )
        notes.append(
            f"Bold: the highest. {marks}: differs from the first row in a paired permutation test "
            "over images (not seeds), uncorrected for multiple comparisons."
        )
    return notes


def _select_score_keys(available_keys: list[str], selection: str | None) -> list[str]:
    if selection is None:
        return available_keys
    key_by_item = {key.lower(): key for key in available_keys}
    items = [item.strip().lower() for item in selection.split(",")]
    if not key_by_item.keys() >= set(items):
        raise DualcapError(
            f"--scores takes some of the scores that every row has, {','.join(available_keys)}, "
            f"not {selection!r}."
        )
    return [key_by_item[item] for item in items]


def _tabulate_different_params(runs: Sequence[Run]) -> list[dict[str, str | None]]:
    """Return each run's value of the params that differ. A results file has empty cells."""
    params = [run.revision.get_params() if run.revision else {} for run in runs]
    first, *others = [values for values in params if values] or [{}]
    names = sorted(
        name
        for name in set(first).union(*others)
        if any(values.get(name) != first.get(name) for values in others)
    )
    return [
        {name: _format_param(values[name]) if name in values else None for name in names}
        for values in params
    ]


def _format_param(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
