"""The `detr` extractor with its real weights, compared with the standard API of transformers."""

import logging
import random
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub.utils import are_progress_bars_disabled
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import DetrForObjectDetection, DetrImageProcessor
from transformers.utils import logging as transformers_logging

from pipeline.common.errors import DualcapError
from pipeline.datasets.demo import draw_scene
from pipeline.extractors import detr
from pipeline.extractors.common.factory import copy_local_weights
from pipeline.extractors.common.params import RegionParams
from pipeline.extractors.common.restore import restore_extractor

pytestmark = pytest.mark.weights


def draw_image(seed):
    return draw_scene(random.Random(seed)).image


def test_regions_equal_the_detections_of_transformers():
    extractor = detr.RegionExtractor(RegionParams(max_regions=6))
    image = extractor.preprocess(draw_image(0).resize((640, 480)))
    assert image.size == (299, 224)
    assert extractor.preprocess(Image.new("RGB", (9000, 3))).size == (373, 1)
    _, actual = extractor.extract([draw_image(1).resize(image.size), image])

    model = DetrForObjectDetection.from_pretrained(RegionParams().weights)
    processor = DetrImageProcessor()
    with torch.no_grad():
        inputs = processor(image, do_resize=False, return_tensors="pt")
        [expected] = processor.post_process_object_detection(model(**inputs), threshold=0)
        feature_map = model.model.backbone(inputs["pixel_values"], inputs["pixel_mask"])[-1][0]
    scores, indices = expected["scores"].topk(6)
    np.testing.assert_allclose(actual["scores"], scores, atol=1e-3)
    np.testing.assert_allclose(actual["boxes"], expected["boxes"][indices].clamp(0, 1), atol=1e-3)
    # A region's feature is close to the plain mean of the map under its box.
    upsampled = torch.nn.functional.interpolate(feature_map, size=(70, 100), mode="bilinear")[0]
    for feature, box in zip(actual["features"], actual["boxes"], strict=True):
        left, top, right, bottom = (box * [100, 70, 100, 70]).round().astype(int)
        mean = upsampled[:, top:bottom, left:right].mean((1, 2))
        assert torch.cosine_similarity(torch.tensor(feature), mean, dim=0) > 0.98


def test_missing_files_and_keys_are_rejected(tmp_path):
    directory = detr.resolve_weights_directory(RegionParams())
    shutil.copyfile(directory / detr.CONFIG_FILENAME, tmp_path / detr.CONFIG_FILENAME)
    params = RegionParams(local_weights=str(tmp_path))
    with pytest.raises(DualcapError, match=r"regions\.local_weights"):
        detr.RegionExtractor(params)
    weights = load_file(directory / detr.SAFETENSORS_FILENAME)
    del weights["bbox_predictor.layers.0.weight"]
    save_file(weights, tmp_path / detr.SAFETENSORS_FILENAME)
    with pytest.raises(DualcapError, match="bbox_predictor"):
        detr.RegionExtractor(params)


def get_logging_settings():
    return {
        "level": transformers_logging.get_verbosity(),
        "progress_bar": transformers_logging.tqdm([], disable=False).disable,
        "hub_progress_bar": are_progress_bars_disabled(),
        "root_handlers": list(logging.root.handlers),
    }


def test_loading_is_silent_and_preserves_logging_settings(capfd):
    params = RegionParams(local_weights=str(detr.resolve_weights_directory(RegionParams())))
    expected = get_logging_settings()
    capfd.readouterr()
    detr.RegionExtractor(params)
    assert capfd.readouterr().err == ""
    assert get_logging_settings() == expected


def test_restore_extractor_loads_the_copied_weights_directory(tmp_path):
    params = RegionParams(local_weights=str(detr.resolve_weights_directory(RegionParams())))
    (tmp_path / "weights").mkdir()
    copy_local_weights(params, tmp_path / "weights/regions")
    config = detr.RegionExtractor(params).feature_config
    restored = restore_extractor(tmp_path, "regions", config)
    assert restored.params.local_weights == str(tmp_path / "weights/regions")
