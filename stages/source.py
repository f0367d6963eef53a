"""Reading the images that the download stage listed."""

from pathlib import Path

import pandas as pd

from pipeline.common.errors import DualcapError
from pipeline.common.files import read_json
from pipeline.images.image_set import ImageSet
from pipeline.images.readers import ImageReader, create_coco_reader, create_directory_reader

from .common import paths


def create_image_reader(root: Path = Path()) -> ImageReader | None:
    """Return the reader of the dataset's images, or None if the dataset has only features.

    The images' location is not a DVC dep: each image is checked against its SHA-256 when loaded.
    """
    source = read_json(root / paths.DOWNLOAD / "source.json")
    if source["photos"] is None:
        return None
    if source["source"] == "coco":
        return create_coco_reader()
    return create_directory_reader(root / source["photos"])


def open_catalog_images(root: Path = Path()) -> ImageSet:
    """Return the images of the catalog in the workspace `root`, without reading any."""
    reader = create_image_reader(root)
    if reader is None:
        raise DualcapError(f"{root / paths.DOWNLOAD} lists no images, only imported features.")
    return ImageSet.from_table(pd.read_parquet(root / paths.IMAGES), reader)
