import os
import re
import subprocess
import sys
from importlib import import_module

import pytest
import typer
from typer.testing import CliRunner

from stages.cli.main import app
from stages.common.command import create_app
from stages.common.yaml_io import read_yaml
from tests.support.imports import ROOT
from tests.support.in_process import InProcessWorkspace
from tests.support.workspaces import STAGES

COMMANDS = typer.main.get_command(app).commands


@pytest.fixture
def outside(tmp_path):
    """A directory that is not a workspace, with empty image files and a caption file."""
    (tmp_path / "images").mkdir()
    for name in ("a", "train", "dev", "test"):
        (tmp_path / f"images/{name}.jpg").touch()
    (tmp_path / "tokens.txt").write_text("a.jpg#0\ta dog\n")
    return InProcessWorkspace(tmp_path)


def test_tokenize_prints_one_line_for_each_input_line(tmp_path):
    text = "\ufeffA dog's ball.\r\n\n...\nUn\rcafé,\u2028please!"
    process = subprocess.run(
        [sys.executable, "-m", "dualcap", "tokenize"],
        input=text.encode(),
        capture_output=True,
        cwd=tmp_path,
        env=os.environ | {"LC_ALL": "C"},
    )
    assert process.stdout.decode() == "a dog 's ball\n\n\nun café please\n"


def test_preset_lists_presets_anywhere_but_applies_one_only_in_a_workspace(outside):
    lines = outside.run_dualcap("preset").stdout.splitlines()
    assert {"demo", "small"} <= {line.split()[0] for line in lines}
    output = outside.run_dualcap("preset", "smal", fails=True).output
    assert "There are: coco-small, dcct, dcct-fast, demo" in output
    assert "dualcap init" in outside.run_dualcap("preset", "small", fails=True).output


def test_init_records_absolute_paths_that_presets_keep(outside):
    for name in ("train", "dev", "test"):
        (outside.directory / f"Flickr_8k.{name}Images.txt").write_text(f"{name}.jpg")
    (outside.directory / "tokens.txt").write_text("train.jpg#0\ta\ndev.jpg#0\tb\ntest.jpg#0\tc")
    options = ["--preset", "small", "--images", "images", "--captions", "tokens.txt"]
    workspace = InProcessWorkspace(outside.directory / "new").init(*options)
    assert "--track-data" in workspace.log
    params = read_yaml(workspace.directory / "params.yaml")
    image_directory = str(outside.directory / "images")
    assert params["model"]["width"] == read_yaml(ROOT / "presets/small.yaml")["model"]["width"]
    assert params["download"]["images"] == image_directory
    assert params["download"]["val_list"] == str(outside.directory / "Flickr_8k.devImages.txt")
    assert workspace.run("git", "status", "--porcelain") == ""
    for preset, expected in [("dcct", image_directory), ("demo", "presets/unused")]:
        workspace.run_dualcap("preset", preset, cwd=workspace.directory / "stages")
        assert read_yaml(workspace.directory / "params.yaml")["download"]["images"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "not an empty directory"),
        (["new", "--preset", "smal"], "no preset 'smal'"),
        (["new", "--images", "images"], "no captions"),
        (["new", "--captions", "tokens.txt"], "needs --images"),
        (["new", "--preset", "tiny", "--track-data"], "needs --images or --captions"),
        (["new", "--regions", "tokens.txt"], "has no regions that we can read"),
        (["new", "--images", "missing", "--captions", "tokens.txt"], "does not exist"),
        (["new", "--images", "images", "--captions", ROOT / "Makefile"], "line 1"),
        (["images/new", "--images", "images", "--captions", "tokens.txt"], "inside the input"),
    ],
)
def test_failed_init_creates_no_file(outside, arguments, message):
    files = set(outside.directory.rglob("*"))
    assert message in outside.run_dualcap("init", *arguments, fails=True).output
    assert set(outside.directory.rglob("*")) == files


def test_launcher_runs_the_workspaces_code(tmp_path):
    workspace = InProcessWorkspace(tmp_path / "new").init()
    (workspace.directory / "presets/custom.yaml").write_text("# A custom preset.\nseeds: [7]\n")
    assert "A custom preset." in workspace.run("dualcap", "preset")


@pytest.mark.parametrize("stage", [stage.partition("@")[0] for stage in STAGES])
def test_every_stage_has_help(stage):
    stage_app = create_app()
    stage_app.command()(import_module(f"stages.{stage}").main)
    assert f"Example: python -m stages.{stage}" in CliRunner().invoke(stage_app, ["--help"]).output


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_and_help_for_each_parameter(name):
    command = COMMANDS[name]
    assert re.search(f"Example: .*dualcap {name}", command.help)
    assert [param.name for param in command.params if len((param.help or "").split()) < 3] == []
