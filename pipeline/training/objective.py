"""The interface between the trainer and a training objective."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np
from torch import Tensor

from ..models.caption_model import CaptionModel
from ..models.inputs import FeatureLoader
from .compilation import EAGER, CompiledFunctions

Example = TypeVar("Example")


class Objective(Protocol[Example]):
    feature_loader: FeatureLoader
    name: str
    """The objective's section in params.yaml: `xe` or `scst`."""
    metric_name: str
    """The training curve's column for the metric that `compute_loss` returns."""

    def build_epoch_examples(self, rng: np.random.Generator) -> Sequence[Example]:
        """Return one epoch's examples, unshuffled. Each refers to one image."""

    def get_image_ids(self, batch: Sequence[Example]) -> list[str]:
        """Return the id of each example's image."""

    def compute_loss(
        self, model: CaptionModel, batch: Sequence[Example], compiled: CompiledFunctions = EAGER
    ) -> tuple[Tensor, Tensor]:
        """Return the scalars `(loss, metric)`: means over `count_loss_terms(batch)` terms."""

    def count_loss_terms(self, batch: Sequence[Example]) -> int:
        """Return a microbatch's weight in gradient accumulation: tokens for XE, images for SCST."""
