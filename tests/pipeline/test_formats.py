"""Stored features and models must stay readable. The files in tests/formats are never rewritten."""

import json
import shutil

import pytest
import torch

from dualcap import Captioner, DualcapError
from pipeline.generation.ensemble import Ensemble
from pipeline.models.inputs import FeatureLoader
from tests.support.imports import ROOT

VERSION_1 = ROOT / "tests/formats/1"
CPU = torch.device("cpu")
IMAGE_IDS = ["test-0000.png", "test-0001.png"]
EXPECTED_CAPTIONS = ["a big purple triangle next triangle", "a big purple triangle"]


@pytest.fixture
def feature_loader():
    directories = {stream: VERSION_1 / stream for stream in ("regions", "grids")}
    return FeatureLoader(directories, IMAGE_IDS, CPU)


def test_version_1_features_load_with_their_recorded_values(feature_loader):
    regions, grids = feature_loader.load_batch(IMAGE_IDS).values()
    assert regions.valid_mask.sum(1).tolist() == [7, 7]
    assert grids.valid_mask.sum(1).tolist() == [9, 9]
    assert regions.tokens.double().sum((1, 2)).tolist() == [0.15370416641235352, 24.71289825439453]
    assert grids.tokens.double().sum((1, 2)).tolist() == [-0.391676664352417, 32.89355385303497]
    assert regions.boxes[0, 0].tolist() == pytest.approx([2 / 3, 1 / 3, 1, 2 / 3])


def test_version_1_model_generates_its_recorded_captions(feature_loader):
    ensemble = Ensemble.from_directory(VERSION_1 / "captioner", CPU)
    weights = ensemble.members[0].model.state_dict().values()
    l1_norm = float(sum(tensor.double().abs().sum() for tensor in weights))
    assert l1_norm == pytest.approx(1022.626792)
    assert ensemble.generate_captions(feature_loader, IMAGE_IDS, "") == EXPECTED_CAPTIONS
    assert Captioner(VERSION_1 / "captioner")(VERSION_1 / IMAGE_IDS[0]) == EXPECTED_CAPTIONS[0]


@pytest.mark.parametrize("name", ["captioner.json", "seed-1/model.json"])
def test_newer_format_version_is_rejected_with_the_file_name(tmp_path, name):
    path = shutil.copytree(VERSION_1 / "captioner", tmp_path / "copy") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(DualcapError, match=f"{name} has format 2"):
        Captioner(tmp_path / "copy")
