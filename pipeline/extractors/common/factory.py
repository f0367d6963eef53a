"""Creating a stream's extractor or feature source from its params."""

from pathlib import Path

import pandas as pd

from ...common.schema import UNUSED
from ...features.source import FeatureSource
from ...images.readers import ImageReader
from .base import Extractor
from .params import RegionParams, StreamParams
from .sources import create_extractor_source


def create_extractor(params: StreamParams) -> Extractor:
    """Build the extractor that `params.extractor` names, and load its weights."""
    return params.load_extractor_class()(params)


def create_feature_source(
    params: StreamParams, images: pd.DataFrame, image_reader: ImageReader | None
) -> FeatureSource:
    """Return the source of the features of `images`, a table in the catalog's format.

    `image_reader` can be None only if the features are imported.
    """
    if params.extractor == "import":
        from ..importers.importer import create_import_source  # h5py is slow to import

        max_regions = params.max_regions if isinstance(params, RegionParams) else None
        return create_import_source(Path(params.file), params.stream, images, max_regions)
    assert image_reader is not None
    return create_extractor_source(create_extractor(params), images, image_reader)


def copy_local_weights(params: StreamParams, directory: Path) -> None:
    """Copy `local_weights`, if the extractor loads any, into the new `directory`.

    A model directory then carries them. A hard link would make the user's file read-only.
    """
    if params.local_weights != UNUSED and params.needs_weights:
        directory.mkdir()
        params.load_extractor_class().copy_weights(Path(params.local_weights), directory)
