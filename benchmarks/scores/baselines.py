"""Baselines that need no training."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.features.reader import FeatureSet
from stages.common import paths


def generate_baseline_captions(workspace: Path, baseline: str, split: str) -> dict[str, str]:
    """Return a caption for each image id of `split`.

    `fixed` is the most frequent training caption. `nearest` is the first caption of the training
    image whose mean grid feature, after centering, has the highest cosine similarity.
    """
    table = pd.read_parquet(workspace / paths.CAPTIONS)
    train = table[table["split"] == "train"]
    image_ids = table.loc[table["split"] == split, "image_id"].unique()
    if baseline == "fixed":
        return dict.fromkeys(image_ids, train["caption"].mode()[0])
    first_captions = train.groupby("image_id")["caption"].first()
    grids = FeatureSet(workspace / paths.FEATURES["grids"])
    train_features = _pool_features(grids, first_captions.index)
    train_mean = train_features.mean(axis=0)
    keys = train_features - train_mean
    queries = _pool_features(grids, image_ids) - train_mean
    nearest_indices = (queries @ keys.T / np.linalg.norm(keys, axis=1)).argmax(axis=1)
    return dict(zip(image_ids, first_captions.iloc[nearest_indices], strict=True))


def _pool_features(grids: FeatureSet, image_ids: Iterable[str]) -> NDArray[np.float32]:
    """Return each image's mean feature, [images, width]."""
    features = (grids.get_arrays(image_id)["features"] for image_id in image_ids)
    return np.stack([cells.mean(axis=0, dtype=np.float32) for cells in features])
