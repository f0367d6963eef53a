"""The CLIP reward."""

from dataclasses import replace

import numpy as np
import torch
from numpy.testing import assert_allclose

from pipeline.text.vocabulary import EOS, PAD
from pipeline.training.params import ScstParams
from pipeline.training.reward import RewardContext, WeightedReward
from tests.support.tiny_clip import encode_with_open_clip, write_images
from tests.support.training import CORPUS, VOCABULARY

IMAGE_INDICES = np.array([3, 0])
TOKEN_IDS = np.array(
    [[[7, 12, 13, EOS], [7, EOS, PAD, PAD]], [[4, 12, 13, 14], [7, EOS, PAD, PAD]]]
)


def test_mix_adds_each_images_weighted_clipscore_to_cider(tiny_clip, tmp_path):
    images = write_images(tmp_path / "images", CORPUS.image_ids)
    context = RewardContext(CORPUS, VOCABULARY, torch.device("cpu"))
    cider = WeightedReward(ScstParams(), context)
    params = ScstParams(reward={"cider": 1, "clip": 2})
    mix = WeightedReward(params, replace(context, images=images))
    with torch.autocast("cpu"):
        actual = mix(IMAGE_INDICES, TOKEN_IDS) - cider(IMAGE_INDICES, TOKEN_IDS)
    for index, token_ids, rewards in zip(IMAGE_INDICES, TOKEN_IDS, actual, strict=True):
        image, captions = encode_with_open_clip(
            images.load_image(CORPUS.image_ids[index]), list(map(VOCABULARY.decode, token_ids))
        )
        assert_allclose(rewards, 2 * 2.5 * captions @ image, atol=1e-3)
