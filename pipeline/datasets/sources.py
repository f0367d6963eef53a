"""Load the dataset that `download.source` selects."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..common.errors import DualcapError, format_list
from ..images.readers import create_coco_reader, create_directory_reader
from .archives import CocoArchives
from .coco import load_coco_dataset
from .custom import load_from_params
from .demo import generate_demo_dataset
from .inventory import build_image_table_from_ids, drop_unsplit_images, scan_images
from .params import DownloadParams

MAX_LISTED_ERRORS = 1000


class SourceDataset(NamedTuple):
    captions: pd.DataFrame
    """image_id, split (null if the source gives none), caption."""
    inventory: pd.DataFrame
    """One row for each readable image, with the columns that `scan_images` returns."""
    skipped: dict[str, str]
    """By id, the error of each image that `skip_unreadable` omitted."""


def load_source(params: DownloadParams, demo_directory: Path, coco_manifest: Path) -> SourceDataset:
    """Load the captions and scan the images. Only the demo creates `demo_directory`."""
    errors: dict[str, str] = {}
    if params.source == "demo":
        captions = generate_demo_dataset(params.demo, demo_directory)
        image_reader = create_directory_reader(demo_directory)
    elif params.source == "coco":
        captions = load_coco_dataset(params.coco, CocoArchives(coco_manifest))
        image_reader = create_coco_reader()
    else:
        captions, errors = load_from_params(params)
        image_reader = create_directory_reader(Path(params.images))
    if params.has_images:
        located_captions = captions[~captions["image_id"].isin(errors)]
        inventory, read_errors = scan_images(image_reader, located_captions)
        errors |= read_errors
    else:
        inventory = build_image_table_from_ids(captions)
    skipped = _find_skipped_images(errors, captions, params.skip_unreadable)
    return SourceDataset(captions[["image_id", "split", "caption"]], inventory, skipped)


def _find_skipped_images(
    errors: dict[str, str], captions: pd.DataFrame, skip_unreadable: bool
) -> dict[str, str]:
    """Return the `errors` of images that a split uses. Unless `skip_unreadable`, raise them."""
    required_ids = set(drop_unsplit_images(captions)["image_id"])
    skipped = {image_id: errors[image_id] for image_id in sorted(required_ids & errors.keys())}
    if skipped and not skip_unreadable:
        lines = (f"{image_id}: {error}" for image_id, error in skipped.items())
        raise DualcapError(
            f"{len(skipped)} of {len(required_ids)} images cannot be read:"
            f"{format_list(lines, MAX_LISTED_ERRORS)}\n"
            "Fix them, or set download.skip_unreadable to true to continue without them."
        )
    return skipped
