"""Autoregressive generation by beam search or sampling, with one model or an ensemble."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.decoder import DecoderState
from ..text.vocabulary import BOS, EOS, PAD, UNK
from .beam import extend_beams
from .params import SearchParams
from .sampling import sample_next_tokens

STATIC_STOP_CHECK_INTERVAL = 4
"""With static shapes, the steps between checks for finished beams. Each check syncs the GPU."""


class Hypotheses(NamedTuple):
    """The generated captions of a batch. Beams are sorted best first."""

    captions: Tensor
    """[batch, num_return_sequences, max_words]: EOS unless truncated, then PAD."""
    log_probs: Tensor
    """[batch, num_return_sequences]"""


@torch.no_grad()
def generate_hypotheses(
    states: Sequence[DecoderState],
    params: SearchParams,
    num_return_sequences: int = 1,
    noise: Tensor | None = None,
) -> Hypotheses:
    """Generate captions from the mean log-probabilities of `states`, one per ensemble member.

    Sampling reads `noise` [batch, num_return_sequences, max_words], or draws it if None.
    """
    batch_size = states[0].batch_size
    device = states[0].device
    static_shapes = states[0].static_shapes
    output_shape = (batch_size, num_return_sequences, params.max_words)
    result = Hypotheses(
        captions=torch.full(output_shape, PAD, device=device),
        log_probs=torch.full(output_shape[:2], -torch.inf, device=device),
    )
    if params.method == "sample":
        noise = torch.rand(output_shape, device=device) if noise is None else noise.to(device)
    image_indices = torch.arange(batch_size, device=device)  # the unfinished rows of `result`
    sequences = torch.full((batch_size, 1, 1), BOS, device=device)  # [batch, beams, 1 + length]
    scores = torch.zeros(batch_size, 1, device=device)
    for length in range(1, params.max_words + 1):
        last_token_ids = sequences[..., -1]
        log_probs = _compute_mean_log_probs(states, last_token_ids)
        _suppress_tokens(log_probs, sequences, params)
        if params.method == "beam":
            lengths = (sequences[..., 1:] != PAD).sum(dim=-1) + ~_is_finished(last_token_ids)
            beam_indices, token_ids = extend_beams(scores, log_probs, lengths, params)
        else:
            assert noise is not None
            step_noise = noise[image_indices, :, length - 1]
            beam_indices, token_ids = sample_next_tokens(log_probs, step_noise, params)
        flat_indices = beam_indices * log_probs.shape[-1] + token_ids
        scores = scores.gather(1, beam_indices) + log_probs.flatten(1).gather(1, flat_indices)
        # With more beams than possible sequences, the surplus beams count as finished.
        token_ids = token_ids.masked_fill(scores.isinf(), PAD)
        prefixes = sequences.take_along_dim(beam_indices[..., None], dim=1)
        sequences = torch.cat([prefixes, token_ids[..., None]], dim=2)

        return_count = min(num_return_sequences, scores.shape[1])
        result.captions[image_indices, :return_count, :length] = sequences[:, :return_count, 1:]
        result.log_probs[image_indices, :return_count] = scores[:, :return_count]
        for state in states:
            state.reorder_cache(beam_indices)
        if static_shapes and length % STATIC_STOP_CHECK_INTERVAL:
            continue
        # Scores only decrease, so without a length penalty no beam overtakes a finished one.
        contenders = token_ids if params.length_penalty else token_ids[:, :return_count]
        active_indices = (~_is_finished(contenders)).any(dim=1).nonzero()[:, 0]
        if len(active_indices) == 0:
            break
        if len(active_indices) < len(image_indices) and not static_shapes:
            for state in states:
                state.batch_select_indices(active_indices)
            image_indices = image_indices[active_indices]
            sequences = sequences[active_indices]
            scores = scores[active_indices]
    return result


def _compute_mean_log_probs(states: Sequence[DecoderState], token_ids: Tensor) -> Tensor:
    """Advance each state by `token_ids` [batch, beams]. Return [batch, beams, vocabulary]."""
    log_probs = states[0].decode_step(token_ids)
    if len(states) == 1:
        return log_probs
    return sum((state.decode_step(token_ids) for state in states[1:]), log_probs) / len(states)


def _is_finished(last_token_ids: Tensor) -> Tensor:
    return (last_token_ids == EOS) | (last_token_ids == PAD)


def _suppress_tokens(log_probs: Tensor, sequences: Tensor, params: SearchParams) -> None:
    """Set `log_probs` to -inf, in place, for the tokens that cannot follow each sequence."""
    is_first_step = sequences.shape[-1] == 1
    for token_id in (BOS, UNK, EOS) if is_first_step else (BOS, UNK):
        log_probs[..., token_id] = -torch.inf
    if params.block_trigrams and sequences.shape[-1] > 3:
        trigrams = sequences.unfold(-1, 3, 1)  # [batch, beams, trigrams, 3]
        matches_suffix = (trigrams[..., :2] == sequences[..., None, -2:]).all(dim=-1)
        # The other trigrams select UNK, which is already suppressed.
        log_probs.scatter_(-1, torch.where(matches_suffix, trigrams[..., 2], UNK), -torch.inf)
    # Only PAD follows a finished sequence, with log-probability 0 so that its score is unchanged.
    is_finished = _is_finished(sequences[..., -1])
    log_probs += torch.where(is_finished, -torch.inf, 0)[..., None]
    log_probs[..., PAD] = torch.where(is_finished, 0, -torch.inf)
