"""The location and names of TensorBoard runs, and what `dualcap clean` does with them."""

import re
import shlex

import pytest
from filelock import FileLock

from tests.support.event_files import read_steps

LOGS = ".work/tensorboard"


def list_runs(directory):
    """Return the run names without their keys."""
    return sorted(re.sub(r"_[0-9a-f]{8}$", "", path.name) for path in (directory / LOGS).iterdir())


def test_each_phase_has_a_run_that_git_ignores(tiny_workspace):
    names = [name.partition("_lr")[0] for name in list_runs(tiny_workspace.directory)]
    assert names == ["main_scst-seed-1", "main_xe-seed-1"]
    assert "tfevents" not in tiny_workspace.run("git", "add", "--dry-run", ".")


@pytest.mark.slow
def test_experiment_logs_to_the_main_workspace_and_a_resumed_run_keeps_its_name(
    tiny_workspace, tmp_path
):
    main_workspace = tmp_path / "main workspace"
    tiny_workspace.env |= {"DVC_ROOT": str(main_workspace), "DVC_EXP_NAME": "sweep/[1]"}
    tiny_workspace.set_param("xe.learning_rate", 0.002)
    for max_epochs in (1, 2):
        tiny_workspace.set_param("xe.max_epochs", max_epochs)
        output = tiny_workspace.run_stages("train_xe")
        tiny_workspace.env["DVC_EXP_NAME"] = "longer"
    command = re.search("tensorboard --logdir .+", output)[0]
    assert shlex.split(command)[2:] == [str(main_workspace / LOGS)]
    assert list_runs(main_workspace) == ["sweep--1-_xe-seed-1_lr0.002"]
    assert read_steps(next((main_workspace / LOGS).iterdir()), "eval/loss") == [1, 2]


def test_only_clean_all_deletes_logs_and_not_those_of_running_stages(tiny_workspace):
    directory = tiny_workspace.directory
    scst_run, xe_run = list_runs(directory)
    assert "only --all deletes" in tiny_workspace.run_dualcap("clean").stdout
    tiny_workspace.run_dualcap("clean", "--all", "--dry-run")
    assert list_runs(directory) == [scst_run, xe_run]

    (directory / LOGS / "notes").mkdir()
    [lock_path] = directory.glob(".work/train_xe-*.lock")
    lock_path.with_suffix("").mkdir()
    with FileLock(lock_path):
        tiny_workspace.run_dualcap("clean", "--all")
    assert list_runs(directory) == [xe_run, "notes"]
    (directory / LOGS / "notes").rmdir()
    tiny_workspace.run_dualcap("clean", "--all")
    assert not (directory / LOGS).exists()
