"""The `Stream` type, and the layers that the encoders and the decoder share."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .kernels import Dropout, Linear
from .params import ModelParams


class Stream(NamedTuple):
    """The grid cells or the regions of a batch of images."""

    tokens: Tensor
    """[batch, tokens, width]"""
    valid_mask: Tensor
    """[batch, tokens]: false for padding."""
    boxes: Tensor | None = None
    """[batch, tokens, 4]: xyxy, normalized to 0-1."""
    positions: Tensor | None = None
    """[batch, tokens, width]: position encodings, added to queries and keys but not to values."""
    sources: Tensor | None = None
    """[batch, tokens, input tokens]: each token's attribution to the inputs, for attention maps."""

    # A method, because torch 2.10 cannot compile a named tuple's property.
    def add_positions(self) -> Tensor:
        """Return `tokens` plus `positions`, if there are any."""
        return self.tokens if self.positions is None else self.tokens + self.positions


Streams = dict[str, Stream]
"""By name: `regions`, `grids`, or both in that order."""


def join(streams: Iterable[Stream]) -> Stream:
    """Concatenate along the token axis. An optional field is kept if all the streams have it."""
    tokens, valid_masks, *optional_fields = zip(*streams, strict=True)
    optional_tensors = (
        None if any(tensor is None for tensor in tensors) else torch.cat(tensors, dim=1)
        for tensors in optional_fields
    )
    return Stream(torch.cat(tokens, dim=1), torch.cat(valid_masks, dim=1), *optional_tensors)


class FeatureStandardizer(nn.Module):
    """Standardizes each channel with a fixed mean and standard deviation (`spread`)."""

    STD_FLOOR = 0.1
    """Times the overall standard deviation: added so that near-constant channels stay small."""
    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, sample: Stream) -> None:
        """Set the statistics from the valid tokens of `sample`, unless they have no variance."""
        tokens = sample.tokens[sample.valid_mask]
        if len(tokens) < 2:
            return
        overall_std = tokens.std()
        if overall_std:
            self.mean = tokens.mean(dim=0)
            self.spread = tokens.std(dim=0) + self.STD_FLOOR * overall_std

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(-self.mean / self.spread, x, 1 / self.spread)


class AddNorm(nn.Module):
    """A post-norm residual connection: LayerNorm(x + Dropout(update))."""

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self.dropout = Dropout(params.dropout)
        self.norm = nn.LayerNorm(params.width)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return self.norm(x + self.dropout(update))


class AddAttended(AddNorm):
    """The residual connection after an attention: LayerNorm(x + update).

    With `double_norm`, as in DLCT's official code: LayerNorm(x + LayerNorm(query + update)).
    """

    def __init__(self, params: ModelParams) -> None:
        super().__init__(params)
        self.inner = AddNorm(params) if params.double_norm else None

    def forward(self, x: Tensor, update: Tensor, query: Tensor | None = None) -> Tensor:
        """Combine tensors of one shape [..., width]. `query` defaults to `x`."""
        if self.inner is not None:
            update = self.inner(x if query is None else query, update)
        return super().forward(x, update)


class FeedForward(nn.Module):
    """LayerNorm(x + FFN(x)): DCCT's Eq. 3, 11 and 12; DLCT's Eq. 13, 14, 23 and 24."""

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self.expand = Linear(params.width, params.feed_forward_width)
        self.dropout = Dropout(params.dropout)
        self.reduce = Linear(params.feed_forward_width, params.width)
        self.add = AddNorm(params)

    def forward(self, x: Tensor) -> Tensor:
        return self.add(x, self.reduce(self.dropout(self.expand(x).relu_())))


def compute_sinusoids(positions: Tensor, width: int) -> Tensor:
    """Encode `positions` [n] as [n, width], with sines and cosines interleaved."""
    frequencies = 10000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
