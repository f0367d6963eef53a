"""The reward extension point: its inputs, its weights and its errors."""

import importlib
import shutil
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch.testing import assert_close

from pipeline.common import extensions
from pipeline.common.errors import DualcapError
from pipeline.text.cider import CiderScorer
from pipeline.text.vocabulary import EOS, PAD
from pipeline.training import rewards
from pipeline.training.params import REWARDS, ScstParams
from pipeline.training.reward import RewardBatch, RewardContext, WeightedReward
from tests.support.models import create_toy_model
from tests.support.training import CORPUS, VOCABULARY, create_trainer

CONTEXT = RewardContext(CORPUS, VOCABULARY, torch.device("cpu"))
IMAGE_INDICES = np.array([3, 0])
TOKEN_IDS = np.array([[[7, 12, 13, EOS], [7, EOS, PAD, PAD]], [[4, 12, 13, 14], [5, 5, EOS, PAD]]])
WORD_COUNTS = torch.tensor([[3, 1], [4, 2]], dtype=torch.float64)
LENGTH_REWARD = '''
from ...common.schema import BaseParams


class Params(BaseParams):
    target_words: int = 10
    """The caption length with the highest reward."""


class Reward:
    def __init__(self, params, context):
        self.target_words = params.length.target_words

    def __call__(self, batch):
        return [
            [-abs(len(caption.split()) - self.target_words) for caption in captions]
            for captions in batch.captions
        ]
'''
EXPRESSION_REWARD = """
import torch


class Reward:
    def __init__(self, params, context):
        pass

    def __call__(self, batch):
        return {expression}
"""


@pytest.fixture
def add_reward(tmp_path, monkeypatch):
    """A function that makes this process find `source` as the reward `name`."""
    library = tmp_path / "pipeline"
    directory = library / REWARDS.directory
    shutil.copytree(extensions.LIBRARY_DIRECTORY, library, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(extensions, "LIBRARY_DIRECTORY", library)
    monkeypatch.setattr(rewards, "__path__", [*rewards.__path__, str(directory)])
    names = []

    def write_module(name, source):
        (directory / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        names.append(name)

    yield write_module
    for name in names:
        sys.modules.pop(f"{rewards.__name__}.{name}", None)


def compute_rewards(**params):
    return WeightedReward(ScstParams(**params), CONTEXT)(IMAGE_INDICES, TOKEN_IDS)


def test_batch_and_context_provide_ids_and_text():
    batch = RewardBatch(CONTEXT, IMAGE_INDICES, TOKEN_IDS)
    assert batch.image_ids == ["3", "0"]
    assert batch.captions == [["w7 w12 w13", "w7"], ["w4 w12 w13 w14", "w5 w5"]]
    assert CONTEXT.decode_references(3) == ["w7 w12 w13", "w7 w12 w13 w14", "<unk>"]


def test_default_reward_is_exactly_cider():
    expected = CiderScorer(CORPUS.append_end_token()).score(IMAGE_INDICES, TOKEN_IDS)
    assert expected.any()
    assert torch.equal(compute_rewards(), torch.from_numpy(expected))


@pytest.mark.parametrize("weight", [0.25, -2])
def test_rewards_are_summed_with_their_weights_and_params(add_reward, weight):
    add_reward("length", LENGTH_REWARD)
    actual = compute_rewards(reward={"cider": 0.5, "length": weight}, length={"target_words": 3})
    assert_close(actual, 0.5 * compute_rewards() - weight * (WORD_COUNTS - 3).abs())


def test_zero_weight_reward_is_neither_constructed_nor_recorded(add_reward):
    default_record = ScstParams().dump_active()
    add_reward("length", LENGTH_REWARD.replace("params.length.target_words", "1 / 0"))
    weights = {"cider": 1.0, "length": 0.0}
    assert torch.equal(compute_rewards(reward=weights), compute_rewards())
    assert ScstParams(reward=weights).dump_active() == default_record
    assert ScstParams(reward={"length": 1.0}).dump_active()["length"] == {"target_words": 10}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({}, "at least one weight must be nonzero"),
        ({"cider": 0}, "at least one weight must be nonzero"),
        ({"cider": 1, "cidre": 0}, "'cidre' is not one of: .*cider"),
        ({"cider": float("nan")}, "finite number"),
        ("cider", "valid dictionary"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(ValidationError, match=message):
        ScstParams(reward=weights)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("[1.0, 2.0]", r"expected shape \[2, 2\], got \[2\]"),
        ("[[0, 0], [0, float('nan')]]", "got nan for the caption 'w5 w5' of image '0'"),
        ("None", "NoneType"),
        ("[[1.0], [1.0, 2.0]]", "length"),
    ],
)
def test_invalid_scores_raise_an_error_that_names_the_reward(add_reward, expression, message):
    add_reward("broken", EXPRESSION_REWARD.format(expression=expression))
    with pytest.raises(DualcapError, match=f"The reward 'broken' must return .*{message}"):
        compute_rewards(reward={"broken": 1.0})


def test_reward_cannot_modify_the_token_ids(add_reward):
    add_reward("mutating", EXPRESSION_REWARD.format(expression="batch.token_ids.fill(0)"))
    with pytest.raises(ValueError, match="read-only"):
        compute_rewards(reward={"mutating": 1.0})


def test_reward_runs_without_autocast_or_gradients(add_reward):
    expression = "torch.eye(2, requires_grad=True) @ torch.full((2, 2), 1.001)"
    add_reward("matmul", EXPRESSION_REWARD.format(expression=expression))
    with torch.autocast("cpu", torch.bfloat16):
        actual = compute_rewards(reward={"matmul": 1.0})
    assert not actual.requires_grad
    assert_close(actual.float(), torch.full((2, 2), 1.001))


def test_scst_optimizes_a_custom_reward(add_reward, tmp_path):
    add_reward("length", LENGTH_REWARD)
    trainer = create_trainer(
        tmp_path / "checkpoint.pt",
        "scst",
        validate=lambda _: 0.0,
        model=create_toy_model("dcct-base-cascade"),
        reward={"length": 1.0},
        length={"target_words": 2},
        method="sample",
        learning_rate=0.01,
        max_epochs=5,
    )
    length_errors = [-record["reward"] / 100 for record in trainer.run().history[1:]]
    assert length_errors[-1] < length_errors[0] / 2
