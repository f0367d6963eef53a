"""Checks that the images and captions are available."""

from pathlib import Path
from typing import NamedTuple

from ..common.cache import get_cache_directory
from ..common.downloads import check_urls
from ..common.errors import DualcapError, format_list
from ..datasets.archives import CocoArchives
from ..datasets.coco import SPLIT_SIZES, list_required_files
from ..datasets.custom import load_from_params
from ..datasets.inventory import drop_unsplit_images
from ..datasets.params import CocoParams, DownloadParams


class DataSummary(NamedTuple):
    image_count: int
    download_bytes: int
    description: str


def inspect_data(params: DownloadParams, coco_archives_file: Path, full_check: bool) -> DataSummary:
    """Summarize the data source, or raise DualcapError if it cannot be read.

    With `full_check`, also check that each image file exists and that each archive's URL responds.
    """
    if params.source == "demo":
        image_count = params.demo.train_images + params.demo.val_images + params.demo.test_images
        return DataSummary(image_count, 0, f"{image_count} synthetic images will be generated")
    if params.source == "coco":
        return _inspect_coco(params.coco, CocoArchives(coco_archives_file), full_check)
    return _inspect_custom_dataset(params, full_check)


def _inspect_custom_dataset(params: DownloadParams, full_check: bool) -> DataSummary:
    captions, _ = load_from_params(params)
    if full_check and params.has_images and not params.skip_unreadable:
        directory = Path(params.images)
        files = sorted(set(drop_unsplit_images(captions)["file"]))
        missing = [file for file in files if not (directory / file).is_file()]
        if missing:
            raise DualcapError(
                f"{len(missing)} images are not in {directory}. Add them, or set "
                f"download.skip_unreadable to true:{format_list(missing, 10)}"
            )
    image_count = captions["image_id"].nunique()
    return DataSummary(image_count, 0, f"{len(captions)} captions for {image_count} images")


def _inspect_coco(params: CocoParams, archives: CocoArchives, full_check: bool) -> DataSummary:
    image_count = sum(
        min(params.limits[split] or size, size) for split, size in SPLIT_SIZES.items()
    )
    missing_sizes = archives.list_missing_archives(list_required_files(params))
    if not missing_sizes:
        return DataSummary(image_count, 0, "COCO is available locally")
    if full_check:
        failures = list(
            filter(None, (check_urls(archives.remotes[name]) for name in missing_sizes))
        )
        if failures:
            raise DualcapError(
                "Set DUALCAP_COCO to a local copy, or DUALCAP_COCO_MIRROR to a mirror. These URLs "
                f"failed:{format_list(failures)}"
            )
    download_bytes = sum(missing_sizes.values())
    description = (
        f"{', '.join(missing_sizes)} will be fetched to {get_cache_directory() / 'coco'}: "
        f"{download_bytes / 1e9:.1f} GB. If you have COCO, set DUALCAP_COCO to its directory"
    )
    return DataSummary(image_count, download_bytes, description)
