"""The five examples of docs/extending.md, together in one workspace, through the real dvc."""

import re
import shutil

import pandas as pd
import pytest
from ruamel.yaml import YAML

from pipeline.features.reader import FeatureSet
from tests.support.captioning import (
    MODEL,
    caption_with_api,
    caption_with_command,
    read_test_predictions,
)
from tests.support.imports import ROOT
from tests.support.workspaces import STAGES, Workspace

pytestmark = pytest.mark.slow

EXTENSION_FILES = [
    "pipeline/evaluation/metrics/brevity.py",
    "pipeline/extractors/colors.py",
    "pipeline/models/encoders/recurrent.py",
    "pipeline/models/fusions/weighted.py",
    "pipeline/training/rewards/repetition.py",
]
XE_WEIGHTS = "data/models/seed-1/xe/model.safetensors"
STAGES_AFTER_TRAINING = ["predict", "evaluate", "report"]


def read_code_blocks(language):
    page = (ROOT / "docs/extending.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """The page's workspace with the page's params, after `dvc repro`. Do not modify it."""
    parent = Workspace(tmp_path_factory.mktemp("extensions"))
    parent.run("bash", "-ec", "".join(read_code_blocks("sh")).replace(" && ", "\n"))
    workspace = Workspace(parent.directory / "extensions")
    [params] = read_code_blocks("yaml")
    for section, values in YAML(typ="safe").load(params).items():
        for key, value in values.items():
            workspace.set_param(f"{section}.{key}", value)
    changes = workspace.run("git", "status", "--porcelain").splitlines()
    assert changes == [" M params.yaml", *(f"?? {file}" for file in EXTENSION_FILES)]
    assert workspace.run_repro() == STAGES
    return workspace


@pytest.fixture
def workspace(baseline, tmp_path):
    return Workspace(shutil.copytree(baseline.directory, tmp_path / "copy"))


def test_extractor_param_sets_the_grid_and_reruns_only_its_stream(baseline, workspace):
    def read_grid_shape(workspace):
        grids = FeatureSet(workspace.directory / "data/grids")
        return grids.get_arrays("test-0000.png")["features"].shape

    workspace.set_param("grids.colors.cells_per_side", 2)
    expected = ["grids", "train_xe@1", "train_scst@1", *STAGES_AFTER_TRAINING, "test2014"]
    assert workspace.run_repro() == expected
    assert read_grid_shape(baseline) == (3 * 3, 3)
    assert read_grid_shape(workspace) == (2 * 2, 3)


@pytest.mark.parametrize(
    ("param", "value"),
    [("model.recurrent.iteration_count", 1), ("model.weighted.grid_weight", 0.2)],
    ids=["encoder", "fusion"],
)
def test_model_param_changes_the_weights_and_reruns_from_xe(baseline, workspace, param, value):
    workspace.set_param(param, value)
    assert workspace.run_repro() == ["train_xe@1", "train_scst@1", *STAGES_AFTER_TRAINING]
    assert "resuming" not in workspace.log
    assert workspace.read_outputs()[XE_WEIGHTS] != baseline.read_outputs()[XE_WEIGHTS]


def test_reward_param_changes_the_reward_and_reruns_from_scst(baseline, workspace):
    def read_mean_reward(workspace):
        return pd.read_csv(workspace.directory / "plots/scst-seed-1.csv")["reward"].dropna().item()

    workspace.set_param("scst.repetition.ngram_size", 50)  # longer than any caption, so no penalty
    assert workspace.run_repro() == ["train_scst@1", *STAGES_AFTER_TRAINING]
    assert read_mean_reward(workspace) > read_mean_reward(baseline)


def test_metric_param_sets_the_score_and_reruns_from_evaluate(baseline, workspace):
    _, captions = read_test_predictions(baseline)
    word_counts = pd.Series([len(caption.split()) for caption in captions])
    baseline_score = baseline.read_json("metrics/test.json")["scst"]["Short"]
    assert baseline_score == pytest.approx(100 * (word_counts <= 10).mean(), abs=1e-3)
    assert "Short" in (baseline.directory / "data/summary.txt").read_text()

    workspace.set_param("evaluate.brevity.max_words", int(word_counts.min()) - 1)
    assert workspace.run_repro() == ["evaluate", "report"]
    assert workspace.read_json("metrics/test.json")["scst"]["Short"] == 0 < baseline_score


def test_invalid_extension_param_is_rejected_by_name(workspace):
    workspace.set_param("model.weighted.grid_weight", 2)
    assert "model.weighted.grid_weight" in workspace.run("dvc", "repro", fails=True)


def test_command_and_api_caption_with_the_extensions_inside_the_workspace(baseline):
    images, expected = read_test_predictions(baseline)
    assert caption_with_command(baseline, images) == expected
    assert caption_with_api(baseline, images) == expected


def test_model_with_extensions_fails_elsewhere_with_one_line(baseline, tmp_path):
    shutil.copytree(baseline.directory / MODEL, tmp_path / "model")
    image = baseline.directory / "data/download/scenes/test-0000.png"
    output = Workspace(tmp_path).run("dualcap", "caption", image, "--model", "model", fails=True)
    assert output == (
        "Error: model/seed-1 needs the encoder 'recurrent': use it inside the workspace that has "
        "pipeline/models/encoders/recurrent.py.\n"
    )
