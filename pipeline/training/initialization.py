"""Initialize a model before XE: from the training features' statistics, or from a base model."""

import math
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import DualcapError
from ..features.config import check_same_features
from ..models.caption_model import CaptionModel
from ..models.inputs import FeatureLoader
from ..models.model_io import SavedModel

MAX_STATISTICS_IMAGES = 400
VOCABULARY_WEIGHT_KEYS = {"decoder.embedding.weight", "decoder.output.weight"}
"""The state dict's tensors that have one row per token."""


def fit_standardizers(
    model: CaptionModel, feature_loader: FeatureLoader, image_ids: Sequence[str]
) -> None:
    """Set the statistics of `model.standardise` from an evenly spaced sample of `image_ids`."""
    stride = math.ceil(len(image_ids) / MAX_STATISTICS_IMAGES)
    for name, stream in feature_loader.load_batch(image_ids[::stride]).items():
        model.scalings[name].fit(stream)


def load_base_model(directory: Path, feature_loader: FeatureLoader) -> SavedModel:
    """Load the model to fine-tune. Imported features may come from another file of its layout."""
    base = SavedModel.from_directory(directory, feature_loader.device)
    check_same_features(
        directory, base.feature_configs, feature_loader.feature_configs, compare_provenance=False
    )
    return base


def load_pretrained_weights(target: SavedModel, base: SavedModel) -> None:
    """Copy the weights and training records of `base`. Added words keep their initial rows."""
    base_words = base.vocabulary.words
    if target.vocabulary.words[: len(base_words)] != base_words:
        raise DualcapError(
            f"The vocabulary does not start with the {len(base_words)} words of finetune.model. "
            "Run `dvc repro` to rebuild it."
        )
    weights = base.model.state_dict()
    initial_weights = target.model.state_dict()
    for key in VOCABULARY_WEIGHT_KEYS & weights.keys():
        initial_weights[key][: len(weights[key])] = weights[key]
        weights[key] = initial_weights[key]
    target.model.load_state_dict(weights)
    target.training = list(base.training)
