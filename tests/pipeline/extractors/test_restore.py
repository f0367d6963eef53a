"""Comparing params with a stored feature config, and rebuilding its extractor."""

import sys

import pytest

from pipeline.common.errors import DualcapError
from pipeline.extractors.common.params import GridParams, RegionParams
from pipeline.extractors.common.restore import find_param_mismatches, restore_extractor
from pipeline.features.config import FeatureConfig

VINVL_FIELDS = {"extractor": "vinvl", **RegionParams().vinvl.model_dump(), "max_regions": 10}


@pytest.mark.parametrize(
    ("params", "fields", "expected"),
    [
        (GridParams(), {"extractor": "clip"}, []),
        (GridParams(), None, ["grids.extractor: must be none"]),
        (GridParams(layer=-2), {"extractor": "clip"}, ["grids.layer: must be -1"]),
        (GridParams(), {"extractor": "clip", "pool_size": 7}, ["grids.pool_size: must be 7"]),
        (GridParams(extractor="timm", weights="unused"), {"extractor": "timm"}, []),
        (GridParams(extractor="seeded", layer=-2), {"extractor": "seeded"}, []),
        (
            RegionParams(precision="bf16"),
            {"extractor": "detr"},
            ["regions.precision: must be fp32"],
        ),
        (RegionParams(extractor="vinvl", short_side=64), VINVL_FIELDS, []),
        (
            RegionParams(extractor="vinvl", vinvl={"short_side": 64}),
            VINVL_FIELDS,
            ["regions.vinvl.short_side: must be 600"],
        ),
        (
            RegionParams(),
            {"extractor": "import", "max_regions": 36},
            ["regions.extractor: must be import", "regions.max_regions: must be 36"],
        ),
    ],
)
def test_find_param_mismatches_lists_only_params_that_affect_features(params, fields, expected):
    config = fields and FeatureConfig(**fields)
    actual = list(find_param_mismatches(params, config, "base"))
    assert actual == [f"{message}, as in base" for message in expected]


def test_restore_extractor_rejects_imported_features(tmp_path):
    with pytest.raises(DualcapError, match="trained on imported grids"):
        restore_extractor(tmp_path, "grids", FeatureConfig(extractor="import"))


def test_restore_extractor_names_a_field_that_it_cannot_reproduce(tmp_path):
    with pytest.raises(DualcapError, match=r"grid: expected \[4, 4\], got \[3, 3\]"):
        restore_extractor(tmp_path, "grids", FeatureConfig(extractor="seeded", grid=[4, 4]))


def test_restore_extractor_loads_no_path_that_a_feature_config_names(tmp_path, monkeypatch):
    def fail_with_params(_, params):
        raise DualcapError(f"{params.local_weights} {params.file}")

    monkeypatch.setattr("pipeline.extractors.detr.RegionExtractor.__init__", fail_with_params)
    config = FeatureConfig(extractor="detr", local_weights=str(tmp_path), file=str(tmp_path))
    with pytest.raises(DualcapError, match=r"^presets/unused presets/unused$"):
        restore_extractor(tmp_path, "regions", config)


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("config.json", '{"attn_implementation": "owner/kernel"}', "sets attn_implementation"),
        ("config.json", '{"_attn_implementation_internal": "a/b"}', "sets _attn_implementation"),
        ("config.json", '{"backbone_config": {"auto_map": {}}}', "sets auto_map"),
        ("config.json", '{"backbone_config": {"backbone": "local-dir:a"}}', "sets backbone"),
        ("config.json", '{"transformers_weights": "a.bin"}', "sets transformers_weights"),
        ("config.json", "{", "is not valid JSON"),
        ("adapter_config.json", "{}", "has adapter_config.json"),
    ],
)
def test_restore_extractor_rejects_detr_files_that_refer_elsewhere(
    tmp_path, monkeypatch, filename, content, message
):
    monkeypatch.setitem(sys.modules, "transformers", None)  # the check precedes its import
    directory = tmp_path / "weights/regions"
    directory.mkdir(parents=True)
    for name, text in (
        {"config.json": "{}", "model.safetensors": ""} | {filename: content}
    ).items():
        (directory / name).write_text(text)
    with pytest.raises(DualcapError, match=message):
        restore_extractor(tmp_path, "regions", FeatureConfig(extractor="detr"))


@pytest.mark.slow
def test_restore_extractor_builds_only_timms_own_architectures(tmp_path):
    (tmp_path / "weights/grids").mkdir(parents=True)
    (tmp_path / "weights/grids/model.safetensors").touch()
    config = FeatureConfig(extractor="timm", model=f"local-dir:{tmp_path}")
    with pytest.raises(DualcapError, match="timm has no model 'local-dir:"):
        restore_extractor(tmp_path, "grids", config)
