"""The inventory: a table of a source's images, with checksums, sizes and content hashes."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from ..common.progress import track_progress
from ..images.decoding import decode_image
from ..images.readers import ImageReader
from .content_hashes import Fingerprint, compute_fingerprint, compute_split_keys, group_duplicates
from .training_images import HASH_BYTES

IMAGE_COLUMNS = ["image_id", "file", "sha256", "width", "height"]
"""The columns that feature extraction reads."""
CONTENT_COLUMNS = ["content_hash", "split_key", "group_id"]
"""Copies of an image share the `split_key` and, as `group_id`, the id of the largest of them."""


def scan_images(
    image_reader: ImageReader, captions: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Decode every image in `captions`. Return the inventory, and by id the errors of the others.

    The inventory has `IMAGE_COLUMNS` and `CONTENT_COLUMNS`. Sizes are those of the upright image.
    """

    def scan_file(file: str) -> tuple[str, int, int, Fingerprint] | str:
        try:
            content = image_reader(file)
            image = decode_image(content)
            return hashlib.sha256(content).hexdigest(), *image.size, compute_fingerprint(image)
        except FileNotFoundError:
            return f"no such file: {file}"
        except OSError as error:
            return str(error)

    entries = sorted(set(zip(captions["image_id"], captions["file"], strict=True)))
    rows = []
    errors = {}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as executor:
        results = executor.map(scan_file, (file for _, file in entries))
        tracked_entries = track_progress(entries, "checking images")
        for (image_id, file), result in zip(tracked_entries, results, strict=True):
            if isinstance(result, str):
                errors[image_id] = result
            else:
                rows.append((image_id, file, *result))
    images = pd.DataFrame(rows, columns=[*IMAGE_COLUMNS, "fingerprint"])
    return _add_content_columns(images), errors


def _add_content_columns(images: pd.DataFrame) -> pd.DataFrame:
    """Replace the `fingerprint` column with `CONTENT_COLUMNS`."""
    images = images.assign(
        content_hash=[fingerprint.content_hash for fingerprint in images["fingerprint"]],
        pixel_count=images["width"] * images["height"],
    )
    # The largest copy determines a group's split, so adding a downscaled copy changes no split.
    ranked = images.sort_values(["pixel_count", "content_hash", "image_id"], ascending=False)
    fingerprints = list(ranked["fingerprint"])
    groups = group_duplicates(fingerprints)
    ranked = ranked.assign(
        split_key=compute_split_keys(fingerprints, groups),
        group_id=list(ranked["image_id"].iloc[groups]),
    )
    return ranked.sort_index()[IMAGE_COLUMNS + CONTENT_COLUMNS]


def build_image_table_from_ids(captions: pd.DataFrame) -> pd.DataFrame:
    """Build the inventory without image files, for imported features. The ids are hashed."""
    images = drop_unsplit_images(captions).drop_duplicates("image_id").sort_values("image_id")
    hashes = [hashlib.sha256(image_id.encode()).hexdigest() for image_id in images["image_id"]]
    return images.assign(
        sha256=hashes,
        content_hash=[bytes.fromhex(sha256)[:HASH_BYTES] for sha256 in hashes],
        split_key=[sha256[-8:] for sha256 in hashes],
        group_id=images["image_id"],
    ).reindex(columns=IMAGE_COLUMNS + CONTENT_COLUMNS)


def drop_unsplit_images(captions: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows with a null `split`, unless every `split` is null."""
    return captions.dropna(subset="split") if captions["split"].notna().any() else captions
