"""Edits to helper modules never leave stale outs, and unrelated edits discard no work."""

import shutil

import pytest

from tests.support.in_process import InProcessWorkspace

pytestmark = pytest.mark.slow  # the edited code runs only in a new process

SEEDED_EXTRACTOR_PATH = "pipeline/extractors/seeded.py"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    workspace = InProcessWorkspace(tmp_path_factory.mktemp("code") / "new").init("--preset", "tiny")
    workspace.set_param("xe.max_epochs", 1)
    for stage in ("download", "catalog", "grids", "regions", "vocab"):
        run_stage(workspace, stage)
    return workspace


@pytest.fixture
def workspace(template, tmp_path):
    return template.copy_to(tmp_path / "copy")


def run_stage(workspace, name, fails=False):
    return workspace.run("python", "-m", f"stages.{name}", fails=fails)


def append_code(workspace, path, code):
    assert "helper" in path or (workspace.directory / path).exists()
    with (workspace.directory / path).open("a") as file:
        file.write(f"\n{code}\n")


@pytest.mark.parametrize(
    ("helper", "statement"),
    [
        ("helper.py", "import helper"),
        ("stages/helper.py", "def load(): from stages import helper"),
        ("pipeline/helper.py", "__import__('pipeline.' + 'helper')"),
        ("pipeline/training/params.py", "from ..training import params"),
    ],
)
def test_module_outside_the_deps_is_refused_by_name(workspace, helper, statement):
    append_code(workspace, helper, "VALUE = 1")
    append_code(workspace, "pipeline/text/vocabulary.py", statement)
    shutil.rmtree(workspace.directory / "data/vocab")
    output = run_stage(workspace, "vocab", fails=True)
    assert helper in output.partition("deps in dvc.yaml:")[2].split()
    assert not (workspace.directory / "data/vocab").exists()


@pytest.mark.parametrize(
    "statement",
    [
        "from ..common.helper import SEED",
        "SEED = __import__('pipeline.common.' + 'helper', fromlist=['SEED']).SEED",
    ],
)
def test_edit_to_an_extractors_helper_extracts_again(workspace, statement):
    source = workspace.directory / SEEDED_EXTRACTOR_PATH
    source.write_text(source.read_text().replace("RandomState(0)", "RandomState(SEED)"))
    source.write_text(source.read_text().replace("\nimport numpy", f"\n{statement}\nimport numpy"))
    shards = []
    for code in ("SEED = 1", "SEED = 22"):
        append_code(workspace, "pipeline/common/helper.py", code)
        assert "Extracting 36 of 36" in run_stage(workspace, "grids")
        shards.append(workspace.read_json("data/grids/manifest.json")["shards"])
    assert shards[0] != shards[1]
    assert "Extracting 0 of 36" in run_stage(workspace, "grids")


def test_edits_to_comments_and_other_extractors_extract_nothing(workspace):
    source = workspace.directory / SEEDED_EXTRACTOR_PATH
    source.write_text(source.read_text().replace('"""', '"""Edited. ', 1) + "# A comment.\n")
    for path in ("extractors/clip.py", "extractors/importers/tsv.py", "common/errors.py"):
        append_code(workspace, f"pipeline/{path}", "EDITED = True")
    append_code(workspace, "stages/common/stage.py", "EDITED = True")
    assert "Extracting 0 of 36" in run_stage(workspace, "grids")


def test_checkpoint_key_covers_only_the_code_that_training_imports(workspace):
    helper = "pipeline/models/encoders/helper.py"
    append_code(workspace, helper, "VALUE = 1")
    append_code(workspace, "pipeline/models/encoders/dcfe.py", "def load(): from . import helper")
    run_stage(workspace, "train_xe")
    for path in ("training/scst.py", "extractors/seeded.py", "models/encoders/dlct.py"):
        append_code(workspace, f"pipeline/{path}", "EDITED = True")
    assert "resuming" in run_stage(workspace, "train_xe")
    append_code(workspace, helper, "VALUE = 2")
    assert "resuming" not in run_stage(workspace, "train_xe")
