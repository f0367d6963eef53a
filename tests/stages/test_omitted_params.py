"""A params.yaml of an earlier release, which omits newer keys, works without a merge."""

import shutil

import pytest

from pipeline.config import PipelineParams, merge_params
from stages.cli.ablate import build_overrides
from stages.cli.params_file import flatten_params, write_params
from stages.cli.presets import read_preset, resolve_params
from stages.common.dvc_yaml import VARIABLE_PATTERN
from stages.common.stage import Stage
from stages.common.yaml_io import read_yaml
from tests.support.imports import ROOT
from tests.support.in_process import InProcessWorkspace

OLD_PARAMS_PATH = ROOT / "tests/formats/1/params.yaml"


@pytest.fixture
def workspace(tmp_path):
    """A workspace whose params.yaml is the earlier release's, with the values of `tiny`."""
    workspace = InProcessWorkspace(tmp_path / "workspace").init("--preset", "tiny")
    path = shutil.copyfile(OLD_PARAMS_PATH, workspace.directory / "params.yaml")
    write_params(path, merge_params(read_yaml(path), read_preset("tiny")))
    assert "min_epoch_steps" not in read_yaml(path)["xe"]
    return workspace


def test_dvc_yaml_requires_no_key_that_the_earlier_release_lacks():
    old_values = read_yaml(OLD_PARAMS_PATH)
    required = set(VARIABLE_PATTERN.findall((ROOT / "dvc.yaml").read_text())) - {"item"}
    for stage in read_yaml(ROOT / "dvc.yaml")["stages"].values():
        required.update(stage.get("do", stage).get("params", []))
    assert {"seeds", "xe", "regions.file"} <= required
    assert required <= {*old_values, *dict(flatten_params(old_values))}


@pytest.mark.slow
def test_earlier_releases_params_give_the_same_outputs(workspace, tiny_template, monkeypatch):
    workspace.run_stages()
    for path in ("data/models/seed-1/scst/model.safetensors", "metrics/test.json"):
        assert (workspace.directory / path).read_bytes() == (
            tiny_template.directory / path
        ).read_bytes()
    monkeypatch.chdir(workspace.directory)
    assert Stage("train_xe", 1).get_value("xe")["min_epoch_steps"] == 1


def test_omitted_key_that_dvc_yaml_names_is_refused(workspace):
    values = read_yaml(workspace.directory / "params.yaml")
    del values["vocab"], values["grids"]["detectron2"]
    write_params(workspace.directory / "params.yaml", values)
    expected = "params.md:\n  grids.detectron2.config_folder\n  vocab\n"
    assert workspace.run_dualcap("doctor", fails=True).output.endswith(expected)
    assert workspace.run_stages("inputs", fails=True).endswith(expected)


def test_preset_adds_the_omitted_keys(workspace):
    workspace.run_dualcap("preset", "small")
    assert read_yaml(workspace.directory / "params.yaml") == resolve_params(read_preset("small"))


def test_dvc_applies_ablation_overrides_to_omitted_keys(tmp_path):
    from dvc.utils.hydra import apply_overrides

    path = shutil.copyfile(OLD_PARAMS_PATH, tmp_path / "params.yaml")
    current = resolve_params(read_yaml(path))
    row = {"grids": {"pool_size": 7}, "xe": {"min_epoch_steps": 9, "rate_factors": [0.5]}}
    expected = resolve_params(current, row)
    overrides = build_overrides(expected, current)
    assert len(overrides) == 3
    apply_overrides(path, overrides)
    assert PipelineParams(**read_yaml(path)).model_dump() == expected


@pytest.mark.slow
def test_dvc_runs_the_earlier_releases_params_and_sets_an_omitted_key(workspace):
    assert workspace.run_repro("grids") == ["inputs", "download", "catalog", "grids"]
    assert workspace.run_repro("grids") == []
    workspace.commit()
    workspace.run("dvc", "exp", "run", "download", "-S", "xe.min_epoch_steps=9", fails=True)
    workspace.run("dvc", "exp", "run", "download", "-S", "++xe.min_epoch_steps=9")
    assert read_yaml(workspace.directory / "params.yaml")["xe"]["min_epoch_steps"] == 9
