"""Beam search and sampling against exhaustive and uncached searches."""

from itertools import product

import pytest
import torch
from torch.testing import assert_close

from pipeline.generation.params import SearchParams
from pipeline.generation.predict import predict_token_ids
from pipeline.generation.sampling import sample_next_tokens
from pipeline.generation.search import generate_hypotheses
from pipeline.models.decoder import DecoderState
from pipeline.text.vocabulary import BOS, EOS, PAD, UNK
from tests.support.models import (
    ToyFeatureLoader,
    compute_log_likelihood,
    create_toy_features,
    create_toy_model,
    select_images,
)


def run_search(model, memory, num_return_sequences, **params):
    states = [DecoderState(model.decoder, memory)]
    return generate_hypotheses(states, SearchParams(**params), num_return_sequences)


def add_logit_bias(model, token_id, value):
    bias = torch.zeros(model.decoder.output.out_features)
    bias[token_id] = value
    model.decoder.output.register_forward_hook(lambda _, __, logits: logits + bias)


def has_repeated_trigram(caption):
    token_ids = [token_id for token_id in caption if token_id != PAD]
    trigrams = [tuple(token_ids[start : start + 3]) for start in range(len(token_ids) - 2)]
    return len(set(trigrams)) < len(trigrams)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("length_penalty", [0.0, 0.7, 2.0])
@pytest.mark.parametrize("block_trigrams", [False, True])
@torch.no_grad()
def test_wide_beam_matches_exhaustive_search(seed, length_penalty, block_trigrams):
    model = create_toy_model(vocabulary_size=6, seed=seed)
    memory = model.encode(create_toy_features([3, 0], seed=seed))
    sequences = (words for length in range(1, 7) for words in product([4, 5], repeat=length))
    candidates = [[*words, EOS, *[PAD] * 4][:6] for words in sequences]
    if block_trigrams:
        candidates = [caption for caption in candidates if not has_repeated_trigram(caption)]
    candidates = torch.tensor(candidates)
    log_probs = compute_log_likelihood(model, memory, candidates.expand(2, -1, -1))
    scores = log_probs / (candidates != PAD).sum(-1) ** length_penalty
    params = {"length_penalty": length_penalty, "block_trigrams": block_trigrams}
    for count in (1, 10):
        best_indices = scores.topk(count).indices
        actual = run_search(model, memory, count, beam_size=200, max_words=6, **params)
        assert torch.equal(actual.captions, candidates[best_indices])
        assert_close(actual.log_probs, log_probs.gather(1, best_indices))


@pytest.mark.parametrize("beam_size", [1, 3, 5])
@torch.no_grad()
def test_narrow_beam_matches_a_search_without_cache_or_early_exit(beam_size):
    model = create_toy_model(vocabulary_size=9)
    model.decoder.output.weight.data *= 4
    add_logit_bias(model, EOS, 1)
    features = create_toy_features([3, 0, 8, 5, 1, 6])
    actual = run_search(model, model.encode(features), beam_size, beam_size=beam_size, max_words=7)
    assert len((actual.captions != PAD).sum(-1).unique()) > 1
    for image_index in range(6):
        memory = model.encode(select_images(features, [image_index]))
        beams = [[]]
        for length in range(7):
            next_ids = [*range(4, 9), EOS] if length else range(4, 9)
            extended = [[*beam, token] for beam in beams if EOS not in beam for token in next_ids]
            beams = extended + [[*beam, PAD] for beam in beams if EOS in beam]
            scores = compute_log_likelihood(model, memory, torch.tensor([beams]))[0]
            beams = [beams[index] for index in scores.topk(beam_size).indices]
        assert actual.captions[image_index].tolist() == beams
    best = run_search(model, model.encode(features), 1, beam_size=beam_size, max_words=7)
    assert torch.equal(best.captions, actual.captions[:, :1])


@pytest.mark.parametrize("special_token", [BOS, UNK, PAD])
@pytest.mark.parametrize("method", ["beam", "sample"])
def test_special_tokens_are_never_generated(special_token, method):
    model = create_toy_model()
    add_logit_bias(model, special_token, 20)
    add_logit_bias(model, EOS, -20)
    memory = model.encode(create_toy_features([3]))
    assert run_search(model, memory, 3, max_words=6, method=method).captions.min() > UNK


def test_search_stops_when_all_beams_are_finished():
    model = create_toy_model()
    add_logit_bias(model, EOS, 20)
    calls = []
    model.decoder.register_forward_hook(lambda *call: calls.append(call))
    actual = run_search(model, model.encode(create_toy_features([3, 4])), 3, max_words=20)
    assert len(calls) == 2  # one word, because EOS is suppressed in the first step, and then EOS
    assert (actual.captions[..., 1] == EOS).all()


def test_surplus_beams_have_zero_probability():
    model = create_toy_model(vocabulary_size=5)
    actual = run_search(model, model.encode(create_toy_features([3])), 5, beam_size=5, max_words=2)
    assert sorted(actual.captions[0, :2].tolist()) == [[4, EOS], [4, 4]]
    assert actual.log_probs[0, 2:].isneginf().all()
    assert (actual.captions[0, 2:, -1] == PAD).all()
    assert not torch.isin(actual.captions, torch.tensor([BOS, UNK])).any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0.1, 0.4, 0.2, 0.3, 0]),
        ({"top_k": 99}, [0, 0.1, 0.4, 0.2, 0.3, 0]),
        ({"top_k": 2}, [0, 0, 4 / 7, 0, 3 / 7, 0]),
        ({"top_p": 0.75}, [0, 0, 4 / 9, 2 / 9, 3 / 9, 0]),
        ({"top_p": 0.01}, [0, 0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 0, 4 / 7, 0, 3 / 7, 0]),
    ],
)
def test_sampling_frequencies_match_the_truncated_distribution(options, expected):
    log_probs = torch.tensor([[[0, 0.05, 0.2, 0.1, 0.15, 0]]]).log()
    noise = torch.arange(1000)[None] / 1000
    _, token_ids = sample_next_tokens(log_probs, noise, SearchParams(method="sample", **options))
    frequencies = token_ids[0].bincount(minlength=6) / 1000
    assert frequencies.tolist() == pytest.approx(expected, abs=2e-3)
    assert (frequencies > 0).tolist() == [probability > 0 for probability in expected]


def test_sample_log_probs_match_teacher_forcing():
    model = create_toy_model(vocabulary_size=8)
    memory = model.encode(create_toy_features([3, 0, 5]))
    actual = run_search(model, memory, 6, max_words=12, method="sample")
    assert len(actual.captions[0].unique(dim=0)) > 3
    assert_close(actual.log_probs, compute_log_likelihood(model, memory, actual.captions))


def test_top_1_sampling_matches_greedy_search():
    model = create_toy_model(vocabulary_size=8)
    memory = model.encode(create_toy_features([3, 0, 5]))
    expected = run_search(model, memory, 1, beam_size=1, max_words=12)
    assert_close(run_search(model, memory, 1, max_words=12, method="sample", top_k=1), expected)


def test_sampled_caption_depends_only_on_the_seed_and_the_image():
    model = create_toy_model()

    def sample_captions(image_ids, seed):
        params = SearchParams(method="sample", sample_seed=seed)
        return predict_token_ids([model], ToyFeatureLoader(4), image_ids, params, "").tolist()

    captions = sample_captions(["0", "1", "2", "3"], seed=0)
    assert sample_captions(["3", "1"], seed=0) == [captions[3], captions[1]]
    assert sample_captions(["0", "1", "2", "3"], seed=1) != captions
