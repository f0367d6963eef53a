"""Identify images by their pixels, so that re-encoded and resized copies match the original.

A content hash is `HASH_BYTES` bytes: ImageHash's 144-bit pHash, then the mean of each RGB channel,
because pHash ignores color. Models store these hashes, so the layout is a file format.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet  # type: ignore[import-untyped]

from .training_images import HASH_BYTES, ContentHashes

PHASH_SIZE = 12
PHASH_BYTES = PHASH_SIZE**2 // 8
THUMBNAIL_SIZE = 12


class Tolerance(NamedTuple):
    """The largest difference at which two content hashes match."""

    phash_bits: int
    mean_levels: int


CANDIDATE_TOLERANCE = Tolerance(phash_bits=28, mean_levels=4)
"""For pairs that are then verified on their thumbnails."""
HASH_ONLY_TOLERANCE = Tolerance(phash_bits=6, mean_levels=2)
"""For a base model's training images, of which only the hashes are known."""
MAX_THUMBNAIL_DIFFERENCE = 14
"""In 8-bit levels, for any pixel and channel of two copies."""
MIN_THUMBNAIL_RANGE = 80
"""In 8-bit levels. Below it, as for a line of text on a page, distinct images' thumbnails match."""
MIN_BACKGROUND_FRACTION = 0.7
"""Of the pixels, in the 3 most frequent of 32 gray levels. Screenshots and pages reach it."""
MAX_DETAIL_SIZE = 192
MIN_DETAIL_REDUCTION = 3
"""Source pixels per detail pixel on each axis. With fewer, resampling errors separate copies."""
MAX_DETAIL_DIFFERENCE = 32
MAX_GROUPS_PER_SPLIT_KEY = 4
"""More distinct images with one `split_key` share a template, as one program's screenshots do."""


class Fingerprint(NamedTuple):
    content_hash: bytes
    split_key: str
    """A hex digest of the hash's most stable bits, which determines the image's split."""
    thumbnail: NDArray[np.uint8]
    """[THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3]. Never stored: `dvc push` would upload it."""
    detail: NDArray[np.uint8] | None
    """Larger and grayscale, if the image may differ from others only in text. Never stored."""


def compute_fingerprint(image: Image.Image) -> Fingerprint:
    """Compute the fingerprint of an upright RGB image."""
    downscaled = image.resize((4 * PHASH_SIZE, 4 * PHASH_SIZE), Image.Resampling.LANCZOS)
    pixels = np.asarray(downscaled)
    means = pixels.mean(axis=(0, 1)).round().astype(np.uint8)
    if (pixels == pixels[0, 0]).all():
        # All uniform images have the same pHash. Match them only on their exact color.
        phash = stable_bits = hashlib.sha256(means.tobytes()).digest()[:PHASH_BYTES]
    else:
        bits = imagehash.phash(downscaled, PHASH_SIZE).hash
        phash = np.packbits(bits).tobytes()
        # Re-encoding seldom changes the lowest frequencies, or the high bits of a mean.
        stable_bits = np.packbits(bits[:8, :8]).tobytes() + (means // 64).tobytes()
    thumbnail = downscaled.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX)
    split_key = hashlib.sha256(stable_bits).hexdigest()[-8:]
    has_low_contrast = np.ptp(np.asarray(thumbnail), axis=(0, 1)).max() < MIN_THUMBNAIL_RANGE
    detail = _compute_detail(image) if has_low_contrast or _is_mostly_background(image) else None
    return Fingerprint(phash + means.tobytes(), split_key, np.asarray(thumbnail), detail)


