"""The wheel, installed in an environment without this checkout."""

import os
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.imports import ROOT
from tests.support.workspaces import STAGES, Workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    Workspace(directory).run("python", "-m", "build", "--no-isolation", "--outdir", ".", ROOT)
    [path] = directory.glob("*.whl")
    return path


@pytest.fixture
def project(wheel, tmp_path):
    """A directory that is no workspace, whose commands use an environment with the wheel."""
    venv.create(tmp_path / "env")
    bin_directory = tmp_path / "env/bin"
    project = Workspace(tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", bin_directory / "python"]
    project.run(*pip, "install", "--no-deps", wheel)
    # Reuse the dependencies. Nested .pth files are not read, so the checkout stays off sys.path.
    [site_packages] = tmp_path.glob("env/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    project.env["PATH"] = f"{bin_directory}{os.pathsep}{project.env['PATH']}"
    return project


def test_wheel_has_one_top_level_package_with_type_information(wheel):
    members = zipfile.ZipFile(wheel).namelist()
    top_level_names = {member.split("/")[0] for member in members}
    assert {name for name in top_level_names if not name.endswith(".dist-info")} == {"dualcap"}
    assert "dualcap/py.typed" in members


def test_installed_wheel_creates_a_workspace_and_captions_outside_it(project):
    code = (
        "from dualcap import DualcapError; from importlib.util import find_spec; "
        "print(DualcapError.__module__, find_spec('pipeline'), find_spec('stages'))"
    )
    assert project.run("python", "-c", code) == "dualcap.pipeline.common.errors None None\n"

    workspace = Workspace(project.directory / "new")
    workspace.env = project.env
    assert workspace.init("--preset", "tiny").run_repro() == STAGES
    assert workspace.read_json("metrics/test.json")["xe"]["BLEU-1"] > 10

    expected = workspace.read_json("data/predictions/xe-seed-1-test.json")[0]["caption"]
    model = "new/data/captioners/xe-seed-1"
    image = "new/data/download/scenes/test-0000.png"
    (project.directory / "pipeline.py").write_text("NAME = 'unrelated'")
    code = (
        f"from dualcap import Captioner; print(Captioner({model!r})({image!r})); "
        "import pipeline; print(pipeline.NAME)"
    )
    assert project.read_stdout("python", "-c", code).splitlines() == [expected, "unrelated"]
    assert (
        project.read_stdout("dualcap", "caption", image, "--model", model)
        == f"{image}\t{expected}\n"
    )
