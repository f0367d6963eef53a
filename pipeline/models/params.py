"""The schema of the `model` section of params.yaml."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ..common.extensions import ExtensibleParams, ExtensionPoint
from ..features.config import FeatureConfigs

ENCODERS = ExtensionPoint("encoder", "models/encoders", "Encoder")
FUSIONS = ExtensionPoint("fusion", "models/fusions", "Fusion")


class ModelParams(ExtensibleParams):
    extension_points = (ENCODERS, FUSIONS)

    encoder: str = "dcfe"
    """The encoder: a module in pipeline/models/encoders, such as `base`, `joint`, `dcfe` or
    `dlct`."""
    fusion: str = "pcfa"
    """How the decoder attends to the image: a module in pipeline/models/fusions, such as `cascade`,
    `sequential` or `pcfa`."""
    width: int = Field(default=96, ge=4, multiple_of=4)
    """The hidden size (d_model). It must be a multiple of 4 and of `heads`."""
    heads: int = Field(default=4, ge=1)
    """The number of attention heads."""
    feed_forward_width: int = Field(default=256, ge=1)
    """The inner size of each feed-forward block."""
    encoder_layers: int = Field(default=2, ge=1)
    """The number of encoder layers."""
    decoder_layers: int = Field(default=2, ge=1)
    """The number of decoder layers."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """The dropout probability on projected features, attention weights, feed-forward units and each
    block's output."""
    double_norm: bool = False
    """Apply LayerNorm twice after each attention, as DLCT's official code does."""
    tie_words: bool = False
    """Share one matrix between the word embedding and the output projection."""
    standardise: bool = False
    """Standardize each feature channel with the mean and standard deviation of a sample of the
    training images."""

    @classmethod
    def from_manifest(cls, values: dict[str, Any], directory: Path) -> Self:
        """Parse the key `model` of the manifest in `directory`."""
        for point in cls.extension_points:
            if point.kind in values:
                point.require_name(values[point.kind], directory)
        # A manifest without `dcfe.convolution` has weights that convolve along the tokens.
        dcfe = {"convolution": "tokens", **values.get("dcfe", {})}
        return cls.model_validate({**values, "dcfe": dcfe})

    def dump_active(self) -> dict[str, Any]:
        """Return the params without the sections of the encoders and fusions that are not used."""
        return self.model_dump(mode="json", exclude=self.list_unused_sections())

    def is_selected(self, name: str) -> bool:
        return name in (self.encoder, self.fusion)

    @field_validator("encoder", "fusion")
    @classmethod
    def _check_extension_name(cls, name: str, info: ValidationInfo) -> str:
        return (ENCODERS if info.field_name == "encoder" else FUSIONS).check_name(name)

    @model_validator(mode="after")
    def _check_heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(
                f"model.width ({self.width}) must be a multiple of model.heads ({self.heads})"
            )
        return self

    def find_conflicts(self, feature_configs: FeatureConfigs) -> Iterator[str]:
        """Yield one message for each incompatibility between these params and the features."""
        if not feature_configs:
            yield "grids.extractor and regions.extractor: one of them must not be `none`"
            return
        for module_class in (ENCODERS.load_class(self.encoder), FUSIONS.load_class(self.fusion)):
            if hasattr(module_class, "find_conflicts"):
                yield from module_class.find_conflicts(self, feature_configs)
