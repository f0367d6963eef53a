"""Training and scoring the rows of a results table. See docs/results.md."""

import json
from pathlib import Path
from typing import Any

from pipeline.common.files import read_json, write_json
from stages.cli.params_file import flatten_params
from stages.common import paths

from .baselines import generate_baseline_captions
from .workspace import InputPaths, Workspace, run_command

CAPTION_STATISTICS = ("mean_words", "distinct_words", "dangling_percent")


def train_row(row: dict[str, Any], inputs: InputPaths, work_directory: Path) -> dict[str, Any]:
    """Run the row's pipeline. Return its record, with the test captions as `predictions`."""
    workspace = Workspace(inputs, work_directory, row)
    record: dict[str, Any] = {
        "params": dict(flatten_params(row.get("params", {}))),
        "commit": workspace.commit,
    }
    if "baseline" in row:
        run_command(workspace.directory, "dvc", "repro", "grids")
        captions = generate_baseline_captions(workspace.directory, row["baseline"], "test").items()
        predictions = [{"image_id": image_id, "caption": text} for image_id, text in captions]
        return record | {"training_minutes": 0, "predictions": predictions}

    phase = row.get("phase", "xe")
    seeds = workspace.params["seeds"]
    record["phase"] = phase
    run_command(workspace.directory, "dvc", "repro", "grids", "regions", "vocab")
    minutes = {
        name: sum(workspace.time_stage(f"train_{name}@{seed}") for seed in seeds)
        for name in paths.PHASES
    }
    record["training_minutes"] = round(minutes["xe"] + minutes["scst"] * (phase == "scst"), 1)
    run_command(workspace.directory, "dvc", "repro", "evaluate")
    record["validation"] = _read_validation_scores(workspace, phase)
    if not row.get("validation_only"):
        record["system"] = row.get("system", paths.format_seed_name(seeds[0]))
        results_file = paths.get_predictions_path(f"{phase}-{record['system']}", "test")
        record["predictions"] = read_json(workspace.directory / results_file)
    return record


def score_row(record: dict[str, Any], references: Path, results_file: Path) -> dict[str, Any]:
    """Replace the record's `predictions` by their scores. They are kept in `results_file`."""
    if "predictions" not in record:
        return record
    write_json(results_file, record["predictions"])
    command = ["dualcap", "score", references, results_file, "--json"]
    scores = json.loads(run_command(results_file.parent, *command))
    return scores | {key: value for key, value in record.items() if key != "predictions"}


def _read_validation_scores(workspace: Workspace, phase: str) -> dict[str, Any]:
    metrics = read_json(workspace.directory / paths.get_metrics_path("val"))
    return {
        name: {"CIDEr": metrics[name]["CIDEr"]}
        | {key: metrics[key][name] for key in CAPTION_STATISTICS}
        for name in metrics[CAPTION_STATISTICS[0]]
        if name.startswith("xe") or phase == "scst"
    }
