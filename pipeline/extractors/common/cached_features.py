"""The features that a trained model needs for any images, each extracted only once."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from filelock import FileLock

from ...common.cache import get_cache_directory
from ...common.files import hash_file, hash_values
from ...common.progress import log
from ...features.config import PROVENANCE_FIELDS, FeatureConfig
from ...features.reader import FeatureSet, has_features, map_shard_images
from ...features.shards import INDEX_FILENAME, MANIFEST_FILENAME, WEIGHTS_DIRECTORY, ImageFeatures
from ...features.source import FeatureSource
from ...features.store import build_shards
from ...images.readers import ImageReader
from . import sources
from .cache_key import compute_cache_key, list_extractor_modules
from .restore import restore_extractor

CACHE_SUBDIRECTORY = "features"


def load_features(
    model_directory: Path,
    stream: str,
    config: FeatureConfig,
    images: pd.DataFrame,
    image_reader: ImageReader,
    feature_set_directory: Path,
    catalog_images_path: Path,
) -> list[ImageFeatures]:
    """Return the arrays of each row of `images`, which has the columns image_id, file and sha256.

    They come from the feature set in `feature_set_directory`, if it exists and has the model's
    `config`, or else from the cache. The extractor is loaded only for an image that is in neither.
    `catalog_images_path` is the table of the images that the feature set was made for.
    """
    arrays_by_hash = _read_feature_set(
        feature_set_directory, catalog_images_path, config, set(images["sha256"])
    )
    if arrays_by_hash:
        log(f"Reusing the {stream} of {len(arrays_by_hash)} images in {feature_set_directory}.")
    missing_images = images[~images["sha256"].isin(arrays_by_hash.keys())]

    def compute_features(hashes: list[str]) -> Iterator[ImageFeatures]:
        extractor = restore_extractor(model_directory, stream, config)
        source = sources.create_extractor_source(extractor, missing_images, image_reader)
        yield from source.compute_features(hashes)

    if len(missing_images):
        key = _compute_key(config, model_directory / WEIGHTS_DIRECTORY / stream)
        directory = get_cache_directory() / CACHE_SUBDIRECTORY / f"{stream}-{key}"
        directory.mkdir(parents=True, exist_ok=True)
        log(f"The {stream} are cached in {directory}.")
        with FileLock(f"{directory}.lock"):
            source = FeatureSource(config, key, missing_images, compute_features)
            for path in build_shards(source, directory).values():
                arrays_by_hash |= map_shard_images(path)
    return [arrays_by_hash[sha256] for sha256 in images["sha256"]]


def _read_feature_set(
    directory: Path, catalog_images_path: Path, config: FeatureConfig, hashes: set[str]
) -> dict[str, ImageFeatures]:
    if not ((directory / MANIFEST_FILENAME).is_file() and has_features(directory)):
        return {}
    feature_set = FeatureSet(directory)
    # Only their files' hashes identify imported features.
    is_imported = config.extractor == "import"
    if config.diff(feature_set.feature_config, compare_provenance=is_imported):
        return {}
    # The index of imported features has the hashes of their entries, not of image files.
    table = pd.read_parquet(catalog_images_path if is_imported else directory / INDEX_FILENAME)
    table = table[table["sha256"].isin(hashes)]
    image_ids = list(table["image_id"])
    feature_set.verify_images(image_ids)
    return dict(zip(table["sha256"], map(feature_set.get_arrays, image_ids), strict=True))


def _compute_key(config: FeatureConfig, weights_directory: Path) -> str:
    """Return the cache key of the features, without loading their extractor.

    It covers the files of the model's own extractor weights, whose recorded hash is only a claim:
    otherwise one model could fill the cache that another reads.
    """
    fields = {key: value for key, value in config.to_dict().items() if key not in PROVENANCE_FIELDS}
    modules = [Path(sources.__file__), *list_extractor_modules(config.extractor)]
    weights_files = sorted(filter(Path.is_file, weights_directory.rglob("*")))
    key = compute_cache_key(FeatureConfig(**fields), modules)
    return hash_values(key, list(map(hash_file, weights_files)))
