"""One standard Transformer encoder over the concatenated streams: "G + R" in DLCT's Table 3."""

from torch import nn

from ...features.config import FeatureConfigs
from ..block import Block
from ..layers import Streams, join
from ..params import ModelParams


class Encoder(nn.Module):
    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.stack = nn.Sequential(*(Block(params) for _ in range(params.encoder_layers)))

    def forward(self, streams: Streams) -> Streams:
        """Encode the tokens [batch, tokens, width] together, and split them by stream again."""
        encoded = self.stack(join(streams.values())).tokens
        lengths = [stream.valid_mask.shape[1] for stream in streams.values()]
        return {
            name: streams[name]._replace(tokens=tokens)
            for name, tokens in zip(streams, encoded.split(lengths, dim=1), strict=True)
        }
