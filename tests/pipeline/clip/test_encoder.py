"""CLIP's preprocessing, batching and weights."""

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.testing import assert_allclose
from PIL import Image

from pipeline.clip import encoder as encoder_module
from pipeline.clip.encoder import ClipEncoder, compute_clipscores, preprocess_image
from pipeline.clip.weights import REVISION, check_weights
from pipeline.common.errors import DualcapError


def test_each_distinct_caption_is_encoded_once_up_to_the_longest(tiny_clip):
    shapes = []
    with tiny_clip.transformer.register_forward_pre_hook(
        lambda _, inputs: shapes.append(tuple(inputs[0].shape[:2]))
    ):
        ClipEncoder(torch.device("cpu")).embed_captions(["a dog", "a red ball", "A dog", "a dog"])
    assert shapes == [(2, 8)]  # the start token, 3 of the prefix, 3 words and the end token


def test_extreme_aspect_ratio_keeps_the_center():
    image = Image.new("RGB", (1, 1_000_001))
    image.paste("red", (0, 499_990, 1, 500_010))
    assert preprocess_image(image).getcolors() == [(224 * 224, (255, 0, 0))]


def test_negative_cosine_scores_zero():
    captions = np.array([[0.6, 0.8], [-0.6, 0.8]])
    assert_allclose(compute_clipscores(np.array([1.0, 0.0]), captions), [1.5, 0])


def test_failed_download_names_the_cause_and_the_revision(monkeypatch):
    def fail_download(*arguments, **options):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    result = check_weights()
    assert result.status == "fail"
    assert "no connection" in result.text
    assert REVISION in result.text


def test_corrupt_weights_are_named(monkeypatch, tmp_path):
    path = tmp_path / "weights.safetensors"
    path.write_bytes(b"truncated")
    monkeypatch.setattr(encoder_module, "download_weights", lambda: path)
    with pytest.raises(DualcapError, match=r"weights\.safetensors is corrupt"):
        encoder_module.load_model()
