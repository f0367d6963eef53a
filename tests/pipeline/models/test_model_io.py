"""Saving and loading model directories and ensemble directories."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from pipeline.common.errors import DualcapError
from pipeline.models.model_io import SavedModel, load_ensemble, write_ensemble_manifest
from pipeline.models.params import ModelParams
from pipeline.text.vocabulary import Vocabulary
from tests.support.models import FEATURE_CONFIGS, TOY_PARAMS

CPU = torch.device("cpu")


def save_model(directory, words=("é", "b")):
    saved = SavedModel.from_config(ModelParams(**TOY_PARAMS), Vocabulary(words), FEATURE_CONFIGS)
    saved.training.append({"phase": "xe", "validation": {"beam_size": 2}})
    directory.mkdir(exist_ok=True)
    saved.save(directory)
    return saved


def test_saved_model_round_trips(tmp_path):
    expected = save_model(tmp_path)
    actual = SavedModel.load(tmp_path, SimpleNamespace(device=CPU, feature_configs=FEATURE_CONFIGS))
    assert_close(actual.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)
    assert actual.vocabulary.words == ["é", "b"]
    assert actual.training == expected.training


def test_load_rejects_different_features(tmp_path):
    save_model(tmp_path)
    configs = FEATURE_CONFIGS | {"grids": FEATURE_CONFIGS["grids"].replace(extractor="other")}
    with pytest.raises(DualcapError, match="trained on other grids"):
        SavedModel.load(tmp_path, SimpleNamespace(device=CPU, feature_configs=configs))


@pytest.mark.parametrize("filename", ["model.safetensors", "vocabulary.json", "model.json"])
def test_load_rejects_a_truncated_file(tmp_path, filename):
    save_model(tmp_path)
    path = tmp_path / filename
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(DualcapError, match=f"{filename} is missing or damaged"):
        SavedModel.from_directory(tmp_path, CPU)


def test_load_ensemble_reads_a_model_directory_and_an_ensemble_directory(tmp_path):
    expected = [save_model(tmp_path / name).model.state_dict() for name in ("a", "b")]
    write_ensemble_manifest(tmp_path, ["a", "b"], {"beam_size": 7})
    members, search_params = load_ensemble(tmp_path, CPU)
    assert_close([member.model.state_dict() for member in members], expected)
    assert search_params == {"beam_size": 7}
    members, search_params = load_ensemble(tmp_path / "a", CPU)
    assert len(members) == 1
    assert search_params == {"beam_size": 2}


def test_load_ensemble_rejects_different_vocabularies(tmp_path):
    save_model(tmp_path / "a", ["é", "b"])
    save_model(tmp_path / "b", ["b", "é"])
    write_ensemble_manifest(tmp_path, ["a", "b"], {})
    with pytest.raises(DualcapError, match="different vocabularies"):
        load_ensemble(tmp_path, CPU)
