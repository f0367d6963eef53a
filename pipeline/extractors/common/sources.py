"""The feature source that runs an extractor over the catalog's images."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from PIL import Image

from ...features.shards import ImageFeatures
from ...features.source import FeatureSource
from ...images.readers import ImageReader, load_image
from .base import Extractor
from .batching import extract_features
from .cache_key import compute_cache_key, list_extractor_modules


def create_extractor_source(
    extractor: Extractor, images: pd.DataFrame, image_reader: ImageReader
) -> FeatureSource:
    """Return the source for `images`, a table with the columns image_id, file and sha256."""
    file_by_hash = dict(zip(images["sha256"], images["file"], strict=True))

    def decode_image(sha256: str) -> Image.Image:
        return load_image(image_reader, file_by_hash[sha256], sha256)

    def compute_features(hashes: list[str]) -> Iterable[ImageFeatures]:
        return extract_features(extractor, hashes, decode_image)

    root_modules = [Path(__file__), *list_extractor_modules(extractor.params.extractor)]
    cache_key = compute_cache_key(extractor.feature_config, root_modules)
    return FeatureSource(extractor.feature_config, cache_key, images, compute_features)
