"""The model that `Captioner()` and `dualcap caption` use by default."""

import hashlib

import pandas as pd
import pytest

from dualcap.code_root import CODE_ROOT_MARKERS
from dualcap.default_model import CAPTIONERS, LOCKFILE, VALIDATION_SCORES, find_default_model
from pipeline.common.errors import DualcapError
from pipeline.common.pretrained import get_bundled_directory
from stages.common import paths
from tests.api.test_code_root import create_files


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(create_files(tmp_path, *CODE_ROOT_MARKERS) / "stages")
    return tmp_path


def test_default_model_paths_are_those_that_the_stages_write():
    assert CAPTIONERS == paths.CAPTIONERS
    assert paths.get_scores_path("val") == VALIDATION_SCORES


def test_default_model_is_the_first_with_the_highest_validation_cider(workspace):
    systems = ["xe-seed-1", "xe-seed-2", "scst-seed-1"]
    scores = pd.DataFrame({"system": systems * 2, "CIDEr": [9, 5, 6, 0, 5, 4]})
    scores.to_parquet(create_files(workspace, VALIDATION_SCORES) / VALIDATION_SCORES)
    md5 = hashlib.md5((workspace / VALIDATION_SCORES).read_bytes()).hexdigest()
    (workspace / LOCKFILE).write_text(f"md5: {md5}")
    assert find_default_model() == workspace / "data/captioners/xe-seed-2"


@pytest.mark.parametrize(
    ("run_files", "message"),
    [
        (["dvc.lock"], "no scored model"),
        (["data/captioners/xe-seed-1/captioner.json", "data/scores/val.parquet"], "dvc repro"),
    ],
)
def test_default_model_is_pretrained_only_until_a_stage_has_run(workspace, run_files, message):
    assert find_default_model() == get_bundled_directory()
    create_files(workspace, *run_files)
    with pytest.raises(DualcapError, match=message):
        find_default_model()
