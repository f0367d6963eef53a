"""The file that lists the content hashes of a model's training images. See docs/formats.md."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..common.errors import DualcapError
from ..common.files import CORRUPT_FILE_HINT

TRAINING_IMAGES_FILENAME = "training_images.npy"
HASH_BYTES = 21

ContentHashes = NDArray[np.uint8]
"""[images, HASH_BYTES]. content_hashes.py computes and compares the rows."""


def read_training_hashes(directory: Path | None) -> ContentHashes:
    """Read the file of a catalog or model directory. Without the file, return no hashes."""
    if directory is None or not (directory / TRAINING_IMAGES_FILENAME).exists():
        return np.empty((0, HASH_BYTES), np.uint8)
    path = directory / TRAINING_IMAGES_FILENAME
    try:
        with path.open("rb") as file:
            hashes: ContentHashes = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise DualcapError(f"{path} is corrupt ({error}). {CORRUPT_FILE_HINT}") from None
    if hashes.dtype != np.uint8 or hashes.shape[1:] != (HASH_BYTES,):
        raise DualcapError(
            f"{path} is corrupt: expected uint8 [images, {HASH_BYTES}], got {hashes.dtype} "
            f"{list(hashes.shape)}. {CORRUPT_FILE_HINT}"
        )
    return hashes


def write_training_hashes(directory: Path, *hash_sets: ContentHashes) -> None:
    """Write the sorted union of `hash_sets` into `directory`."""
    np.save(directory / TRAINING_IMAGES_FILENAME, np.unique(np.concatenate(hash_sets), axis=0))
