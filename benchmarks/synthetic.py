"""Synthetic captions and features, with COCO's lengths and the papers' shapes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.common.files import hash_values
from pipeline.features.config import FeatureConfig
from pipeline.features.manifest import write_manifest
from pipeline.features.shards import ImageFeatures
from pipeline.features.source import FeatureSource
from pipeline.features.store import build_shards, parse_shard_sha256

VOCABULARY_SIZE = 10_201
"""The vocabulary size, including the four special tokens."""
DLCT_SHAPES = {"regions": (50, 2048), "grids": (49, 2048)}
"""Each stream's (tokens, width)."""
DCCT_SHAPES = {"regions": (50, 2048), "grids": (81, 2560)}


def generate_captions(
    image_count: int, captions_per_image: int = 5, seed: int = 0
) -> dict[str, list[list[int]]]:
    """Return each image id's captions as Zipf-distributed token ids, 10.5 long on average."""
    rng = np.random.default_rng(seed)
    lengths = 8 + rng.geometric(1 / 3.5, image_count * captions_per_image) - 1
    token_ids = 3 + np.exp(rng.uniform(0, np.log(VOCABULARY_SIZE - 3), lengths.sum())).astype(int)
    sequences = [sequence.tolist() for sequence in np.split(token_ids, lengths.cumsum()[:-1])]
    return {
        str(index): sequences[index * captions_per_image : (index + 1) * captions_per_image]
        for index in range(image_count)
    }


def format_caption(token_ids: list[int]) -> str:
    """Return a sentence that spells each token id in letters."""
    digits_to_letters = str.maketrans("0123456789", "abcdefghij")
    return " ".join(map(str, token_ids)).translate(digits_to_letters).capitalize() + "."


def generate_features(stream: str, token_count: int, width: int) -> ImageFeatures:
    """Return one image's `features` [token_count, width] and, for regions, `boxes`."""
    rng = np.random.default_rng(0)
    features = {"features": rng.random((token_count, width), np.float32).astype(np.float16)}
    boxes = np.sort(rng.random((token_count, 2, 2), np.float32), axis=1).reshape(token_count, 4)
    return features | ({"boxes": boxes} if stream == "regions" else {})


def ensure_feature_sets(
    parent_directory: Path, shapes: dict[str, tuple[int, int]], image_count: int
) -> dict[str, Path]:
    """Return the directory of each stream's feature set, and write those that do not exist."""
    directories = {
        stream: parent_directory / f"{stream}-{hash_values(shape, image_count)}"
        for stream, shape in shapes.items()
    }
    for stream, directory in directories.items():
        if not directory.exists():
            write_feature_set(
                directory, stream, generate_features(stream, *shapes[stream]), image_count
            )
    return directories


def write_feature_set(
    directory: Path, stream: str, features: ImageFeatures, image_count: int
) -> None:
    """Write a feature set of `image_count` images that all have `features`."""
    config_fields: dict[str, Any] = {"extractor": "synthetic"}
    if stream == "grids":
        config_fields["grid"] = [round(len(features["features"]) ** 0.5)] * 2
    images = pd.DataFrame({"image_id": list(map(str, range(image_count)))})
    images["sha256"] = [hash_values(image_id, length=64) for image_id in images["image_id"]]
    source = FeatureSource(
        FeatureConfig(**config_fields), "", images, lambda hashes: (features for _ in hashes)
    )
    directory.mkdir()
    shards = build_shards(source, directory)
    for name, path in shards.items():
        path.rename(directory / name)
    shard_hashes = {name: parse_shard_sha256(path) for name, path in shards.items()}
    write_manifest(directory, source, shard_hashes)
