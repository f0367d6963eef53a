"""Locking, and committing outputs."""

import threading
from pathlib import Path

import pytest
import torch

from pipeline.common.errors import DualcapError
from stages.cli.clean import clean_scratch_directory
from stages.common import paths
from stages.common.stage import run_stage
from tests.support.in_process import InProcessWorkspace


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return InProcessWorkspace(tmp_path_factory.mktemp("stage") / "new").init("--preset", "tiny")


@pytest.fixture(autouse=True)
def workspace(template, tmp_path, monkeypatch):
    workspace = template.copy_to(tmp_path / "copy")
    monkeypatch.chdir(workspace.directory)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    run_download("first")
    return workspace


def run_download(file_name, callback=lambda: None):
    """Run a download stage that writes one empty file, and then calls `callback`."""
    with run_stage("download") as stage:
        (stage.create_output_directory(paths.DOWNLOAD) / file_name).touch()
        callback()


def list_committed_files():
    return [path.name for path in paths.DOWNLOAD.iterdir()]


def test_commit_replaces_the_whole_out_and_a_failure_keeps_it(workspace):
    with pytest.raises(ZeroDivisionError):
        run_download("failed", lambda: 1 / 0)
    assert list_committed_files() == ["first"]
    run_download(
        "second", lambda: workspace.set_param("predict.beam_size", 7)
    )  # another stage's param
    assert list_committed_files() == ["second"]


@pytest.mark.parametrize("name", ["pipeline/datasets/demo.py", "presets/unused", "download params"])
def test_edit_during_a_run_prevents_the_commit(workspace, name):
    def edit_input():
        if name == "download params":
            workspace.set_param("download.demo.seed", 9)
        else:
            Path(name).write_text("# new")

    with pytest.raises(DualcapError, match=name):
        run_download("second", edit_input)
    assert list_committed_files() == ["first"]


def test_second_run_waits_for_the_first():
    second_run = threading.Thread(target=run_download, args=["third"])

    def start_second_run():
        second_run.start()
        second_run.join(timeout=1)
        assert second_run.is_alive()

    run_download("second", start_second_run)
    second_run.join()
    assert list_committed_files() == ["third"]


def test_clean_keeps_a_cache_directory_until_its_outs_are_committed():
    def run_with_checkpoint(callback):
        with run_stage("download") as stage:
            stage.create_output_directory(paths.DOWNLOAD)
            with stage.open_cache_directory("train_xe", "0" * 24) as directory:
                (directory / "checkpoint.pt").touch()
            callback()

    with pytest.raises(ZeroDivisionError):
        run_with_checkpoint(lambda: 1 / 0)
    clean_scratch_directory(remove_all=False, dry_run=False)
    [checkpoint] = Path(".work").glob("*/checkpoint.pt")
    run_with_checkpoint(lambda: None)
    clean_scratch_directory(remove_all=False, dry_run=False)
    assert not checkpoint.exists()


def test_cache_directory_does_not_open_after_a_code_edit():
    with pytest.raises(DualcapError, match=r"demo\.py"), run_stage("download") as stage:
        Path("pipeline/datasets/demo.py").write_text("# new")
        with stage.open_cache_directory("grids", "key"):
            pytest.fail("the cache directory opened")


def test_stage_disables_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    run_download("second")
    assert not torch.backends.cudnn.allow_tf32
