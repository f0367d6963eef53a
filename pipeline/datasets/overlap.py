"""Find the images that a model was trained on."""

from pathlib import Path

import numpy as np
import pandas as pd

from .content_hashes import match_hashes, stack_hashes
from .training_images import TRAINING_IMAGES_FILENAME, read_training_hashes

CATALOG_FILENAMES = ("images.parquet", "splits.parquet", TRAINING_IMAGES_FILENAME)


def find_training_images(
    images: pd.DataFrame, model_directories: list[Path], catalog_directory: Path
) -> list[str]:
    """Return the ids in the inventory `images` that one of the models trained on, or copies of.

    A model stores only content hashes, which similar images can share. A catalog has compared the
    pixels of its held-out and its training images, so if `catalog_directory` exists, its result
    stands for those pairs.
    """
    model_hashes = np.concatenate(list(map(read_training_hashes, model_directories)))
    image_hashes = stack_hashes(list(images["content_hash"]))
    is_match = np.array(match_hashes(image_hashes, model_hashes))
    if is_match.any() and all((catalog_directory / name).is_file() for name in CATALOG_FILENAMES):
        compared_hashes = set(map(bytes, read_training_hashes(catalog_directory)))
        other_hashes = stack_hashes(list(set(map(bytes, model_hashes)) - compared_hashes))
        is_held_out = images["sha256"].isin(_list_held_out_files(catalog_directory))
        is_match = np.where(is_held_out, match_hashes(image_hashes, other_hashes), is_match)
    matched_groups = images.loc[is_match, "group_id"]
    return list(images.loc[images["group_id"].isin(matched_groups), "image_id"])


def _list_held_out_files(catalog_directory: Path) -> list[str]:
    """Return the SHA-256 of each image in the catalog's val and test splits."""
    images, splits = (pd.read_parquet(catalog_directory / name) for name in CATALOG_FILENAMES[:2])
    return list(images.merge(splits[splits["split"] != "train"])["sha256"])
