"""Workspaces and modules that users made with the release of commit d51aed7 keep working."""

import io
import shutil
import subprocess
import tarfile

import pytest
from safetensors.torch import load_file

from tests.support.captioning import (
    MODEL,
    caption_with_api,
    caption_with_command,
    read_test_predictions,
)
from tests.support.imports import ROOT
from tests.support.workspaces import Workspace

pytestmark = pytest.mark.slow

RELEASE_COMMIT = "d51aed7"
GATED_FUSION = ROOT / "tests/formats/1/gated_fusion.py.txt"
"""The module of that release's fifth tutorial, verbatim."""


@pytest.fixture(scope="module")
def release_workspace(tmp_path_factory):
    """A tiny workspace that the release's `dualcap init` created, after `dvc repro`."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the git history lacks {RELEASE_COMMIT}: {archive.stderr.decode().strip()}")
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory / "code", filter="data")
    workspace = Workspace(directory / "workspace")
    command = ["python", "-m", "dualcap", "init", workspace.directory, "--preset", "tiny"]
    workspace.run(*command, cwd=directory / "code")
    assert (workspace.directory / "pipeline/captioning/photos.py").is_file()
    assert workspace.run_repro()[-3:] == ["evaluate", "report", "test2014"]
    return workspace


def test_release_workspace_captions_under_the_current_launcher(release_workspace):
    images, expected = read_test_predictions(release_workspace)
    assert caption_with_command(release_workspace, images) == expected


@pytest.mark.parametrize("module", ["dualcap", "pipeline.captioning.photos"])
def test_release_workspace_captions_through_the_python_api(release_workspace, module):
    images, expected = read_test_predictions(release_workspace)
    assert caption_with_api(release_workspace, images, module) == expected


def test_release_workspace_has_a_default_model_and_raises_dualcap_error(release_workspace):
    code = (
        "import dualcap\n"
        "try: dualcap.Captioner()('missing.png')\n"
        "except dualcap.DualcapError as error: print(error)"
    )
    output = release_workspace.run("python", "-c", code)
    assert "the best on validation" in output
    assert "missing.png: No such file" in output


def test_release_tutorial_fusion_trains_and_captions_unchanged(tmp_path):
    workspace = Workspace(tmp_path / "workspace").init("--preset", "tiny")
    shutil.copyfile(GATED_FUSION, workspace.directory / "pipeline/models/fusions/gated.py")
    workspace.set_param("model.fusion", "gated")
    assert "report" in workspace.run_repro()
    weights = load_file(workspace.directory / MODEL / "seed-1/model.safetensors")
    assert any(key.endswith("fusion.gate.weight") for key in weights)
    assert workspace.read_json("metrics/test.json")["scst"]["BLEU-1"] > 10
    images, expected = read_test_predictions(workspace)
    assert caption_with_command(workspace, images) == expected
    assert caption_with_api(workspace, images) == expected
