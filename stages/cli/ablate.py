"""`dualcap ablate`: an ablation table, with each row run as a DVC experiment."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import dpath
import dvc.api
from ruamel.yaml import YAML

from pipeline.common.errors import DualcapError
from pipeline.common.files import hash_values
from pipeline.common.progress import log
from pipeline.config import get_section_schema, iterate_fields

from ..check import check_workspace
from ..common import paths
from ..common.layout import check_layout
from ..common.stash_journal import check_journal
from .ablation_file import Ablation, read_ablation
from .dvc_process import run_dvc
from .params_file import flatten_params
from .presets import resolve_params
from .roots import find_workspace_root
from .runs import load_revision_run
from .score_table import tabulate_scores
from .tables import Table, escape_markdown

GUARDED_DVC_MODULE = "stages.cli.guarded_dvc"
OMITTED_SCORES = ("BLEU-2", "BLEU-3")


def run_ablation(source: str, row_names: list[str], split: str) -> Table:
    """Run the rows `row_names` (by default all) of the ablation name or file `source`."""
    ablation = read_ablation(source)
    for name in row_names:
        if name not in ablation.rows:
            raise DualcapError(f"{source} has no row {name!r}. It has: {', '.join(ablation.rows)}.")
    os.chdir(find_workspace_root())
    current = check_workspace().model_dump(mode="json")
    # Every row is checked before the first one runs.
    params_by_row = {
        name: _resolve_row_params(current, ablation, name) for name in row_names or ablation.rows
    }
    if len({values["tokenizer"] for values in params_by_row.values()}) > 1:
        raise DualcapError("The rows differ in `tokenizer`, so their scores are not comparable.")
    has_scst = any(values["scst"]["max_epochs"] for values in params_by_row.values())
    phase = ablation.phase or ("scst" if has_scst else "xe")
    commit = _get_head_commit()

    runs = []
    for number, (name, values) in enumerate(params_by_row.items(), 1):
        log(f"Row {number} of {len(params_by_row)}: {name}")
        prefix = _format_experiment_name(f"{Path(source).stem}-{name}")
        experiment = _run_experiment(prefix, commit, build_overrides(values, current))
        runs.append(load_revision_run(f"{experiment}:{phase}", split))

    scores = tabulate_scores(runs)
    dataset_suffix = f" ({ablation.paper_dataset})" if ablation.paper_dataset else ""
    rows = []
    for name, cells, details in zip(params_by_row, scores.cells, scores.details, strict=True):
        row = ablation.rows[name]
        paper_scores = zip(ablation.paper_columns, row.paper, strict=False)
        rows.append(
            {"Model": row.label or name}
            | {
                f"{key} ({split}, {phase.upper()})": cell
                for key, cell in cells.items()
                if key not in OMITTED_SCORES
            }
            | details
            | {f"Paper's {key}{dataset_suffix}": value for key, value in paper_scores}
        )
    paper_source = escape_markdown(ablation.paper_source or "")
    paper_note = f" Paper: {paper_source}." if paper_source else ""
    return Table(scores.note + paper_note, rows)


def build_overrides(values: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """Return the arguments of `dvc exp run --set-param` that change `current` into `values`."""
    overrides = []
    for path, field in iterate_fields():
        value = dpath.get(values, path, default=None)  # an unused extension may have no section
        if not get_section_schema(field) and value != dpath.get(current, path, default=None):
            # A mapping replaces its default as a whole, so each of its entries is set.
            # `++` sets a key whether or not params.yaml omits it.
            overrides += [
                f"++{name}={json.dumps(entry, ensure_ascii=False)}"
                for name, entry in flatten_params({".".join(path): value})
            ]
    return overrides


def _resolve_row_params(current: dict[str, Any], ablation: Ablation, name: str) -> dict[str, Any]:
    row_params = ablation.rows[name].params
    for stream in paths.FEATURES if ablation.needs_both_streams else ():
        if current[stream]["extractor"] == "none" and stream not in row_params:
            raise DualcapError(f"Row {name} needs {stream}, but {stream}.extractor is `none`.")
    for layer in (ablation.params, row_params):
        _require_explicit_rewards(current, layer, name)
    try:
        values = resolve_params(current, ablation.params, row_params)
        check_layout(values)
    except DualcapError as error:
        raise DualcapError(f"With row {name}, {error}") from None
    # A row may turn SCST off, to show its effect.
    has_scst = current["scst"]["max_epochs"] or values["scst"]["max_epochs"]
    if ablation.phase == "scst" and not has_scst:
        raise DualcapError("This table reports scores after SCST, but scst.max_epochs is 0.")
    return values


def _require_explicit_rewards(current: dict[str, Any], layer: dict[str, Any], name: str) -> None:
    """Reject a `scst.reward` that could mean either to replace the current rewards or to add."""
    weights = dpath.get(layer, ("scst", "reward"), default=None)
    if not isinstance(weights, dict):
        return
    for reward, weight in current["scst"]["reward"].items():
        if weight and reward not in weights:
            raise DualcapError(
                f"With row {name}, scst.reward omits {reward}, whose weight in params.yaml is "
                f"{weight}. Give its weight too: 0 turns it off."
            )


def _format_experiment_name(text: str) -> str:
    """Replace the characters that git forbids in a ref, or that `dvc` would read as an option."""
    return re.sub(r"\W+", "-", text).strip("-") or "row"


def _get_head_commit() -> str:
    git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    if git.returncode:
        raise DualcapError("DVC experiments start from a commit. Create one with `git commit`.")
    return git.stdout


def _run_experiment(row: str, commit: str, overrides: list[str]) -> str:
    """Run a row, and return its experiment's name, which includes a hash of its dvc.lock.

    A finished row runs again, from DVC's run cache: only DVC knows whether it is stale.
    """
    temporary_name = f"{row}-running"
    run_dvc("exp", "remove", temporary_name, quiet=True)
    try:
        succeeded = run_dvc(temporary_name, *overrides, module=GUARDED_DVC_MODULE)
    finally:
        check_journal()
    if not succeeded:
        raise DualcapError(f"Row {row} failed: see above. Run this command again to resume.")
    lock = YAML(typ="safe").load(dvc.api.read("dvc.lock", rev=temporary_name))
    name = f"{row}-{hash_values(lock, commit)[:6]}"
    if not run_dvc("exp", "rename", temporary_name, name, quiet=True):  # an earlier run has it
        run_dvc("exp", "remove", temporary_name, quiet=True)
    log(f"Saved as experiment {name}.")
    return name
