"""The training stages' checkpoint keys, feature statistics and vocabulary check."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from torch.testing import assert_close

from pipeline.features.reader import FeatureSet
from stages.common import paths

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def xe_template(tiny_template, tmp_path_factory):
    workspace = tiny_template.copy_to(tmp_path_factory.mktemp("training") / "workspace")
    workspace.set_param("xe.max_epochs", 1)
    workspace.set_param("xe.batch_images", 12)
    workspace.set_param("model.standardise", True)
    workspace.run_stages("train_xe")
    return workspace


@pytest.mark.parametrize(
    ("param", "value", "upstream_stages", "resumes"),
    [
        ("xe.max_epochs", 2, [], True),
        ("precision", "bf16", [], False),
        ("validation.beam_size", 2, [], False),
        ("regions.max_regions", 2, ["regions"], False),
        ("vocab.min_count", 9, ["vocab"], False),
    ],
)
def test_xe_resumes_only_if_max_epochs_changed(
    xe_template, tmp_path, param, value, upstream_stages, resumes
):
    workspace = xe_template.copy_to(tmp_path / "workspace")
    workspace.set_param(param, value)
    assert ("xe: resuming" in workspace.run_stages(*upstream_stages, "train_xe")) == resumes


def test_standardization_uses_only_the_training_images(xe_template):
    feature_set = FeatureSet(xe_template.directory / paths.FEATURES["grids"])
    train_ids = [image_id for image_id in feature_set.image_ids if image_id.startswith("train")]
    tokens = np.concatenate(
        [feature_set.get_arrays(image_id)["features"] for image_id in train_ids]
    )
    weights = load_file(
        xe_template.directory / paths.get_model_directory(1, "xe") / "model.safetensors"
    )
    assert_close(weights["scalings.grids.mean"], tokens.mean(0, np.float32))


def test_scst_restarts_after_a_reward_weight_changed_and_records_it(tiny_workspace):
    assert "scst: resuming" in tiny_workspace.run_stages("train_scst")
    tiny_workspace.set_param("scst.reward", {"cider": 2.0})
    assert "scst: resuming" not in tiny_workspace.run_stages("train_scst")
    manifest = tiny_workspace.read_json(paths.get_model_directory(1, "scst") / "model.json")
    assert manifest["training"][-1]["params"]["reward"] == {"cider": 2.0}


def test_scst_rejects_a_model_with_another_vocabulary(tiny_workspace):
    path = tiny_workspace.directory / paths.VOCAB / "vocabulary.json"
    path.write_text(json.dumps(json.loads(path.read_text())[::-1]))
    assert "another vocabulary" in tiny_workspace.run_stages("train_scst", fails=True)
