"""The captioning model: input projections, an encoder from encoders/, and the decoder."""

from typing import Any

from torch import nn

from ..common.errors import DualcapError, format_list
from ..features.config import FeatureConfigs
from .decoder import Decoder, Memory
from .kernels import Dropout, Linear
from .layers import FeatureStandardizer, Streams
from .params import ENCODERS, ModelParams


class CaptionModel(nn.Module):
    def __init__(
        self, params: ModelParams, feature_configs: FeatureConfigs, vocabulary_size: int
    ) -> None:
        super().__init__()
        if conflicts := list(params.find_conflicts(feature_configs)):
            raise DualcapError(
                f"The model params are incompatible with the features:{format_list(conflicts)}"
            )
        self.params = params
        scaler_class = FeatureStandardizer if params.standardise else nn.Identity
        self.scalings: Any = nn.ModuleDict(
            {name: scaler_class(config.width) for name, config in feature_configs.items()}
        )
        self.inputs = nn.ModuleDict(
            {
                name: nn.Sequential(
                    Linear(config.width, params.width),
                    nn.ReLU(),
                    Dropout(params.dropout),
                    nn.LayerNorm(params.width),
                )
                for name, config in feature_configs.items()
            }
        )
        self.encoder = ENCODERS.load_class(params.encoder)(params, feature_configs)
        self.decoder = Decoder(params, feature_configs, vocabulary_size)

    def encode(self, features: Streams) -> Memory:
        """Encode features [batch, tokens, feature width] into the decoder's keys and values."""
        streams = {}
        for name, projection in self.inputs.items():
            tokens = projection(self.scalings[name](features[name].tokens))
            streams[name] = features[name]._replace(tokens=tokens.float())
        return self.decoder.precompute_memory(self.encoder(streams))
