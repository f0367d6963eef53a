"""A user's extractor: one new file in pipeline/extractors."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydantic import ValidationError

from pipeline.common.errors import DualcapError
from pipeline.common.extensions import SKIP_EXTENSIONS
from pipeline.extractors.common.base import BaseGridExtractor, BaseRegionExtractor
from pipeline.extractors.common.batching import extract_features
from pipeline.extractors.common.params import GridParams, RegionParams
from pipeline.extractors.common.restore import restore_extractor
from pipeline.features.config import FeatureConfig
from tests.support.imports import ROOT

COLORS_MODULE = """
import numpy as np
from PIL import Image

from ..common.schema import BaseParams
from .common.base import BaseGridExtractor


class Params(BaseParams):
    size: int = 2


class GridExtractor(BaseGridExtractor):
    def preprocess(self, image):
        return image.resize((self.params.colors.size,) * 2, Image.Resampling.BOX)

    def extract(self, images):
        return [{"features": np.asarray(image).reshape(-1, 3) / 255} for image in images]
"""
RED_IMAGE = Image.new("RGB", (30, 20), "red")
EMPTY_IMAGE_TABLE = pd.DataFrame(columns=["image_id", "file", "sha256"])


@pytest.fixture(scope="module")
def colors(library):
    """The functions of a library to which only colors.py was added."""
    (library.directory / "extractors/colors.py").write_text(COLORS_MODULE)
    factory = library.import_module("extractors.common.factory")
    params_module = library.import_module("extractors.common.params")

    def create_params(**values):
        return params_module.GridParams(extractor="colors", **values)

    def create_source(**values):
        return factory.create_feature_source(create_params(**values), EMPTY_IMAGE_TABLE, open)

    return SimpleNamespace(
        create_params=create_params,
        create_source=create_source,
        copy_local_weights=factory.copy_local_weights,
        restore=library.import_module("extractors.common.restore"),
        error_class=library.import_module("common.errors").DualcapError,
    )


def test_feature_config_records_the_extractors_params_and_grid_shape(colors):
    actual = colors.create_source(colors={"size": 3}).feature_config.to_dict()
    assert actual == {"extractor": "colors", "grid": [3, 3], "params": {"size": 3}}


def test_cache_key_changes_with_every_param_that_the_extractor_can_read(colors):
    changes = [{}, {"colors": {"size": 3}}, {"layer": -2}, {"model": "other"}, {"resize": "crop"}]
    keys = [colors.create_source(**values).key for values in changes]
    assert len(set(keys)) == len(changes)
    assert colors.create_source(detectron2={"config": None}).key == keys[0]


@pytest.mark.parametrize("filename", ["weights.pt", "checkpoint/weights.bin"])
def test_local_weights_are_hashed_copied_and_verified(colors, tmp_path, filename):
    file = tmp_path / filename
    file.parent.mkdir(exist_ok=True)
    values = {"local_weights": str(tmp_path / filename.split("/")[0])}
    file.write_text("old")
    old_key = colors.create_source(**values).key
    file.write_text("new")
    source = colors.create_source(**values)
    assert source.key != old_key

    model_directory = tmp_path / "model"
    (model_directory / "weights").mkdir(parents=True)
    colors.copy_local_weights(colors.create_params(**values), model_directory / "weights/grids")
    file.unlink()
    restored = colors.restore.restore_extractor(model_directory, "grids", source.feature_config)
    assert restored.feature_config == source.feature_config
    [copied_file] = [path for path in model_directory.rglob("*") if path.is_file()]
    copied_file.write_text("modified")
    with pytest.raises(colors.error_class, match="weights_sha256: expected"):
        colors.restore.restore_extractor(model_directory, "grids", source.feature_config)


def test_restore_extractor_applies_the_stored_params(colors, tmp_path):
    config = colors.create_source(colors={"size": 3}).feature_config.replace(width=3, boxes=False)
    extractor = colors.restore.restore_extractor(tmp_path, "grids", config)
    [arrays] = extract_features(extractor, [RED_IMAGE], lambda image: image)
    assert arrays["features"].tolist() == [[1, 0, 0]] * 9
    with pytest.raises(colors.error_class, match=r"grids\.colors\.removed"):
        colors.restore.restore_extractor(tmp_path, "grids", config.replace(params={"removed": 1}))


def test_find_param_mismatches_names_the_extractors_own_param(colors):
    config = colors.create_source(colors={"size": 3}).feature_config
    actual = colors.restore.find_param_mismatches(colors.create_params(), config, "base")
    assert list(actual) == ["grids.colors.size: must be 3, as in base"]


def test_restore_extractor_fails_with_one_line_without_the_module(tmp_path):
    with pytest.raises(DualcapError, match=r"^[^\n]*needs the extractor 'colors'[^\n]*$"):
        restore_extractor(tmp_path, "grids", FeatureConfig(extractor="colors"))


def test_sections_exist_only_under_the_streams_that_an_extractor_implements():
    assert set(GridParams().model_extra) == {"detectron2"}
    assert set(RegionParams().model_extra) == {"detectron2", "vinvl"}
    with pytest.raises(ValidationError, match="'vinvl' is not one of"):
        GridParams(extractor="vinvl")
    values = {"vinvl": {"filter": 2}}
    assert RegionParams.model_validate(values, context=SKIP_EXTENSIONS).vinvl == {"filter": 2}


@pytest.mark.slow
def test_validating_params_imports_no_model_library():
    script = """
