"""Each DCCT module against a literal implementation of its equations."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pipeline.models.attention_context import TeacherForcingContext
from pipeline.models.encoders import dcfe
from pipeline.models.layers import Stream
from pipeline.models.params import ModelParams
from tests.support.models import create_toy_features, create_toy_model


def project_heads(attention, x, source):
    """Return (queries, keys, values) for each head, without a batch axis."""
    projections = (attention.query(x), attention.key(source), attention.value(source))
    return zip(*(tensor.chunk(attention.heads, dim=1) for tensor in projections), strict=True)


def compute_reference_attention(attention, x, source):
    heads = [
        (queries @ keys.T / queries.shape[1] ** 0.5).softmax(1) @ values
        for queries, keys, values in project_heads(attention, x, source)
    ]
    return attention.output(torch.cat(heads, dim=1))


def create_unpadded_stream(tokens):
    return Stream(tokens[None], torch.ones(1, len(tokens), dtype=torch.bool))


def run_fusion(fusion, hidden, tokens_by_stream):
    """Apply `fusion` to the hidden states of one caption of one image."""
    streams = {name: create_unpadded_stream(tokens) for name, tokens in tokens_by_stream.items()}
    context = TeacherForcingContext(torch.ones(1, 1, len(hidden), dtype=torch.bool), hidden.device)
    return fusion(hidden, fusion.read(streams), context)


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 21])
def test_probsparse_block_matches_equations_4_to_12(length):
    block = dcfe.ProbSparseBlock(create_toy_model().params).eval()
    x = torch.randn(length, 16)
    active_count = min(length, max(1, 2 * math.floor(math.log(length))))
    heads = []
    for queries, keys, values in project_heads(block.attention, x, x):
        logits = queries @ keys.T / queries.shape[1] ** 0.5
        head = values.mean(0).repeat(length, 1)
        for index in (logits.amax(1) - logits.mean(1)).topk(active_count).indices:
            head[index] = logits[index].softmax(0) @ values
        heads.append(head)
    attended = block.add.norm(x + block.attention.output(torch.cat(heads, dim=1)))
    feed_forward = block.feed_forward
    update = feed_forward.reduce(feed_forward.expand(attended).relu())
    expected = feed_forward.add.norm(attended + update)
    assert_close(block(create_unpadded_stream(x)).tokens[0], expected)


def test_probsparse_samples_valid_keys_per_head_in_training(monkeypatch):
    masks = []
    create_top_k_mask = dcfe._create_top_k_mask

    def record_mask(*arguments):
        masks.append(create_top_k_mask(*arguments))
        return masks[-1]

    monkeypatch.setattr(dcfe, "_create_top_k_mask", record_mask)
    stream = create_toy_features([21, 8, 2, 0])["regions"]
    stream = stream._replace(tokens=torch.randn(4, 21, 16))
    dcfe.ProbSparseBlock(create_toy_model().params).train()(stream)
    key_mask, query_mask = masks
    for mask in (key_mask, query_mask):
        assert mask.sum(-1).tolist() == [[6, 6], [4, 4], [1, 1], [0, 0]]
        assert not (mask & ~stream.valid_mask[:, None]).any()
    assert not torch.equal(key_mask[0, 0], key_mask[0, 1])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("axis", ["features", "tokens"])
def test_distillation_matches_torch_layers_on_unpadded_images(training, axis):
    torch.manual_seed(0)
    params = ModelParams(width=16, dcfe={"convolution": axis})
    distillation = dcfe.Distillation(params).train(training)
    batch_norm = nn.BatchNorm1d(16).train(training)

    def convolve(tokens):
        if axis == "tokens":
            return distillation.convolution(tokens.T).T
        weight = distillation.convolution.weight
        return nn.functional.conv1d(tokens[:, None], weight, padding=1)[:, 0]

    lengths = [7, 4, 1]
    x = torch.randn(3, 7, 16)
    actual = distillation(Stream(x, torch.arange(7) < torch.tensor(lengths)[:, None]))
    convolved = [convolve(tokens[:length]) for tokens, length in zip(x, lengths, strict=True)]
    for index, normalized in enumerate(batch_norm(torch.cat(convolved)).split(lengths)):
        expected = nn.MaxPool1d(3, stride=2, padding=1)(nn.ELU()(normalized).T).T
        assert_close(actual.tokens[index, actual.valid_mask[index]], expected)
    assert_close(distillation.norm.running_mean, batch_norm.running_mean)
    assert_close(distillation.norm.running_var, batch_norm.running_var)


def test_batch_norm_uses_running_statistics_for_one_token():
    distillation = dcfe.Distillation(ModelParams(width=16))
    stream = create_unpadded_stream(torch.randn(1, 16))
    assert_close(distillation.train()(stream), distillation.eval()(stream))
    assert not distillation.norm.running_mean.any()


def test_cascade_token_counts_match_the_paper():
    model = create_toy_model(encoder_layers=3)
    grids, regions = model.encode(create_toy_features([50, 13], cell_count=81))[0]
    assert grids.key_mask.sum(-1).flatten().tolist() == [73, 73]
    assert regions.key_mask.sum(-1).flatten().tolist() == [45, 7 + 4 + 2]


def test_cascade_concatenates_the_pooled_output_of_each_layer():
    cascade = create_toy_model().encoder.cascades["grids"]
    stream = create_unpadded_stream(torch.randn(9, 16))
    (block_1, distillation_1), (block_2, distillation_2) = cascade.layers
    first = distillation_1(block_1(stream))
    second = distillation_2(block_2(first))
    assert_close(cascade(stream).tokens, torch.cat([first.tokens, second.tokens], dim=1))


def test_pcfa_matches_equations_15_to_27():
    fusion = create_toy_model().decoder.layers[0].fusion
    hidden = torch.randn(5, 16)
    tokens = {"grids": torch.randn(9, 16), "regions": torch.randn(4, 16)}
    states = {}
    for name in tokens:
        branch = getattr(fusion, name)
        attended = compute_reference_attention(branch.image_attention, hidden, tokens[name])
        states[name] = branch.merge(
            torch.cat([branch.add_image.norm(hidden + attended), hidden], 1)
        )
    total = hidden
    for name, other in [("grids", "regions"), ("regions", "grids")]:
        branch = getattr(fusion, name)
        rows = [
            compute_reference_attention(
                branch.cross_attention, states[name][[position]], states[other][: position + 1]
            )
            for position in range(5)
        ]
        fused = branch.add_other.norm(states[name] + torch.cat(rows))
        total = total + fused * branch.gate(torch.cat([fused, hidden], 1)).sigmoid()
    assert_close(run_fusion(fusion, hidden, tokens), fusion.norm(total))


@pytest.mark.parametrize("fusion_name", ["cascade", "sequential"])
def test_baseline_fusion_matches_reference_attention(fusion_name):
    fusion = create_toy_model(f"dcct-base-{fusion_name}").decoder.layers[0].fusion
    hidden = torch.randn(5, 16)
    tokens = {"regions": torch.randn(4, 16), "grids": torch.randn(9, 16)}
    if fusion_name == "cascade":
        all_tokens = torch.cat(list(tokens.values()))
        attended = compute_reference_attention(fusion.attention, hidden, all_tokens)
    else:
        attended = sum(
            compute_reference_attention(fusion.attentions[name], hidden, tokens[name])
            for name in tokens
        )
    assert_close(run_fusion(fusion, hidden, tokens), fusion.add.norm(hidden + attended))
