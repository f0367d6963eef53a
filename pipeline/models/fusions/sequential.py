"""The sum of one cross-attention per stream: "Sequential Fusion" in DCCT's section 4.2."""

from typing import Any

from torch import Tensor, nn

from ...features.config import FeatureConfigs
from ..attention import Attention, Keys
from ..attention_context import AttentionContext
from ..layers import AddAttended, Streams
from ..params import ModelParams


class Fusion(nn.Module):
    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.attentions: Any = nn.ModuleDict({name: Attention(params) for name in feature_configs})
        self.add = AddAttended(params)

    def read(self, streams: Streams) -> list[Keys]:
        """Project each encoded stream to keys and values with its own attention."""
        return [attention.read(streams[name]) for name, attention in self.attentions.items()]

    def forward(self, hidden: Tensor, keys: list[Keys], words: AttentionContext) -> Tensor:
        """Return LayerNorm(hidden + each stream's cross-attention output): [tokens, width]."""
        attended = sum(
            words.attend_image(attention, hidden, stream_keys)
            for attention, stream_keys in zip(self.attentions.values(), keys, strict=True)
        )
        return self.add(hidden, attended)
