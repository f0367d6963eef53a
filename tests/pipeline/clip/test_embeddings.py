"""CLIP's embeddings equal open_clip's, on each device."""

import pytest
import torch
from numpy.testing import assert_allclose

from tests.support.training import DEVICES

CAPTIONS = ["a dog runs on the grass", "", "wow ! a cat", "dog " * 100, "Ünïcode 猫", "a dog"]


@pytest.mark.parametrize("device", DEVICES)
def test_embeddings_equal_open_clips(tiny_clip, monkeypatch, request, device):
    # Imported here, because `make gpu` also collects this file where open_clip is missing.
    from pipeline.clip import encoder as encoder_module
    from pipeline.clip.encoder import ClipEncoder, preprocess_image
    from tests.support.tiny_clip import create_noise_image, encode_with_open_clip

    monkeypatch.setitem(encoder_module.CAPTION_BATCH_SIZE_BY_DEVICE, device, 4)
    request.addfinalizer(tiny_clip.cpu)
    image = create_noise_image((333, 500))
    expected_image, expected_captions = encode_with_open_clip(image, CAPTIONS * 2)
    encoder = ClipEncoder(torch.device(device))
    assert_allclose(encoder.embed_captions(CAPTIONS * 2), expected_captions, atol=1e-5)
    assert_allclose(encoder.embed_images([preprocess_image(image)])[0], expected_image, atol=1e-5)
