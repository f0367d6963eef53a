"""Which copy of the library `dualcap` imports. Each case needs a new interpreter."""

import shutil
import subprocess
import sys

import pytest

from dualcap.code_root import CODE_ROOT_MARKERS
from tests.support.imports import ROOT

PRINT_LIBRARY_COPIES = """
from dualcap import DualcapError
import sys
[module] = [m for name, m in sys.modules.items() if name.endswith("pipeline.common.errors")]
assert module.DualcapError is DualcapError
print(module.__name__.removesuffix(".common.errors"), module.__file__)
"""


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def create_code_root(directory):
    """Create the markers of a code root, and a library that has only `DualcapError`."""
    modules = ("__init__.py", "inference.py", "common/__init__.py")
    create_files(directory, *CODE_ROOT_MARKERS, *(f"pipeline/{name}" for name in modules))
    shutil.copy(ROOT / "pipeline/common/errors.py", directory / "pipeline/common")
    return directory


class Installation:
    """The dualcap package in the layout of a wheel or of a checkout."""

    def __init__(self, directory, layout):
        self.directory = directory
        self.is_wheel = layout == "wheel"
        ignore = shutil.ignore_patterns("pretrained", "__pycache__")
        package = shutil.copytree(ROOT / "dualcap", directory / "dualcap", ignore=ignore)
        self.code_root = create_code_root(package if self.is_wheel else directory)

    def import_library(self, cwd, script_directory, before="", after=""):
        """Import `DualcapError` in a script, and return its library's name and code root."""
        script_directory.mkdir(exist_ok=True)
        script = script_directory / "script.py"
        script.write_text(f"{before}\n{PRINT_LIBRARY_COPIES}\n{after}")
        command = [sys.executable, "-S", script]  # without site-packages, and so this checkout
        env = {"PYTHONPATH": str(self.directory)}
        name, file = subprocess.check_output(command, cwd=cwd, env=env, text=True).split()
        return name, file.removesuffix("/pipeline/common/errors.py")


@pytest.fixture(params=["wheel", "checkout"])
def installation(request, tmp_path):
    return Installation(tmp_path / "installed", request.param)


@pytest.fixture
def workspace(tmp_path):
    return create_code_root(tmp_path / "workspace")


def test_outside_a_workspace_the_installed_library_is_imported_once(installation, tmp_path):
    if installation.is_wheel:
        expected_name = "dualcap.pipeline"
        check = "import importlib.util; assert importlib.util.find_spec('pipeline') is None"
    else:
        expected_name = "pipeline"
        check = "import importlib.util; assert importlib.util.find_spec('dualcap.pipeline') is None"
    actual = installation.import_library(tmp_path, tmp_path, after=check)
    assert actual == (expected_name, str(installation.code_root))


@pytest.mark.parametrize("script_directory", [".", "scripts", ".."])
def test_inside_a_workspace_its_library_is_imported(installation, workspace, script_directory):
    check = "import pipeline.common.errors as errors; assert errors.DualcapError is DualcapError"
    cwd = workspace / "stages"
    actual = installation.import_library(cwd, workspace / script_directory, after=check)
    assert actual == ("pipeline", str(workspace))


def test_library_that_is_already_imported_is_reused(installation, workspace, tmp_path):
    other_workspace = create_code_root(tmp_path / "other")
    actual = installation.import_library(other_workspace, workspace, before="import pipeline")
    assert actual == ("pipeline", str(workspace))


@pytest.mark.parametrize("in_workspace", [False, True])
@pytest.mark.parametrize("before", ["", "import pipeline"])
@pytest.mark.parametrize(
    "user_files",
    [["pipeline.py"], ["pipeline/__init__.py", "pipeline/inference.py"]],
    ids=["module", "package"],
)
def test_unrelated_pipeline_package_keeps_its_name(
    installation, workspace, tmp_path, user_files, before, in_workspace
):
    project = create_files(tmp_path / "project", *user_files)
    check = f"import pipeline; assert pipeline.__file__ == {str(project / user_files[0])!r}"
    cwd = workspace if in_workspace else project
    expected_root = workspace if in_workspace else installation.code_root
    actual = installation.import_library(cwd, project, before, check)
    assert actual == ("dualcap.pipeline", str(expected_root))


def test_workspace_without_the_inference_module_uses_the_installed_library(installation, workspace):
    (workspace / "pipeline/inference.py").unlink()
    actual = installation.import_library(workspace, workspace)
    assert actual == ("dualcap.pipeline", str(installation.code_root))


def test_importing_dualcap_imports_no_library_or_dependency():
    code = "import dualcap, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=ROOT, text=True)
    assert [name for name in modules.split() if "dualcap" in name or "pipeline" in name] == [
        "dualcap"
    ]