import sys
from pipeline.extractors.common.params import GridParams, RegionParams
for schema in GridParams, RegionParams:
    for name in schema.extension_points[0].list_names():
        schema(extractor=name).create_static_config()
print(*{"open_clip", "transformers", "timm", "detectron2", "torchvision"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).split() == []


def run_extractor_with_output(base_class, params, arrays):
    class FixedOutputExtractor(base_class):
        def extract(self, images):
            return [arrays for _ in images]

    [actual] = extract_features(FixedOutputExtractor(params), [RED_IMAGE], lambda image: image)
    return actual


def test_regions_are_sorted_by_score_and_limited_to_max_regions():
    arrays = {"features": np.array([[0], [1], [2]]), "scores": np.array([0.1, 0.9, 0.5])}
    actual = run_extractor_with_output(BaseRegionExtractor, RegionParams(max_regions=2), arrays)
    assert actual["features"].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("stream", "arrays", "message"),
    [
        ("grids", {"features": np.zeros((2, 2, 3))}, r"\[rows, width\]; got \(2, 2, 3\)"),
        ("grids", {"features": np.zeros((6, 3))}, "a square number of cells.*got 6"),
        ("regions", {"features": [[0.0]]}, "NumPy array"),
        ("regions", {"features": np.zeros((2, 3)), "boxes": np.zeros((1, 4))}, r"\(1, 4\)"),
        ("regions", {"features": np.zeros((1, 3)), "box": np.zeros((1, 4))}, "'box':"),
        ("regions", {"features": np.zeros((1, 3)), "boxes": np.full((1, 4), 30)}, "in 0-1"),
    ],
)
def test_invalid_output_is_rejected(stream, arrays, message):
    base_class = BaseGridExtractor if stream == "grids" else BaseRegionExtractor
    params = GridParams() if stream == "grids" else RegionParams()
    with pytest.raises(DualcapError, match=message):
        run_extractor_with_output(base_class, params, arrays)


@pytest.mark.slow
def test_stage_reuses_shards_after_an_edit_to_the_other_streams_extractor(tiny_workspace):
    extractors_directory = tiny_workspace.directory / "pipeline/extractors"
    (extractors_directory / "colors.py").write_text(COLORS_MODULE)
    tiny_workspace.set_param("grids.extractor", "colors")
    tiny_workspace.set_param("regions.extractor", "detr")  # validation imports it in every stage
    assert "Extracting 36 of 36" in tiny_workspace.run("python", "-m", "stages.grids")
    assert tiny_workspace.read_json("data/grids/manifest.json")["recipe"]["params"] == {"size": 2}
    with (extractors_directory / "detr.py").open("a") as file:
        file.write("EDITED = True\n")
    assert "Extracting 0 of 36" in tiny_workspace.run("python", "-m", "stages.grids")
