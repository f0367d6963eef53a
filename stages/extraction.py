"""Writing a stream's feature set, for the grids, regions and test2014 stages."""

from pathlib import Path

import pandas as pd

from pipeline.common.distributed import is_main_process
from pipeline.common.errors import DualcapError
from pipeline.common.modules import PROJECT_ROOT
from pipeline.extractors.common.cache_key import list_extractor_modules
from pipeline.extractors.common.factory import copy_local_weights, create_feature_source
from pipeline.extractors.common.params import StreamParams
from pipeline.features.manifest import write_empty_manifest, write_manifest
from pipeline.features.shards import WEIGHTS_DIRECTORY
from pipeline.features.store import build_shards, parse_shard_sha256
from pipeline.images.readers import ImageReader

from .common import paths
from .common.stage import Stage, link_file
from .source import create_image_reader


def extract_stream(stage: Stage, params: StreamParams) -> None:
    """Write the feature set of the catalog's images, with a copy of any `local_weights`."""
    output_directory = stage.create_output_directory(paths.FEATURES[params.stream])
    image_reader = create_image_reader() if params.needs_images else None
    if params.needs_images and image_reader is None:
        raise DualcapError(f"{paths.DOWNLOAD} lists no images. Run `dvc repro` to list them.")
    if is_main_process():
        copy_local_weights(params, output_directory / WEIGHTS_DIRECTORY)
    write_features(stage, params, pd.read_parquet(paths.IMAGES), image_reader, output_directory)


def write_features(
    stage: Stage,
    params: StreamParams,
    images: pd.DataFrame,
    image_reader: ImageReader | None,
    output_directory: Path,
) -> None:
    """Write the shards, index and manifest of `images`, reusing cached shards."""
    output_directory.mkdir(exist_ok=True)
    if params.extractor == "none":
        if is_main_process():
            write_empty_manifest(output_directory)
        return
    source = create_feature_source(params, images, image_reader)
    # Validation imports other extractors too. Listing them keeps their edits from clearing the
    # cache; `source.key` covers the code of the selected one.
    static_roots = [module.relative_to(PROJECT_ROOT) for module in list_extractor_modules()]
    with stage.open_cache_directory(params.stream, source.key, static_roots) as cache_directory:
        shard_paths = build_shards(source, cache_directory)
        if is_main_process():
            for name, path in shard_paths.items():
                link_file(path, output_directory / name)
            shard_hashes = {name: parse_shard_sha256(path) for name, path in shard_paths.items()}
            write_manifest(output_directory, source, shard_hashes)
