"""Runs that are killed or edited must end with a clean run's outputs. `make trials` runs these."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, pairwise

import pandas as pd
import psutil
import pytest
from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.utils.serialize import load_yaml
from PIL import Image, ImageOps

from tests.support.workspaces import STAGES, Workspace

pytestmark = pytest.mark.fault_injection

MIN_INTERRUPTIONS = 10
KILL_AFTER_FILE_OPERATIONS = """
import os, signal, sys, traceback

remaining_count = int(os.environ["FILE_OPERATION_COUNT"])

def count_file_operation(event, arguments):
    global remaining_count
    if event not in ("os.link", "os.remove", "os.rmdir"):
        return
    callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())]
    if "run_stage" in callers:
        remaining_count -= 1
        if remaining_count < 0:
            os.kill(os.getpid(), signal.SIGKILL)

if any(argument.startswith("stages.") for argument in sys.orig_argv):
    sys.addaudithook(count_file_operation)
"""
"""A sitecustomize.py that kills a stage while `run_stage` commits its outputs."""


@dataclass
class Baseline:
    """An uninterrupted run."""

    workspace: Workspace
    seconds_by_stage: dict[str, float]


def create_workspace(directory):
    workspace = Workspace(directory).init("--preset", "tiny")
    workspace.set_param("xe.max_epochs", 8)
    workspace.set_param("scst.max_epochs", 4)
    return workspace


def start_repro(workspace, *targets):
    return psutil.Popen(
        ["dvc", "repro", *targets],
        cwd=workspace.directory,
        env=workspace.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    workspace = create_workspace(tmp_path_factory.mktemp("fault-injection") / "baseline")
    with start_repro(workspace) as dvc:
        start_times = [time.monotonic() for line in dvc.stdout if line.startswith("Running stage")]
    assert dvc.returncode == 0
    durations = [end - start for start, end in pairwise([*start_times, time.monotonic()])]
    return Baseline(workspace, dict(zip(STAGES, durations, strict=True)))


@pytest.mark.parametrize("seed", range(3))
def test_signal_in_every_stage_changes_no_output(baseline, tmp_path, seed):
    rng = random.Random(seed)
    interruption_count = 0
    while interruption_count < MIN_INTERRUPTIONS:  # a signal may arrive after its stage has ended
        workspace = create_workspace(tmp_path / str(rng.random()))
        for stage in STAGES:
            seconds = baseline.seconds_by_stage[stage]
            interruption_count += interrupt_stage(workspace, stage, seconds, rng)
        workspace.run_repro()
        assert workspace.read_outputs() == baseline.workspace.read_outputs()
        assert workspace.run_repro() == []
    print(f"{interruption_count} signals stopped a stage.")


def interrupt_stage(workspace, stage, stage_seconds, rng):
    """Send a random signal at a random time in `stage`, and return whether dvc failed."""
    signal_number = rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    target = rng.choice(["stage", "dvc", "both"])
    delay_fraction = rng.uniform(0.3, 1) ** 0.5
    dvc = start_repro(workspace, stage)
    assert any(f"Running stage '{stage}'" in line for line in dvc.stdout)
    time.sleep(delay_fraction * stage_seconds)
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        if target == "both":
            os.killpg(dvc.pid, signal_number)
        else:
            for process in dvc.children(recursive=True) if target == "stage" else [dvc]:
                process.send_signal(signal_number)
    # If only dvc was killed, its stage keeps running, concurrently with the next run.
    has_failed = dvc.wait() != 0
    if target != "stage":
        delete_truncated_lockfile(workspace.directory / "dvc.lock")
    return has_failed


def delete_truncated_lockfile(path):
    """Apply the remedy of docs/errors.md: DVC does not write dvc.lock atomically."""
    try:
        if path.exists():
            Lockfile.validate(load_yaml(path))
    except DvcException:
        print("DVC was stopped while it wrote dvc.lock.")
        path.unlink()


def test_kill_at_each_file_operation_of_a_commit_changes_no_output(baseline, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(KILL_AFTER_FILE_OPERATIONS)
    for operation_count in count():
        directory = shutil.copytree(baseline.workspace.directory, tmp_path / str(operation_count))
        workspace = Workspace(directory)
        variables = {"PYTHONPATH": str(tmp_path), "FILE_OPERATION_COUNT": str(operation_count)}
        command = ["dvc", "repro", "--force", "--single-item", "catalog"]
        if subprocess.run(command, cwd=directory, env=workspace.env | variables).returncode == 0:
            break
        workspace.run_repro()
        assert workspace.read_outputs() == baseline.workspace.read_outputs()
    assert operation_count >= 6


class WorkspaceEditor:
    """A workspace on a custom dataset. Each public method makes one kind of edit to it."""

    def __init__(self, directory, source_workspace, rng):
        self._rng = rng
        self._image_directory = directory / "images"
        self._captions_path = directory / "captions.csv"
        self._source_models = source_workspace.directory / "data/models/seed-1"
        self._base_model = directory / "base-model"

        self._image_directory.mkdir()
        # BMP, so that an edit to the pixels keeps the file size.
        for path in source_workspace.directory.glob("data/download/scenes/*"):
            Image.open(path).save(self._image_directory / f"{path.stem}.bmp")
        self._table = pd.read_parquet(source_workspace.directory / "data/catalog/captions.parquet")
        self._table["image"] = self._table.pop("image_id").str.replace(".png", ".bmp")
        self._write_captions()
        shutil.copytree(self._source_models / "xe", self._base_model, copy_function=shutil.copyfile)

        data_options = ["--images", self._image_directory, "--captions", self._captions_path]
        self.workspace = Workspace(directory / "edited").init("--preset", "tiny", *data_options)
        self.workspace.set_param("finetune.model", str(self._base_model))
        self.workspace.set_param("seeds", [1, 2])

    def _write_captions(self):
        self._table.to_csv(self._captions_path, index=False)

    def _choose_training_image(self):
        names = self._table.query("split == 'train'")["image"].tolist()
        return self._image_directory / self._rng.choice(names)

    def change_param(self):
        self.workspace.set_param(self._rng.choice(["xe.max_epochs", "regions.max_regions"]), 3)

    def change_caption(self):
        self._table.loc[self._rng.choice(self._table.index), "caption"] = "a brand new caption"
        self._write_captions()

    def change_pixels_at_equal_file_size(self):
        path = self._choose_training_image()
        size = path.stat().st_size
        ImageOps.invert(Image.open(path)).save(path)
        assert path.stat().st_size == size

    def add_image(self):
        image = ImageOps.flip(Image.open(self._choose_training_image()))
        image.save(self._image_directory / "new.bmp")
        self._table.loc[self._table.index.max() + 1] = ["train", "a red circle", "new.bmp"]
        self._write_captions()

    def remove_image(self):
        path = self._choose_training_image()
        path.unlink()
        self._table = self._table[self._table["image"] != path.name]
        self._write_captions()

    def replace_base_model(self):
        options = {"copy_function": shutil.copyfile, "dirs_exist_ok": True}
        shutil.copytree(self._source_models / "scst", self._base_model, **options)

    def change_extractor_code(self):
        path = self.workspace.directory / "pipeline/extractors/seeded.py"
        path.write_text(path.read_text().replace("RandomState(0)", "RandomState(1)"))

    def run_on_another_branch(self):
        self.workspace.commit()
        self.workspace.run("git", "switch", "--create", "side")
        self.workspace.set_param("scst.learning_rate", 0.003)
        self.workspace.run_repro()
        self.workspace.commit()
        self.workspace.run("git", "switch", "main")

    def remove_seed(self):
        self.workspace.set_param("seeds", [2])

    def change_param_during_run(self):
        self.workspace.set_param("xe.learning_rate", 0.004)
        with start_repro(self.workspace) as dvc:
            assert any("xe: epoch" in line for line in dvc.stdout)
            self.workspace.set_param("xe.learning_rate", 0.003)
            assert "changed while" in dvc.stdout.read()


def compute_clean_outputs(workspace, directory):
    """Run a copy of `workspace` that has no outputs or caches, and return its outputs."""
    ignore = shutil.ignore_patterns("data", "metrics", "plots", "dvc.lock", ".work", "cache", "tmp")
    clean_workspace = Workspace(shutil.copytree(workspace.directory, directory, ignore=ignore))
    clean_workspace.run_repro()
    return clean_workspace.read_outputs()


def test_outputs_equal_a_clean_runs_after_each_edit_in_random_order(baseline, tmp_path):
    rng = random.Random(0)
    editor = WorkspaceEditor(tmp_path, baseline.workspace, rng)
    workspace = editor.workspace
    workspace.run_repro()
    edits = [name for name in vars(WorkspaceEditor) if not name.startswith("_")]
    for edit in rng.sample(edits, len(edits)):
        previous = workspace.read_outputs()
        getattr(editor, edit)()
        workspace.run_repro()
        actual = workspace.read_outputs()
        expected = compute_clean_outputs(workspace, tmp_path / edit)
        mismatches = [path for path in actual | expected if actual.get(path) != expected.get(path)]
        assert mismatches == [], edit
        assert (actual == previous) == (edit == "run_on_another_branch"), edit
