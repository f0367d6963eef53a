"""The images that COCO's test server scores and that the catalog lacks."""

import pandas as pd

from ...common.errors import DualcapError, format_list
from ...datasets.archives import CocoArchives
from ...datasets.inventory import build_image_table_from_ids, scan_images
from ...images.readers import create_coco_reader


def build_missing_image_table(
    archives: CocoArchives,
    server_images: pd.DataFrame,
    catalog_images: pd.DataFrame,
    needs_images: bool,
) -> pd.DataFrame:
    """Return the `server_images` that are not among `catalog_images`, in the catalog's format.

    With `needs_images`, their files are downloaded if necessary, and hashed.
    """
    existing_ids = server_images[["image_id", "file"]].merge(catalog_images)["image_id"]
    missing_images = server_images[~server_images["image_id"].isin(existing_ids)]
    if not needs_images:
        return build_image_table_from_ids(missing_images)
    archives.ensure_images(missing_images["file"])
    images, errors = scan_images(create_coco_reader(), missing_images)
    if errors:
        lines = format_list(f"{image}: {error}" for image, error in errors.items())
        raise DualcapError(
            f"COCO's test server needs every image, and these are unreadable:{lines}"
        )
    return images
