"""A row's workspace. All share one DVC cache, so features and models are made once."""

import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.common.errors import DualcapError
from pipeline.common.files import hash_values
from stages.cli.dvc_process import build_environment
from stages.cli.params_file import write_params
from stages.cli.presets import read_preset, resolve_params
from stages.cli.pretrained import copy_pretrained_model
from stages.cli.roots import CODE_ROOT
from stages.common import paths
from stages.common.yaml_io import read_yaml

CODE_PATHS = ("pipeline", "stages", "presets", "dualcap", "dvc.yaml")


@dataclass(frozen=True)
class InputPaths:
    images: Path
    captions: Path
    grid_weights: Path | None
    """A local copy of the grid extractor's weights, for a machine without the hub."""


def run_command(directory: Path, *command: object) -> str:
    """Run a program of this environment in `directory`, and return its standard output."""
    arguments = list(map(str, command))
    result = subprocess.run(
        arguments, cwd=directory, env=build_environment(), stdout=subprocess.PIPE, text=True
    )
    if result.returncode:
        raise DualcapError(f"`{' '.join(arguments)}` failed in {directory}. Rerun to resume.")
    return result.stdout


class Workspace:
    def __init__(self, inputs: InputPaths, work_directory: Path, row: dict[str, Any]) -> None:
        """Create or reuse the workspace for the row's `preset`, `params` and `train_images`."""
        if run_command(CODE_ROOT, "git", "status", "--porcelain", *CODE_PATHS):
            raise DualcapError("Commit your changes first: each row names the commit that made it.")
        self.commit = run_command(CODE_ROOT, "git", "log", "-1", "--format=%h", *CODE_PATHS).strip()
        preset = row.get("preset", "small")
        overrides = row.get("params", {})
        key = hash_values(preset, overrides, row.get("train_images"), length=8)
        self._work_directory = work_directory
        self.directory = work_directory / f"{self.commit}-{key}"
        if not self.directory.exists():
            data_options = ["--images", inputs.images, "--captions", inputs.captions]
            run_command(
                CODE_ROOT, "dualcap", "init", self.directory, "--preset", "tiny", *data_options
            )
            run_command(self.directory, "dvc", "cache", "dir", work_directory / "cache")
        download = read_yaml(self.directory / paths.PARAMS)["download"]
        if "train_images" in row:
            download["train_list"] = self._sample_split_list(
                download["train_list"], row["train_images"]
            )
        local_params = {"download": download}
        if inputs.grid_weights:
            local_params["grids"] = {"local_weights": str(inputs.grid_weights)}
        self.params = resolve_params(read_preset(preset), overrides, local_params)
        write_params(self.directory / paths.PARAMS, self.params)
        copy_pretrained_model(self.directory, self.params)

    def _sample_split_list(self, source: str, image_count: int) -> str:
        """Write a seeded subset of a split list, and return its path."""
        names = sorted(Path(source).read_text().split())
        subset = self._work_directory / f"train-{image_count}.txt"
        subset.write_text("\n".join(sorted(random.Random(0).sample(names, image_count))) + "\n")
        return str(subset)

    def time_stage(self, stage: str) -> float:
        """Run a stage, and return the minutes that its outs took when they were first made."""
        start = time.monotonic()
        run_command(self.directory, "dvc", "repro", "--single-item", stage)
        outs = YAML(typ="safe").load(self.directory / "dvc.lock")["stages"][stage]["outs"]
        record = self._work_directory / "minutes" / hash_values(outs)
        if not record.exists():
            record.parent.mkdir(exist_ok=True)
            record.write_text(json.dumps((time.monotonic() - start) / 60))
        return float(record.read_text())
