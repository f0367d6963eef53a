"""One cross-attention over the concatenated streams: DLCT's decoder, DCCT's "Cascade Fusion"."""

from torch import Tensor, nn

from ...features.config import FeatureConfigs
from ..attention import Attention, Keys
from ..attention_context import AttentionContext
from ..layers import AddAttended, Streams, join
from ..params import ModelParams


class Fusion(nn.Module):
    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.attention = Attention(params)
        self.add = AddAttended(params)

    def read(self, streams: Streams) -> list[Keys]:
        """Project the encoded streams to keys and values, once for all captions and steps."""
        return [self.attention.read(join(streams.values()))]

    def forward(self, hidden: Tensor, keys: list[Keys], words: AttentionContext) -> Tensor:
        """Update `hidden` [tokens, width], the output of the decoder's causal self-attention."""
        return self.add(hidden, words.attend_image(self.attention, hidden, keys[0]))
