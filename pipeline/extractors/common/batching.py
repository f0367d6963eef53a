"""Running an extractor over many images in batches, while threads decode the next images."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from PIL import Image

from ...features.shards import ImageFeatures
from .base import Extractor

PREFETCH_CHUNK_SIZE = 64  # two chunks of preprocessed images are in memory at once
DECODING_THREAD_COUNT = min(16, os.cpu_count() or 1)

T = TypeVar("T")


def extract_features(
    extractor: Extractor, inputs: Sequence[T], decode: Callable[[T], Image.Image]
) -> Iterator[ImageFeatures]:
    """Yield the arrays of each of `inputs` in order. `decode` converts an input to an RGB image."""
    with ThreadPoolExecutor(DECODING_THREAD_COUNT) as pool:

        def prefetch_chunk(start: int) -> Iterator[Image.Image]:
            chunk = inputs[start : start + PREFETCH_CHUNK_SIZE]
            return pool.map(lambda item: extractor.preprocess(decode(item)), chunk)

        pending_images = prefetch_chunk(0)
        for start in range(0, len(inputs), PREFETCH_CHUNK_SIZE):
            images = list(pending_images)
            pending_images = prefetch_chunk(start + PREFETCH_CHUNK_SIZE)
            yield from _extract_chunk(extractor, images)


def _extract_chunk(extractor: Extractor, images: list[Image.Image]) -> list[ImageFeatures]:
    """Batch only images of one size, because padding would change the features."""
    indices_by_size = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_size[image.size].append(index)
    arrays_by_index: dict[int, ImageFeatures] = {}
    for indices in indices_by_size.values():
        for start in range(0, len(indices), extractor.batch_size):
            batch_indices = indices[start : start + extractor.batch_size]
            outputs = extractor.extract([images[index] for index in batch_indices])
            arrays_by_index.update(zip(batch_indices, outputs, strict=True))
    return [extractor.postprocess(arrays_by_index[index]) for index in range(len(images))]
