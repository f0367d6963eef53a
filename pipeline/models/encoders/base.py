"""A standard Transformer encoder for each stream, without position encodings."""

from torch import nn

from ...features.config import FeatureConfigs
from ..block import Block
from ..layers import Streams
from ..params import ModelParams


class Encoder(nn.Module):
    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.stacks = nn.ModuleDict(
            {
                name: nn.Sequential(*(Block(params) for _ in range(params.encoder_layers)))
                for name in feature_configs
            }
        )

    def forward(self, streams: Streams) -> Streams:
        """Encode each stream's tokens [batch, tokens, width] independently."""
        return {name: self.stacks[name](stream) for name, stream in streams.items()}
