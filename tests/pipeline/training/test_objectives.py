"""The XE and SCST losses against step-by-step reference computations."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from pipeline.generation.search import generate_hypotheses
from pipeline.models.decoder import DecoderState
from pipeline.text.cider import CiderScorer
from pipeline.text.vocabulary import BOS, EOS, PAD, UNK
from pipeline.training.params import ScstParams, XeParams
from pipeline.training.xe import CrossEntropy, Example
from tests.support.models import DETERMINISTIC_PARAMS, ToyFeatureLoader, create_toy_model
from tests.support.training import CORPUS, IMAGE_COUNT, PAPER_ROWS, create_scst_objective


@pytest.fixture
def feature_loader():
    return ToyFeatureLoader(IMAGE_COUNT)


def compute_incremental_log_likelihoods(model, memory, captions, renormalize=False):
    """Return [batch, captions]. `renormalize` excludes the tokens that the search suppresses."""
    state = DecoderState(model.decoder, memory)
    input_ids = torch.full(captions.shape[:2], BOS)
    total = 0
    for position, targets in enumerate(captions.unbind(2)):
        log_probs = state.decode_step(input_ids)
        if renormalize:
            suppressed_ids = torch.tensor([PAD, BOS, UNK] + [EOS] * (position == 0))
            log_probs = log_probs.index_fill(2, suppressed_ids, -1e9).log_softmax(dim=2)
        total = total + log_probs.gather(2, targets[..., None])[..., 0] * (targets != PAD)
        input_ids = targets
    return total


@pytest.mark.parametrize(("captions_per_image", "example_count"), [(None, 8), (1, 20), (2, 12)])
def test_xe_epoch_contains_every_caption_once(feature_loader, captions_per_image, example_count):
    params = XeParams(captions_per_image=captions_per_image)
    objective = CrossEntropy(params, CORPUS, feature_loader)
    examples = objective.build_epoch_examples(np.random.default_rng(0))
    assert len(examples) == example_count
    assert sorted(np.concatenate([indices for _, indices in examples])) == list(range(20))
    for image_id, caption_indices in examples:
        assert set(caption_indices) <= set(CORPUS.get_caption_indices(int(image_id)))


def test_xe_loss_is_the_mean_over_words_and_end_tokens(feature_loader):
    model = create_toy_model()
    objective = CrossEntropy(XeParams(), CORPUS, feature_loader)
    batch = objective.build_epoch_examples(np.random.default_rng(0))[1:2]
    loss, _ = objective.compute_loss(model, batch)
    captions = torch.tensor([[[5, 12, 13, EOS, 0], [5, 12, 13, 14, EOS], [UNK, EOS, 0, 0, 0]]])
    memory = model.encode(feature_loader.load_batch(["1"]))
    assert objective.count_loss_terms(batch) == 11
    assert_close(loss, -compute_incremental_log_likelihoods(model, memory, captions).sum() / 11)


def test_label_smoothing_matches_torch_and_the_metric_is_unsmoothed(feature_loader):
    model = create_toy_model()
    objective = CrossEntropy(XeParams(label_smoothing=0.2), CORPUS, feature_loader)
    loss, metric = objective.compute_loss(model, [Example("0", np.array([0]))])
    targets = torch.tensor([4, 12, 13, EOS])
    memory = model.encode(feature_loader.load_batch(["0"]))
    log_probs = model.decoder.teacher_force(memory, targets[None, None])
    assert_close(loss, functional.cross_entropy(log_probs, targets, label_smoothing=0.2))
    assert_close(metric, functional.cross_entropy(log_probs, targets))


@pytest.mark.parametrize("reward_end_token", [True, False])
@pytest.mark.parametrize("method", ["beam", "sample"])
@pytest.mark.parametrize("row", PAPER_ROWS)
def test_scst_gradient_matches_the_gradient_through_incremental_decoding(
    feature_loader, reward_end_token, method, row
):
    model = create_toy_model(row, **DETERMINISTIC_PARAMS).train()
    model.decoder.output.weight.data[EOS] *= 3
    params = ScstParams(max_words=6, reward_end_token=reward_end_token, method=method)
    batch = [5, 1, 2]
    torch.manual_seed(0)
    loss, metric = create_scst_objective(params, feature_loader).compute_loss(model, batch)

    torch.manual_seed(0)
    memory = model.encode(feature_loader.load_batch(batch))
    captions, _ = generate_hypotheses(
        [DecoderState(model.decoder, memory)], params.search, num_return_sequences=5
    )
    assert (captions == EOS).any()
    scored_captions = captions if reward_end_token else captions.masked_fill(captions == EOS, PAD)
    scorer = CiderScorer(CORPUS.append_end_token() if reward_end_token else CORPUS)
    rewards = torch.tensor(scorer.score(np.array(batch), scored_captions.numpy())).float()
    mean_of_others = (rewards.sum(1, keepdim=True) - rewards) / 4
    advantages = rewards - (mean_of_others if method == "sample" else rewards.mean(1, keepdim=True))
    assert advantages.any()
    log_likelihoods = compute_incremental_log_likelihoods(model, memory, captions, renormalize=True)
    expected_loss = -(advantages * log_likelihoods).mean()
    weights = list(model.parameters())
    assert_close(metric, 100 * rewards.mean())
    assert_close(torch.autograd.grad(loss, weights), torch.autograd.grad(expected_loss, weights))


@pytest.mark.parametrize("method", ["beam", "sample"])
def test_scst_gives_suppressed_tokens_no_gradient(feature_loader, method):
    model = create_toy_model().train()
    objective = create_scst_objective(ScstParams(method=method), feature_loader)
    loss, _ = objective.compute_loss(model, [0, 1, 2])
    loss.backward()
    gradient_norms = model.decoder.output.weight.grad.norm(dim=1)
    assert gradient_norms[[PAD, BOS, UNK]].max() < 1e-4 * gradient_norms.max()


@pytest.mark.parametrize("search_dropout", [True, False])
def test_scst_encodes_once_and_has_one_decoder_pass_with_gradients(feature_loader, search_dropout):
    model = create_toy_model().train()
    calls = []
    for module in (model.encoder, model.decoder):
        module.register_forward_hook(
            lambda module, *_: calls.append((module, module.training, torch.is_grad_enabled()))
        )
    objective = create_scst_objective(ScstParams(search_dropout=search_dropout), feature_loader)
    objective.compute_loss(model, [0, 1])
    assert calls[0] == (model.encoder, True, True)
    assert set(calls[1:-1]) == {(model.decoder, search_dropout, False)}
    assert calls[-1] == (model.decoder, True, True)
