"""The `clip` extractor with real weights, compared with the standard API of open_clip."""

import logging
import random

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from pipeline.common.errors import DualcapError
from pipeline.datasets.demo import draw_scene
from pipeline.extractors import clip
from pipeline.extractors.common.params import GridParams

pytestmark = pytest.mark.weights


def draw_image(seed):
    return draw_scene(random.Random(seed)).image


def test_grids_equal_the_input_of_open_clip_attention_pooling():
    extractor = clip.GridExtractor(GridParams())
    image = draw_image(0).resize((400, 400))
    actual, _ = extractor.extract(
        [extractor.preprocess(image), extractor.preprocess(draw_image(1))]
    )
    model, _, transform = open_clip.create_model_and_transforms("RN50-quickgelu", "openai")
    feature_maps = []
    model.visual.attnpool.register_forward_pre_hook(
        lambda _, inputs: feature_maps.append(inputs[0][0])
    )
    with torch.no_grad():
        model.eval().encode_image(transform(image)[None])
    assert extractor.feature_config.grid == [7, 7]
    np.testing.assert_allclose(
        actual["features"], feature_maps[0].permute(1, 2, 0).flatten(0, 1), atol=1e-3
    )

    wide_image = Image.new("RGB", (600, 200))
    wide_image.paste("red", (0, 0, 100, 200))
    assert extractor.preprocess(wide_image).getpixel((0, 0)) == (
        255,
        0,
        0,
    )  # stretched, not cropped


@pytest.mark.parametrize("name", ["page.safetensors", "page.pt"])
def test_invalid_checkpoint_is_rejected_by_name(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(DualcapError, match=name):
        clip.GridExtractor(GridParams(local_weights=str(tmp_path / name)))


def test_vit_uses_the_activation_of_its_pretrained_tag(tmp_path):
    model = open_clip.create_model("ViT-B-32-quickgelu").eval()
    image = draw_image(0)
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    params = GridParams(model="ViT-B-32", local_weights=str(tmp_path / "vit.safetensors"))
    [actual] = clip.GridExtractor(params).extract([image])
    tokens = []
    model.visual.transformer.register_forward_hook(lambda *call: tokens.append(call[2][0, 1:]))
    with torch.no_grad():
        model.encode_image(open_clip.image_transform(224, is_train=False)(image)[None])
    np.testing.assert_allclose(actual["features"], tokens[0], atol=1e-3)


def test_checkpoint_conversion_adds_no_root_logger_handler(tmp_path, monkeypatch):
    def log_and_fail(*_, **__):
        logging.info("Loading")
        raise RuntimeError("unknown layout")

    monkeypatch.setattr(open_clip, "create_model", log_and_fail)
    monkeypatch.setattr(logging.root, "handlers", [])
    save_file({"other": torch.ones(1)}, tmp_path / "other.safetensors")
    with pytest.raises(DualcapError, match="unknown layout"):
        clip.GridExtractor(GridParams(local_weights=str(tmp_path / "other.safetensors")))
    assert logging.root.handlers == []
