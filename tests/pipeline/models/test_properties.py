"""Causality, cache equivalence, batch invariance and finiteness, for every ablation row."""

import pytest
import torch
from torch.testing import assert_close

from pipeline.generation.params import SearchParams
from pipeline.generation.search import generate_hypotheses
from pipeline.models.decoder import DecoderState
from pipeline.models.layers import Stream
from pipeline.text.vocabulary import BOS, PAD
from tests.support.models import (
    ABLATION_ROWS,
    DETERMINISTIC_PARAMS,
    compute_log_likelihood,
    create_toy_boxes,
    create_toy_features,
    create_toy_model,
    map_tensors,
    mark_slow_except,
    select_images,
)

CASES = [*ABLATION_ROWS, "ensemble", "tied-standardized", "token-convolution"]
FAST_CASES = ["dcct-full", "dlct-full", "dcct-base-sequential", "dlct-joint"]  # each module once


@pytest.fixture(params=mark_slow_except(FAST_CASES, CASES))
def models(request):
    """Return the members of an ensemble, which in most cases is a single model."""
    if request.param == "token-convolution":
        dcfe = {"sampling_factor": 2, "convolution": "tokens"}
        return [create_toy_model(encoder_layers=3, dcfe=dcfe)]
    if request.param == "tied-standardized":
        model = create_toy_model("dcct-base-cascade", tie_words=True, standardise=True)
        for name, stream in create_toy_features([3, 5]).items():
            model.scalings[name].fit(stream)
        return [model]
    rows = ["dcct-full", "dlct-full"] if request.param == "ensemble" else [request.param]
    return [create_toy_model(row, seed=seed, encoder_layers=3) for seed, row in enumerate(rows)]


def create_random_captions(*shape):
    return torch.randint(4, 15, shape, generator=torch.Generator().manual_seed(1))


def pad_regions(features, padding_count):
    """Append masked regions with large random features."""
    regions = features["regions"]
    batch_size, _, width = regions.tokens.shape
    padding = (
        50 * torch.randn(batch_size, padding_count, width),
        regions.valid_mask.new_zeros(batch_size, padding_count),
        create_toy_boxes(batch_size, padding_count),
    )
    pairs = zip(regions[:3], padding, strict=True)
    return features | {"regions": Stream(*(torch.cat(pair, 1) for pair in pairs))}


def truncate_regions(features, region_count):
    truncated = map_tensors(features, lambda tensor: tensor[:, :region_count])
    return features | {"regions": truncated["regions"]}


def teacher_force(models, features, captions):
    log_probs = [model.decoder.teacher_force(model.encode(features), captions) for model in models]
    return torch.stack(log_probs).mean(0)


@torch.no_grad()
def run_beam_search(models, features):
    states = [DecoderState(model.decoder, model.encode(features)) for model in models]
    return generate_hypotheses(states, SearchParams(max_words=8), num_return_sequences=3)


def test_ablation_rows_are_complete_and_distinct():
    architectures = {
        str([row[key] for key in ("model", "grids", "regions")]) for row in ABLATION_ROWS.values()
    }
    assert len(architectures) == len(ABLATION_ROWS) >= 19


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_later_token_never_changes_an_earlier_distribution(models, training):
    models = [model.train(training) for model in models]
    features = create_toy_features([5, 9])

    def compute_log_probs(captions):
        torch.manual_seed(0)
        return teacher_force(models, features, captions).unflatten(0, captions.shape)

    captions = create_random_captions(2, 3, 5)
    before = compute_log_probs(captions)
    for position in range(4):
        changed = captions.clone()
        changed[:, 0, position] = (captions[:, 0, position] - 3) % 11 + 4
        after = compute_log_probs(changed)
        assert torch.equal(before[:, 0, : position + 1], after[:, 0, : position + 1])
        assert not torch.allclose(before[:, 0, position + 1], after[:, 0, position + 1])
        assert torch.equal(before[:, 1:], after[:, 1:])


@torch.no_grad()
def test_cached_decoding_matches_teacher_forcing(models):
    features = create_toy_features([5, 0, 9])
    captions = create_random_captions(3, 2, 7)
    captions[0, 1, 3:] = captions[1, 1] = captions[2, 0, 1:] = PAD
    for model in models:
        state = DecoderState(model.decoder, model.encode(features))
        steps = map(state.decode_step, [torch.full((3, 2), BOS), *captions.unbind(2)[:-1]])
        actual = torch.stack(list(steps), dim=2)[captions != PAD]
        assert_close(actual, teacher_force([model], features, captions))
    # Beam search also reorders the caches and averages the members.
    hypotheses = run_beam_search(models, features)
    log_likelihoods = [
        compute_log_likelihood(model, model.encode(features), hypotheses.captions)
        for model in models
    ]
    assert_close(hypotheses.log_probs, torch.stack(log_likelihoods).mean(0))


def test_caption_is_deterministic_and_independent_of_batch_and_padding(models):
    region_counts = [0, 1, 2, 7, 8, 21]
    features = create_toy_features(region_counts)
    tokens = features["regions"].tokens
    tokens[-1, 5:15] = tokens[-1, 4]  # identical regions tie in ProbSparse's query selection
    expected = run_beam_search(models, features)
    assert_close(run_beam_search(models, features), expected, rtol=0, atol=0)
    assert_close(run_beam_search(models, pad_regions(features, 13)), expected)
    for index, region_count in enumerate(region_counts):
        single_image = truncate_regions(select_images(features, [index]), max(1, region_count))
        actual = run_beam_search(models, single_image)
        assert_close(actual.captions[0], expected.captions[index])
        assert_close(actual.log_probs[0], expected.log_probs[index])


@pytest.mark.parametrize("row", ABLATION_ROWS)
def test_padding_affects_neither_outputs_nor_buffers_in_training(row):
    def run_training_pass(features):
        model = create_toy_model(row, **DETERMINISTIC_PARAMS).train()
        return teacher_force([model], features, create_random_captions(3, 2, 4)), model.state_dict()

    features = create_toy_features([3, 6, 0])
    assert_close(run_training_pass(pad_regions(features, 6)), run_training_pass(features))


@pytest.mark.parametrize("training", [False, True])
def test_outputs_are_finite_with_few_regions_or_a_zero_area_box(models, training):
    models = [model.train(training) for model in models]
    for region_counts in [[0], [1], [0, 0], [0, 1], [0, 9]]:
        features = create_toy_features(region_counts)
        features["regions"].tokens[:, 0] = 0
        features["regions"].boxes[:, 0] = 1
        captions = create_random_captions(len(region_counts), 2, 4)
        log_probs = teacher_force(models, features, captions)
        log_probs.sum().backward()
        assert log_probs.isfinite().all()
    for model in models:  # an unused weight, whose grad is None, fails too
        assert all(weight.grad.isfinite().all() for weight in model.parameters())
        assert all(buffer.isfinite().all() for buffer in model.buffers())
