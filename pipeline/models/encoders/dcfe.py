"""DCCT's Distillation Cascade Fusion Encoder (DCFE, Eq. 4-14), one for each stream."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ...common.batch_statistics import sum_over_processes
from ...common.schema import BaseParams
from ...features.config import FeatureConfigs
from ..block import Block
from ..layers import Stream, Streams, join
from ..params import ModelParams


class Params(BaseParams):
    sampling_factor: int = Field(default=5, ge=1)
    """ProbSparse attention keeps `sampling_factor` * floor(ln(token count)) queries."""
    convolution: Literal["features", "tokens"] = "features"
    """The axis of the distillation layer's convolution: `features`, or `tokens` as in Informer."""


class Encoder(nn.Module):
    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.cascades = nn.ModuleDict({name: Cascade(params) for name in feature_configs})

    def forward(self, streams: Streams) -> Streams:
        """Encode each stream's tokens [batch, tokens, width] independently."""
        return {name: self.cascades[name](stream) for name, stream in streams.items()}


class Cascade(nn.Module):
    """A stack of layers that each halve the token count."""

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(ProbSparseBlock(params), Distillation(params))
            for _ in range(params.encoder_layers)
        )

    def forward(self, stream: Stream) -> Stream:
        """Return the outputs of all layers, concatenated along the token axis."""
        outputs = []
        for layer in self.layers:
            stream = layer(stream)
            outputs.append(stream)
        return join(outputs)


class ProbSparseBlock(Block):
    """ProbSparse self-attention (Eq. 4-12).

    Only the u queries with the highest sparsity score attend. The others get the mean value.
    """

    def __init__(self, params: ModelParams) -> None:
        super().__init__(params)
        self.sampling_factor = params.dcfe.sampling_factor

    def transform_queries(self, queries: Tensor, keys: Tensor, valid_mask: Tensor) -> Tensor:
        # A zero query attends uniformly to the valid keys, which gives the mean value.
        return queries * self._select_active_queries(queries, keys, valid_mask)[..., None]

    @torch.no_grad()
    def _select_active_queries(self, queries: Tensor, keys: Tensor, valid_mask: Tensor) -> Tensor:
        """Return the mask [batch, heads, tokens] of the u queries with the highest score.

        The score is the maximum minus the mean of a query's logits: over u random keys in training,
        and over all keys in evaluation.
        """
        valid_mask = valid_mask[:, None].expand(queries.shape[:3])
        lengths = valid_mask.sum(dim=-1, keepdim=True).clamp(min=1)
        active_counts = (self.sampling_factor * lengths.log().floor()).clamp(min=1).minimum(lengths)
        key_mask = valid_mask
        if self.training:
            random_scores = torch.rand(valid_mask.shape, device=valid_mask.device)
            key_mask = _create_top_k_mask(random_scores, active_counts, valid_mask)
        logits = queries @ keys.mT  # unscaled, since only the ranking matters
        max_logits = logits.masked_fill(~key_mask[:, :, None], -torch.inf).amax(dim=-1)
        key_counts = key_mask.sum(dim=-1, keepdim=True).clamp(min=1)
        mean_logits = (logits * key_mask[:, :, None]).sum(dim=-1) / key_counts
        return _create_top_k_mask(max_logits - mean_logits, active_counts, valid_mask)


def _create_top_k_mask(scores: Tensor, k: Tensor, valid_mask: Tensor) -> Tensor:
    """Mark the `k` [..., 1] highest valid `scores` [..., tokens].

    The lower index wins a tie, so the result does not depend on the padding.
    """
    valid_scores = scores.masked_fill(~valid_mask, -torch.inf)
    ranking = valid_scores.argsort(dim=-1, descending=True, stable=True)
    is_top_rank = torch.arange(valid_mask.shape[-1], device=valid_mask.device) < k
    return torch.zeros_like(is_top_rank).scatter(-1, ranking, is_top_rank) & valid_mask


class Distillation(nn.Module):
    """MaxPool(ELU(BatchNorm(Conv1d(x)))) (Eq. 13-14). Padding is masked in every operation."""

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self._convolves_tokens = params.dcfe.convolution == "tokens"
        # BatchNorm would cancel a bias.
        self.convolution = (
            nn.Conv1d(params.width, params.width, kernel_size=3, padding=1, bias=False)
            if self._convolves_tokens
            else FeatureConvolution(1, 1, kernel_size=3, bias=False)
        )
        self.norm = MaskedBatchNorm(params.width)

    def forward(self, stream: Stream) -> Stream:
        """Pool the tokens [batch, tokens, width] to [batch, ceil(tokens / 2), width]."""
        valid_mask = stream.valid_mask[:, None]
        x = self.convolution(stream.tokens.mT * valid_mask)  # [batch, width, tokens]
        x = functional.elu(self.norm(x.float(), valid_mask)).masked_fill(~valid_mask, -torch.inf)
        x = functional.max_pool1d(x, kernel_size=3, stride=2, padding=1)
        pooled_mask = valid_mask[..., ::2]
        pooled = x.masked_fill(~pooled_mask, 0).mT.contiguous()
        return Stream(pooled, pooled_mask[:, 0], sources=self._pool_sources(stream))

    def _pool_sources(self, stream: Stream) -> Tensor | None:
        """Attribute each convolved or pooled token equally to the 3 tokens in its window."""
        if stream.sources is None:
            return None
        valid_mask = stream.valid_mask[:, None]
        sources = stream.sources.mT
        if self._convolves_tokens:
            sources = functional.avg_pool1d(sources * valid_mask, 3, stride=1, padding=1)
        pooled = functional.avg_pool1d(sources * valid_mask, 3, stride=2, padding=1)
        return functional.normalize(pooled, p=1, dim=1).mT


class FeatureConvolution(nn.Conv1d):
    """A convolution along the feature axis, as 3 shifts: torch's is slow on a single channel."""

    def forward(self, input: Tensor) -> Tensor:
        """Convolve `input` [batch, width, tokens] along `width`."""
        padded = functional.pad(input, (0, 0, 1, 1))
        left, center, right = self.weight.flatten()
        return left * padded[:, :-2] + center * input + right * padded[:, 2:]


class MaskedBatchNorm(nn.Module):
    """BatchNorm1d over the valid tokens of all ranks.

    With fewer than 2 valid tokens, it uses the running statistics and does not update them.
    """

    MOMENTUM = 0.1
    EPSILON = 1e-5
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x: Tensor, valid_mask: Tensor) -> Tensor:
        """Normalize `x` [batch, width, tokens]. `valid_mask` is [batch, 1, tokens]."""
        mean = self.running_mean
        var = self.running_var
        if self.training:
            token_count = sum_over_processes(valid_mask.sum())
            use_batch_statistics = token_count > 1
            token_count = token_count.clamp(min=2)
            batch_mean = sum_over_processes((x * valid_mask).sum((0, 2))) / token_count
            mean = torch.where(use_batch_statistics, batch_mean, mean)
            squared_deviations = ((x - mean[:, None]) * valid_mask).square().sum((0, 2))
            batch_var = sum_over_processes(squared_deviations) / token_count
            var = torch.where(use_batch_statistics, batch_var, var)
            with torch.no_grad():
                momentum = self.MOMENTUM * use_batch_statistics
                self.running_mean.lerp_(mean, momentum)
                self.running_var.lerp_(var * token_count / (token_count - 1), momentum)
        scale = self.weight * (var + self.EPSILON).rsqrt()
        return torch.addcmul((self.bias - mean * scale)[:, None], x, scale[:, None])
