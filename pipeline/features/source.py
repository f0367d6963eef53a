"""The input of the shard writer."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import pandas as pd

from .config import FeatureConfig
from .shards import ImageFeatures


class FeatureSource(NamedTuple):
    """An extractor or an importer, bound to a list of images."""

    feature_config: FeatureConfig
    key: str
    """The shard cache key: a hash of `feature_config` and of the code that computes a shard."""
    images: pd.DataFrame
    """A table with the columns image_id and sha256."""
    compute_features: Callable[[list[str]], Iterable[ImageFeatures]]
    """Takes values of the column sha256, and yields the arrays of each image in that order."""
