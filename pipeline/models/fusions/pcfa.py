"""DCCT's Parallel Cross-Fusion Attention (PCFA, Eq. 15-27)."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ...features.config import FeatureConfigs
from ..attention import Attention, Keys
from ..attention_context import AttentionContext
from ..kernels import Linear
from ..layers import AddAttended, Streams
from ..params import ModelParams


class Fusion(nn.Module):
    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.grids = Branch(params)
        self.regions = Branch(params)
        self.norm = nn.LayerNorm(params.width)

    @staticmethod
    def find_conflicts(params: ModelParams, feature_configs: FeatureConfigs) -> Iterator[str]:
        """Yield one message for each incompatibility between this fusion and the features."""
        if len(feature_configs) == 1:
            yield "model.fusion: pcfa fuses grids with regions. For one stream, use cascade"

    def read(self, streams: Streams) -> list[Keys]:
        """Project the encoded grids and regions to keys and values, in that order."""
        return [
            self.grids.image_attention.read(streams["grids"]),
            self.regions.image_attention.read(streams["regions"]),
        ]

    def forward(self, hidden: Tensor, keys: list[Keys], words: AttentionContext) -> Tensor:
        """Return LayerNorm(hidden + both branches' gated outputs): [tokens, width]."""
        grid_states = self.grids.attend_stream(hidden, keys[0], words)
        region_states = self.regions.attend_stream(hidden, keys[1], words)
        output = hidden + self.grids.fuse_streams(hidden, grid_states, region_states, words)
        output = output + self.regions.fuse_streams(hidden, region_states, grid_states, words)
        return self.norm(output)


class Branch(nn.Module):
    """The layers of one stream."""

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self.image_attention = Attention(params)
        self.add_image = AddAttended(params)
        self.merge = Linear(2 * params.width, params.width)
        self.cross_attention = Attention(params)
        self.add_other = AddAttended(params)
        self.gate = Linear(2 * params.width, params.width)

    def attend_stream(self, hidden: Tensor, keys: Keys, words: AttentionContext) -> Tensor:
        """Return Linear([LayerNorm(hidden + Attention(hidden, keys)); hidden]): [tokens, width]."""
        attended = self.add_image(hidden, words.attend_image(self.image_attention, hidden, keys))
        return self.merge(torch.cat([attended, hidden], dim=-1))

    def fuse_streams(
        self, hidden: Tensor, states: Tensor, other_states: Tensor, words: AttentionContext
    ) -> Tensor:
        """Return x * sigmoid(Linear([x; hidden])): [tokens, width].

        x = LayerNorm(states + Attention(states, other_states)). Both inputs are indexed by token
        position, so this attention is causal: otherwise teacher forcing would leak later tokens.
        """
        x = self.add_other(states, words.attend_words(self.cross_attention, states, other_states))
        return x * self.gate(torch.cat([x, hidden], dim=-1)).sigmoid()