def _is_mostly_background(image: Image.Image) -> bool:
    samples = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST).convert("L"))
    counts = np.sort(np.bincount(samples.ravel() // 8))
    return bool(counts[-3:].sum() >= MIN_BACKGROUND_FRACTION * samples.size)


def _compute_detail(image: Image.Image) -> NDArray[np.uint8]:
    width, height = np.clip(np.array(image.size) // MIN_DETAIL_REDUCTION, 1, MAX_DETAIL_SIZE)
    return np.asarray(image.convert("L").resize((width, height), Image.Resampling.LANCZOS))


def group_duplicates(fingerprints: Sequence[Fingerprint]) -> list[int]:
    """Return, for each image, the lowest index among its copies and itself."""
    hashes = stack_hashes([fingerprint.content_hash for fingerprint in fingerprints])
    groups = DisjointSet(range(len(fingerprints)))
    for index, candidates in _find_matches(hashes, hashes, CANDIDATE_TOLERANCE):
        for candidate in candidates[candidates < index].tolist():
            if groups.connected(index, candidate):
                continue
            if _has_matching_pixels(fingerprints[index], fingerprints[candidate]):
                groups.merge(index, candidate)
    lowest_indices: dict[int, int] = {}
    return [lowest_indices.setdefault(groups[index], index) for index in range(len(fingerprints))]


def compute_split_keys(fingerprints: Sequence[Fingerprint], groups: Sequence[int]) -> list[str]:
    """Return each image's split key, given the result of `group_duplicates` as `groups`.

    Images of one template would all be assigned to one split, so their keys come from `detail`.
    """
    keys = {index: fingerprints[index].split_key for index in groups}
    group_counts = Counter(keys.values())
    for index, key in keys.items():
        detail = fingerprints[index].detail
        if group_counts[key] > MAX_GROUPS_PER_SPLIT_KEY and detail is not None:
            keys[index] = hashlib.sha256(detail.tobytes()).hexdigest()[-8:]
    return [keys[index] for index in groups]


def _has_matching_pixels(first: Fingerprint, second: Fingerprint) -> bool:
    if _compute_max_difference(first.thumbnail, second.thumbnail) > MAX_THUMBNAIL_DIFFERENCE:
        return False
    if first.detail is None or second.detail is None:
        return True
    details = [first.detail, second.detail]
    if first.detail.shape != second.detail.shape:
        height, width = map(min, first.detail.shape, second.detail.shape)
        details = [
            np.asarray(Image.fromarray(detail).resize((width, height), Image.Resampling.LANCZOS))
            for detail in details
        ]
    return _compute_max_difference(*details) <= MAX_DETAIL_DIFFERENCE


def _compute_max_difference(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> int:
    return int((np.maximum(first, second) - np.minimum(first, second)).max())


def match_hashes(hashes: ContentHashes, known_hashes: ContentHashes) -> list[bool]:
    """Return, for each of `hashes`, whether `known_hashes` contains that image or a copy of it."""
    matches = _find_matches(hashes, known_hashes, HASH_ONLY_TOLERANCE)
    return [len(indices) > 0 for _, indices in matches]


def stack_hashes(hashes: Sequence[bytes]) -> ContentHashes:
    """Stack content hashes into an array [images, HASH_BYTES]."""
    return np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, HASH_BYTES)


def _find_matches(
    queries: ContentHashes, targets: ContentHashes, tolerance: Tolerance
) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Yield each query's index, with the indices of the targets within `tolerance` of it."""
    # Sorted by the red mean, a query's matches lie in one slice of the targets.
    order = np.argsort(targets[:, PHASH_BYTES], kind="stable")
    target_words, target_means = _unpack_hashes(targets[order])
    query_words, query_means = _unpack_hashes(queries)
    starts = np.searchsorted(target_means[0], query_means[0] - tolerance.mean_levels, "left")
    stops = np.searchsorted(target_means[0], query_means[0] + tolerance.mean_levels, "right")
    for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        different_bits = target_words[:, start:stop] ^ query_words[:, index, None]
        distances = np.bitwise_count(different_bits).sum(axis=0, dtype=np.uint8)
        candidates = start + np.flatnonzero(distances <= tolerance.phash_bits)
        mean_differences = np.abs(target_means[:, candidates] - query_means[:, index, None])
        yield index, order[candidates[mean_differences.max(axis=0) <= tolerance.mean_levels]]


def _unpack_hashes(hashes: ContentHashes) -> tuple[NDArray[np.uint64], NDArray[np.int16]]:
    """Return the pHashes as 64-bit words [3, images], and the channel means [3, images]."""
    padded = np.pad(hashes[:, :PHASH_BYTES], [(0, 0), (0, -PHASH_BYTES % 8)])
    return padded.view(np.uint64).T.copy(), hashes[:, PHASH_BYTES:].T.astype(np.int16, order="C")
