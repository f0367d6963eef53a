"""One step of beam search."""

import torch
from torch import Tensor

from .params import BeamParams


def extend_beams(
    scores: Tensor, log_probs: Tensor, lengths: Tensor, params: BeamParams
) -> tuple[Tensor, Tensor]:
    """Return the beam indices and token ids of the best continuations, best first.

    `scores` (cumulative log-probabilities) and `lengths` (including the next token) are
    [batch, beams]. `log_probs` is [batch, beams, vocabulary]. Both results are [batch, beam_size].
    """
    # One beam contributes at most beam_size continuations, so only its top tokens are candidates.
    candidates_per_beam = min(params.beam_size, log_probs.shape[-1])
    token_log_probs, token_ids = log_probs.topk(candidates_per_beam)
    length_normalizers = lengths[..., None] ** params.length_penalty
    candidate_scores = ((scores[..., None] + token_log_probs) / length_normalizers).flatten(1)
    num_beams = min(params.beam_size, candidate_scores.shape[1])
    best_indices = torch.topk(candidate_scores, num_beams).indices
    return best_indices // candidates_per_beam, token_ids.flatten(1).gather(1, best_indices)
