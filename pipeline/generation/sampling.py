"""One step of sampling: unrestricted, top-k or nucleus (top-p)."""

import torch
from torch import Tensor

from .params import SearchParams


def sample_next_tokens(
    log_probs: Tensor, noise: Tensor, params: SearchParams
) -> tuple[Tensor, Tensor]:
    """Return each sample's row in `log_probs` and its next token id: both [batch, samples].

    `log_probs` is [batch, rows, vocabulary], with one row in the first step and then one per
    sample. `noise` [batch, samples] is uniform in [0, 1), and is the only source of randomness.
    """
    row_indices = torch.arange(noise.shape[1], device=noise.device) % log_probs.shape[1]
    probs = log_probs.softmax(dim=-1)[:, row_indices]
    candidate_ids = None
    if params.top_k or params.top_p < 1:
        vocabulary_size = probs.shape[-1]
        probs, candidate_ids = probs.topk(min(params.top_k or vocabulary_size, vocabulary_size))
        preceding_mass = probs.cumsum(dim=-1) - probs
        probs = probs * (preceding_mass < params.top_p * probs.sum(dim=-1, keepdim=True))
    cumulative_probs = probs.cumsum(dim=-1)
    # The threshold is in (0, total], so a token with zero probability is never selected.
    thresholds = (1 - noise[..., None]) * cumulative_probs[..., -1:]
    indices = torch.searchsorted(cumulative_probs, thresholds)
    # NaN gives an out-of-range index. Clamping lets the trainer report the divergence.
    indices = indices.clamp(max=probs.shape[-1] - 1)
    token_ids = indices if candidate_ids is None else candidate_ids.gather(2, indices)
    return row_indices.expand_as(noise), token_ids[..., 0]
