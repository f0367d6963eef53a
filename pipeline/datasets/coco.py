"""The `coco` source: COCO 2014 in the Karpathy splits."""

import hashlib
from typing import Any

import pandas as pd

from .archives import ANNOTATION_FILENAMES, KARPATHY_FILENAME, CocoArchives
from .captions.columns import convert_rows
from .captions.records import build_caption_table, load_json, parse_image_name
from .captions.structured import parse_karpathy
from .params import CocoParams, ColumnParams

SPLIT_SIZES = {"train": 113_287, "val": 5_000, "test": 5_000}
CAPTIONED_SUBSETS = ("train2014", "val2014")
SERVER_IMAGE_COUNTS = {"val2014": 40_504, "test2014": 40_775}
"""The size of each subset that COCO's test server evaluates."""


def list_required_files(params: CocoParams) -> list[str]:
    """List the JSON files and image directories that `load_coco_dataset` may read."""
    if params.photos:
        return [KARPATHY_FILENAME, *CAPTIONED_SUBSETS]
    return [KARPATHY_FILENAME, *(ANNOTATION_FILENAMES[subset] for subset in CAPTIONED_SUBSETS)]


def load_coco_dataset(params: CocoParams, archives: CocoArchives) -> pd.DataFrame:
    """Return the caption table, and download the images if `params.photos` is true."""
    rows = parse_karpathy(_read_json(archives, KARPATHY_FILENAME), KARPATHY_FILENAME)
    captions = _sample_images(build_caption_table(convert_rows(rows, ColumnParams())), params)
    if params.photos:
        archives.ensure_images(captions["file"].unique())
        return captions
    # Some feature files have boxes in pixels and no image size.
    images = [image for subset in CAPTIONED_SUBSETS for image in _read_image_info(archives, subset)]
    sizes = pd.DataFrame(images, index=[str(image["id"]) for image in images])
    return captions.assign(
        width=captions["image_id"].map(sizes["width"]),
        height=captions["image_id"].map(sizes["height"]),
    )


def read_server_images(archives: CocoArchives) -> pd.DataFrame:
    """Return the images that the test server evaluates. `split` is val2014 or test2014."""
    rows = []
    for subset in SERVER_IMAGE_COUNTS:
        for image in _read_image_info(archives, subset):
            file = f"{subset}/{parse_image_name(image['file_name'], ANNOTATION_FILENAMES[subset])}"
            rows.append((str(image["id"]), file, subset, image["width"], image["height"]))
    return pd.DataFrame(rows, columns=["image_id", "file", "split", "width", "height"])


def _read_json(archives: CocoArchives, filename: str) -> Any:
    return load_json(archives.read_file(filename), filename)


def _read_image_info(archives: CocoArchives, subset: str) -> Any:
    return _read_json(archives, ANNOTATION_FILENAMES[subset])["images"]


def _sample_images(captions: pd.DataFrame, params: CocoParams) -> pd.DataFrame:
    """Apply `params.limits`. Ids are sorted by a seeded hash, so samples of one seed are nested."""

    def hash_id(image_id: str) -> bytes:
        return hashlib.sha256(f"{params.seed}/{image_id}".encode()).digest()

    sampled_ids = []
    for split, limit in params.limits.items():
        image_ids = set(captions.loc[captions["split"] == split, "image_id"])
        sampled_ids += sorted(image_ids, key=hash_id)[:limit]
    return captions[captions["image_id"].isin(sampled_ids)]
