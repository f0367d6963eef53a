import re
import shutil

import pytest

from pipeline.config import PipelineParams
from stages.cli.params_file import flatten_params, write_params
from stages.cli.presets import (
    apply_preset,
    build_import_params,
    read_preset,
    read_preset_descriptions,
    resolve_params,
)
from stages.common.yaml_io import read_yaml
from tests.support.imports import ROOT
from tests.support.in_process import InProcessWorkspace

FUSION_WITH_PARAMS = """
from ...common.schema import BaseParams
from .cascade import Fusion


class Params(BaseParams):
    gain: float = 0.5
    depth: int
"""


@pytest.fixture
def params_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copyfile(ROOT / "params.yaml", tmp_path / "params.yaml")


def read_comments(path):
    return re.findall("#.*", path.read_text())


@pytest.mark.parametrize("name", sorted(read_preset_descriptions().keys() - {"demo"}))
def test_preset_holds_only_values_that_differ_from_the_defaults(name):
    defaults = flatten_params(PipelineParams().model_dump())
    assert [item for item in flatten_params(read_preset(name)) if item in defaults] == []


@pytest.mark.parametrize("name", read_preset_descriptions())
@pytest.mark.slow
def test_preset_keeps_comments_and_resets_every_other_value(params_path, name):
    original = params_path.read_text()
    params_path.write_text(original.replace("seeds: [1]", "seeds: [5, 6]") + "  unknown: 1\n")
    apply_preset(name)
    assert read_yaml(params_path) == resolve_params(read_preset(name))
    assert read_comments(params_path) == read_comments(ROOT / "params.yaml")
    apply_preset("demo")
    assert params_path.read_text() == original


def test_preset_keeps_the_users_data_params_but_no_coco_subset(params_path):
    def switch_to_dcct(preset, *layers):
        write_params(params_path, resolve_params(read_preset(preset), *layers))
        apply_preset("dcct")
        return PipelineParams(**read_yaml(params_path))

    params = switch_to_dcct("coco-small", build_import_params({}, {"regions": "a.tsv"}))
    assert params.regions.file == "a.tsv"
    assert params.download.coco.train_images is None

    download = {"source": "folder", "images": "presets/unused", "captions": "${a.csv"}
    other_sections = {"tokenizer": "unicode", "catalog": {"val_share": 0.2}}
    params = switch_to_dcct(
        "small", build_import_params(download, {"regions": "a.tsv"}), other_sections
    )
    assert params.download.captions == "${a.csv"
    assert params.tokenizer == "unicode"
    assert params.catalog.val_share == 0.2
    assert params.grids.extractor == "none"
    assert params.model.fusion == "cascade"
    assert params.model.width == 512


def test_imported_features_override_a_presets_bf16_and_crop():
    crop = {"grids": {"resize": "crop"}, "model": {"encoder": "dlct"}}
    imported = build_import_params({}, {"grids": "a.hdf5"})
    values = resolve_params(read_preset("dcct-fast"), crop, imported)
    assert values["grids"]["precision"] == "fp32"
    assert values["regions"]["precision"] == "bf16"


def test_preset_does_not_import_the_file_of_a_disabled_stream(params_path):
    disabled = {"regions": {"extractor": "none", "file": "a.tsv"}, "model": {"fusion": "cascade"}}
    write_params(params_path, resolve_params(disabled))
    apply_preset("tiny")
    assert read_yaml(params_path) == resolve_params(read_preset("tiny"))


def test_reward_weights_take_their_default_only_when_omitted():
    assert resolve_params({"scst": {"reward": {"cider": 2}}})["scst"]["reward"] == {"cider": 2.0}
    assert resolve_params({"scst": {"method": "sample"}})["scst"]["reward"] == {"cider": 1.0}


def test_write_params_keeps_a_sections_comment_when_keys_above_it_change(params_path):
    params_path.write_text("a:\n  b:\n    old: 1\n\n# About c.\nc: 2  # Inline.\n")
    write_params(params_path, {"a": {"b": {"new": 1}, "added": {"x": [1]}}, "c": 3})
    assert params_path.read_text() == (
        "a:\n  b:\n    new: 1\n  added:\n    x: [1]\n\n# About c.\nc: 3  # Inline.\n"
    )


@pytest.mark.slow
def test_preset_resets_an_extensions_params_and_keeps_those_without_a_default(tmp_path):
    workspace = InProcessWorkspace(tmp_path / "workspace").init("--preset", "tiny")
    (workspace.directory / "pipeline/models/fusions/gated.py").write_text(FUSION_WITH_PARAMS)
    workspace.set_param("model.fusion", "gated")
    output = workspace.run("python", "-m", "stages.check", fails=True)
    assert "model.gated.depth: this param has no default" in output
    workspace.set_param("model.gated", {"gain": 0.9, "depth": 3})
    workspace.run("dualcap", "preset", "small")
    model = read_yaml(workspace.directory / "params.yaml")["model"]
    assert model["gated"] == {"gain": 0.5, "depth": 3}
    assert model["width"] == 256
