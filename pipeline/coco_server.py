"""Caption the images that COCO's test server evaluates, and estimate the disk space required."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from .common.files import atomic_write
from .config import PipelineParams
from .datasets.archives import CocoArchives
from .datasets.coco import SERVER_IMAGE_COUNTS
from .evaluation.submission import check_submission, write_submission
from .extractors.common.preflight import estimate_feature_bytes
from .generation.ensemble import Ensemble
from .models.inputs import FeatureLoader

ImageIdsBySubset = Mapping[str, Sequence[int]]


class DiskUsage(NamedTuple):
    download_bytes: int
    feature_bytes: int


def estimate_disk_usage(
    params: PipelineParams, coco_manifest: Path, catalog_files: Iterable[str]
) -> DiskUsage:
    """Estimate the bytes to download and extract for the images not among `catalog_files`."""
    download_bytes = 0
    if any(stream.needs_images for stream in params.streams.values()):
        missing_archives = CocoArchives(coco_manifest).list_missing_archives(SERVER_IMAGE_COUNTS)
        download_bytes = sum(missing_archives.values())
    extracted_count = sum(file.startswith("val2014/") for file in catalog_files)
    image_count = sum(SERVER_IMAGE_COUNTS.values()) - extracted_count
    feature_bytes = sum(
        estimate_feature_bytes(params.test2014.apply_to_stream(stream, name), image_count)
        for name, stream in params.streams.items()
    )
    return DiskUsage(download_bytes, feature_bytes)


def generate_server_captions(
    ensemble: Ensemble,
    ids_by_subset: ImageIdsBySubset,
    extra_loader: FeatureLoader,
    catalog_feature_directories: Mapping[str, Path],
    device: torch.device,
) -> dict[str, str]:
    """Return captions by image id. `extra_loader` has the images that the catalog does not."""
    server_ids = {str(image_id) for ids in ids_by_subset.values() for image_id in ids}
    catalog_ids = sorted(server_ids - set(extra_loader.image_ids))
    catalog_loader = FeatureLoader(catalog_feature_directories, catalog_ids, device)
    captions: dict[str, str] = {}
    for loader, image_ids in (catalog_loader, catalog_ids), (extra_loader, extra_loader.image_ids):
        if image_ids:
            texts = ensemble.generate_captions(loader, image_ids, "captioning")
            captions |= zip(image_ids, texts, strict=True)
    return captions


def save_submission(
    path: Path, name: str, ids_by_subset: ImageIdsBySubset, captions: Mapping[str, str]
) -> None:
    """Build the submission's zip, validate it, and only then write it to `path`."""
    buffer = io.BytesIO()
    write_submission(buffer, name, ids_by_subset, captions)
    check_submission(buffer, name, ids_by_subset)
    with atomic_write(path) as file:
        file.write(buffer.getvalue())
