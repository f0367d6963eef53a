"""Self-critical sequence training (SCST): REINFORCE with a baseline from the same image.

With beam search, the baseline is the mean reward of the image's beams: DCCT's Eq. 29, DLCT's
Eq. 26. With sampling, it is the mean reward of the image's other samples.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..common.device import copy_to_device
from ..generation.search import generate_hypotheses
from ..models.caption_model import CaptionModel
from ..models.decoder import Decoder, DecoderForward, DecoderState, Memory
from ..models.inputs import FeatureLoader
from ..text.corpus import IntArray
from ..text.vocabulary import EOS, PAD, UNK
from .compilation import EAGER, CompiledFunctions
from .params import ScstParams

RewardFunction = Callable[[IntArray, IntArray], Tensor]
"""Maps image indices [batch] and token ids [batch, captions, length] to [batch, captions]."""


class SelfCritical:
    """The `Objective` that maximizes a reward. An example is an index into `image_ids`."""

    name = "scst"
    metric_name = "reward"

    def __init__(
        self,
        params: ScstParams,
        image_ids: Sequence[str],
        feature_loader: FeatureLoader,
        compute_rewards: RewardFunction,
    ) -> None:
        self._params = params
        self._image_ids = image_ids
        self._compute_rewards = compute_rewards
        self.feature_loader = feature_loader

    def build_epoch_examples(self, rng: np.random.Generator) -> range:
        return range(len(self._image_ids))

    def get_image_ids(self, batch: Sequence[int]) -> list[str]:
        return [self._image_ids[index] for index in batch]

    def compute_loss(
        self, model: CaptionModel, batch: Sequence[int], compiled: CompiledFunctions = EAGER
    ) -> tuple[Tensor, Tensor]:
        """Return the policy gradient loss and, as the metric, 100 times the mean reward."""
        encode = compiled.encode or model.encode
        memory = encode(self.feature_loader.load_batch(self.get_image_ids(batch)))
        captions = self._generate_captions(model.decoder, memory, compiled.decoder_forward)
        log_probs = model.decoder.teacher_force(
            memory, captions, compiled_forward=compiled.decoder_forward
        )
        log_likelihoods = _compute_log_likelihoods(log_probs, captions)

        # The CPU computes the rewards while a GPU executes the queued teacher forcing pass.
        rewards = self._compute_rewards(np.array(batch), captions.numpy())
        rewards = copy_to_device(rewards.float(), log_likelihoods.device)
        advantages = rewards - rewards.mean(dim=1, keepdim=True)
        if self._params.method == "sample":  # r - mean(others) = (r - mean(all)) * n / (n - 1)
            advantages *= self._params.beam_size / (self._params.beam_size - 1)
        return -(advantages * log_likelihoods).mean(), 100 * rewards.mean()

    def count_loss_terms(self, batch: Sequence[int]) -> int:
        return len(batch)

    def _generate_captions(
        self, decoder: Decoder, memory: Memory, compiled_forward: DecoderForward | None
    ) -> Tensor:
        """Return token ids [batch, beam_size, longest length], on the CPU."""
        decoder.train(self._params.search_dropout)
        hypotheses = generate_hypotheses(
            [DecoderState(decoder, memory, compiled_forward)],
            self._params.search,
            num_return_sequences=self._params.beam_size,
        )
        decoder.train()
        # The bf16 weights that autocast cached under no_grad would propagate no gradient.
        torch.clear_autocast_cache()
        captions = hypotheses.captions.cpu()
        max_length = int((captions != PAD).sum(dim=-1).max())
        return captions[..., :max_length]


def _compute_log_likelihoods(log_probs: Tensor, captions: Tensor) -> Tensor:
    """Sum `log_probs` [tokens, vocabulary] over `captions`. Return [batch, captions].

    Each distribution is renormalized over the tokens that the search can generate. Otherwise the
    model could lower the loss by moving probability mass to <unk>.
    """
    device = log_probs.device
    valid_mask = captions != PAD
    targets = copy_to_device(captions[valid_mask][:, None], device)
    target_log_probs = log_probs.gather(1, targets)[:, 0]
    is_first_token = copy_to_device(valid_mask.nonzero()[:, -1] == 0, device)
    eos_log_probs = log_probs[:, EOS].masked_fill(is_first_token, -torch.inf)
    log_normalizers = log_probs[:, UNK + 1 :].logsumexp(dim=-1).logaddexp(eos_log_probs)
    target_log_probs = target_log_probs - log_normalizers
    padded = target_log_probs.new_zeros(valid_mask.shape)
    return padded.masked_scatter(copy_to_device(valid_mask, device), target_log_probs).sum(dim=-1)
