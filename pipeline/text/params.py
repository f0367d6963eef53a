"""The `vocab` and `finetune` sections."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from ..common.pretrained import resolve_model_directory
from ..common.schema import UNUSED, BaseParams

TokenizerName = Literal["ptb", "unicode"]


class VocabParams(BaseParams):
    min_count: int = Field(default=5, ge=1)
    """The minimum number of occurrences in the training captions for a word to enter the
    vocabulary. Rarer words become <unk>."""


class FinetuneParams(BaseParams):
    model: str = UNUSED
    """The base model to fine-tune: `pretrained`, or a model directory copied out of data/. The
    `model` section and the features must match it. `presets/unused` trains from scratch."""

    @property
    def directory(self) -> Path | None:
        """The base model's directory, or None when training from scratch."""
        return None if self.model == UNUSED else resolve_model_directory(Path(self.model))
