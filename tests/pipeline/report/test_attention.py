"""The attention weights that the report shows."""

import pytest
import torch

from pipeline.models.encoders.dcfe import Distillation
from pipeline.models.layers import Stream
from pipeline.models.params import ModelParams
from pipeline.report.attention import compute_attention_weights
from tests.support.models import ABLATION_ROWS, create_toy_features, create_toy_model, map_tensors

TOKEN_IDS = torch.tensor([4, 5, 6])


def compute_weights(model, features):
    used_features = {name: features[name] for name in model.inputs}
    return compute_attention_weights(model, used_features, TOKEN_IDS)


@pytest.mark.parametrize("row", ABLATION_ROWS)
def test_each_attention_sums_to_one_and_ignores_padding(row):
    model = create_toy_model(row)
    padded_features = map_tensors(create_toy_features([3, 6]), lambda tensor: tensor[:1])
    weights = compute_weights(model, padded_features)
    attention_count = 1 if model.params.fusion == "cascade" else len(weights)
    totals = sum(stream_weights.sum(dim=1) for stream_weights in weights.values())
    assert totals.tolist() == pytest.approx([attention_count] * len(TOKEN_IDS))
    assert "regions" not in weights or not weights["regions"][:, 3:].any()


def test_weights_equal_the_last_layer_averaged_over_heads():
    model = create_toy_model(encoder="base", fusion="cascade")
    attention = model.decoder.layers[-1].fusion.attention
    outputs = {}
    attention.query.register_forward_hook(lambda *arguments: outputs.update(query=arguments[-1]))
    attention.key.register_forward_hook(lambda *arguments: outputs.update(key=arguments[-1]))
    weights = compute_weights(model, create_toy_features([5]))
    queries = attention.split_heads(outputs["query"][None])
    logits = queries @ attention.split_heads(outputs["key"]).mT / queries.shape[-1] ** 0.5
    expected = logits.softmax(dim=-1)[0].mean(dim=0)
    torch.testing.assert_close(torch.cat([weights["regions"], weights["grids"]], dim=1), expected)


@pytest.mark.parametrize(
    ("axis", "expected"),
    [("features", [0, 0, 0, 3, 3, 3, 0, 0, 0]), ("tokens", [0, 0, 1, 2, 3, 2, 1, 0, 0])],
)
def test_pooled_token_is_attributed_to_its_input_tokens(axis, expected):
    stream = Stream(torch.zeros(1, 9, 4), torch.ones(1, 9, dtype=bool), sources=torch.eye(9)[None])
    pooled = Distillation(ModelParams(width=4, dcfe={"convolution": axis}))(stream)
    assert (9 * pooled.sources[0, 2]).tolist() == pytest.approx(expected)
