"""Sinusoids, masked attention, tied embeddings and feature standardization."""

import math

import pytest
import torch
from torch.testing import assert_close

from pipeline.models.attention import Attention
from pipeline.models.layers import FeatureStandardizer, Stream, compute_sinusoids
from pipeline.text.vocabulary import EOS
from tests.support.models import create_toy_features, create_toy_model


def test_sinusoids_interleave_sine_and_cosine():
    expected = [math.sin(3), math.cos(3), math.sin(0.03), math.cos(0.03)]
    assert_close(compute_sinusoids(torch.tensor([3]), 4), torch.tensor([expected]))


def test_attention_without_valid_keys_returns_zero():
    attention = Attention(create_toy_model().params).eval()
    stream = Stream(torch.randn(2, 3, 16), torch.tensor([[False] * 3, [True] * 3]))
    keys, values, key_mask, _ = attention.read(stream)
    queries = attention.split_heads(torch.randn(2, 4, 16))
    attended = attention.compute_attention(queries, keys, values, key_mask)
    assert not attended[0].any()
    assert attended[1].all()


def test_tied_embeddings_match_an_untied_model_with_the_same_matrix():
    tied = create_toy_model(tie_words=True)
    untied = create_toy_model()
    matrix = tied.decoder.embedding.weight
    weights = {"decoder.embedding.weight": matrix * 16**0.5, "decoder.output.weight": matrix}
    untied.load_state_dict(tied.state_dict() | weights)
    features = create_toy_features([3])
    captions = torch.tensor([[[4, 12, 13, EOS]]])
    assert_close(
        tied.decoder.teacher_force(tied.encode(features), captions),
        untied.decoder.teacher_force(untied.encode(features), captions),
    )


def test_standardization_is_invariant_to_shift_scale_and_padding(monkeypatch):
    monkeypatch.setattr(FeatureStandardizer, "STD_FLOOR", 0)

    def compute_log_probs(shift, scale, padding):
        model = create_toy_model(standardise=True)
        features = create_toy_features([2, 7])
        for name, stream in features.items():
            stream.tokens.mul_(scale).add_(shift * torch.arange(stream.tokens.shape[2]))
            stream.tokens[~stream.valid_mask] = padding
            model.scalings[name].fit(stream)
        return model.decoder.teacher_force(model.encode(features), torch.full((2, 1, 3), 5))

    assert_close(compute_log_probs(3, 7, 99), compute_log_probs(0, 1, 0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("region_count", [0, 1, 4])
def test_standardization_is_bounded_with_a_constant_channel_or_few_tokens(region_count):
    standardizer = FeatureStandardizer(10)
    regions = create_toy_features([region_count])["regions"]
    regions.tokens[..., 0] = 2
    standardizer.fit(regions)
    assert standardizer(regions.tokens + 1).abs().max() < 30
