"""The `clip` and `timm` extractors' options, compared with their libraries' standard APIs."""

import random

import numpy as np
import open_clip
import pytest
import timm
import torch
from pydantic import ValidationError
from safetensors.torch import save_file

from pipeline.common.errors import DualcapError
from pipeline.datasets.demo import draw_scene
from pipeline.extractors.common.factory import create_extractor
from pipeline.extractors.common.params import GridParams
from pipeline.extractors.common.preflight import check_stream, estimate_feature_bytes
from pipeline.extractors.common.restore import restore_extractor

pytestmark = pytest.mark.weights

SIGLIP2 = {"model": "ViT-B-16-SigLIP2", "weights": "webli"}
DINOV2 = {"extractor": "timm", "model": "vit_small_patch14_dinov2.lvd142m"}
RESNET = {"extractor": "timm", "model": "resnet18.a1_in1k"}
IMAGES = [draw_scene(random.Random(seed)).image for seed in range(2)]


def extract_first_image(extractor):
    return extractor.extract([extractor.preprocess(IMAGES[0])])[0]["features"]


def test_siglip2_grids_equal_open_clip_patch_tokens(monkeypatch):
    model, _, transform = open_clip.create_model_and_transforms(*SIGLIP2.values())
    with torch.no_grad():
        expected = model.eval().visual.trunk.forward_features(transform(IMAGES[0])[None])[0]
    del model
    monkeypatch.setattr(open_clip, "create_model", None)  # calling it would build the text tower
    extractor = create_extractor(GridParams(**SIGLIP2, final_norm=True))
    assert extractor.feature_config.grid == [14, 14]
    np.testing.assert_allclose(extract_first_image(extractor), expected, atol=1e-3)


@pytest.mark.parametrize("final_norm", [False, True])
def test_dinov2_grids_equal_the_pooled_patch_tokens_of_the_layer(tmp_path, final_norm):
    options = {"image_size": 112, "layer": -2, "pool_size": 4, "final_norm": final_norm}
    extractor = create_extractor(GridParams(**DINOV2, **options))
    model = timm.create_model(DINOV2["model"], pretrained=True, img_size=112).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 112, 112)}
    outputs = []
    model.blocks[-2].register_forward_hook(lambda *call: outputs.append(call[2][0, 1:]))
    with torch.no_grad():
        model(timm.data.create_transform(**config)(IMAGES[0])[None])
        tokens = model.norm(outputs[0]) if final_norm else outputs[0]
    expected = tokens.view(4, 2, 4, 2, -1).mean((1, 3)).flatten(0, 1)
    actual = extract_first_image(extractor)
    assert extractor.feature_config.grid == [4, 4]
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    restored = restore_extractor(tmp_path, "grids", extractor.feature_config)
    np.testing.assert_array_equal(extract_first_image(restored), actual)


def test_timm_loads_local_weights_and_rejects_missing_keys(tmp_path):
    model = timm.create_model(RESNET["model"], pretrained=True).eval()
    state = model.state_dict()
    weights = tmp_path / "weights.safetensors"
    save_file(state, weights)
    params = GridParams(**RESNET, local_weights=str(weights))
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    with torch.no_grad():
        expected = model.forward_features(timm.data.create_transform(**config)(IMAGES[0])[None])
    actual = extract_first_image(create_extractor(params))
    np.testing.assert_allclose(actual, expected[0].flatten(1).T, atol=1e-3)
    del state["layer1.0.conv1.weight"]
    save_file(state, weights)
    with pytest.raises(DualcapError, match=r"layer1\.0\.conv1\.weight"):
        create_extractor(params)


def test_default_params_store_only_the_keys_of_format_1():
    stored_keys = "extractor grid resize size model weights weights_sha256 mean std"
    assert list(create_extractor(GridParams()).feature_config.to_dict()) == stored_keys.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 9}, r"cannot compute grids\.layer 9"),
        ({"final_norm": True}, "has no final norm"),
        ({"pool_size": 8}, r"pool_size \(8\) exceeds the 7x7 map"),
    ],
)
def test_backbone_rejects_an_option_that_it_cannot_apply(options, message):
    with pytest.raises(DualcapError, match=message):
        create_extractor(GridParams(**RESNET, **options))


@pytest.mark.parametrize("values", [{"image_size": 64}, {"extractor": "detectron2", "layer": 2}])
def test_validation_rejects_an_option_of_another_extractor(values):
    with pytest.raises(ValidationError, match="timm"):
        GridParams(**values)


def test_preflight_suggests_names_for_an_unknown_timm_model():
    [result] = check_stream("grids", GridParams(extractor="timm", model="resnet18.a1_in1"))
    assert result.status == "fail"
    assert "The nearest are: resnet18.a1_in1k" in result.text


@pytest.mark.parametrize(
    ("values", "value_count"),
    [
        ({}, 49 * 2048),
        (SIGLIP2, 196 * 768),
        (SIGLIP2 | {"pool_size": 7}, 49 * 768),
        (DINOV2 | {"image_size": 224}, 256 * 384),
        (RESNET | {"layer": -2}, 196 * 256),
    ],
)
def test_disk_estimate_matches_the_grid_shape(values, value_count):
    assert estimate_feature_bytes(GridParams(**values), 10) == 10 * 2 * value_count
