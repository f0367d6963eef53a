"""Select one split of a user's data, to evaluate a model on."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..common.errors import DualcapError, format_list
from ..images.readers import create_directory_reader
from .captions.flickr import find_split_lists
from .captions.reader import read_captions
from .captions.records import SPLIT_NAMES
from .captions.splits import parse_split_name
from .custom import load_custom_dataset, resolve_files
from .inventory import scan_images
from .params import ColumnParams

ALL_IMAGES = "all"
DEFAULT_SPLITS = ("test", "val")


class Selection(NamedTuple):
    split: str
    """train, val, test or `ALL_IMAGES`."""
    images: pd.DataFrame
    """The inventory of `scan_images`, sorted by image id."""
    references: dict[str, list[str]]
    """The captions by image id."""


def select_split(
    source: Path,
    columns: ColumnParams,
    image_directory: Path,
    split: str | None,
    catalog_files: Mapping[str, str],
) -> Selection:
    """Read the captions in `source`, and scan the images of `split`.

    The splits are those that `dualcap init` finds. By default, select the first of `DEFAULT_SPLITS`
    that the data has, or else all images. If `source` is a catalog's caption table, which has no
    file names, `catalog_files` maps its ids to them.
    """
    split = _parse_split(split)
    reads_whole_file = bool(catalog_files) or split == ALL_IMAGES
    split_lists = {} if reads_whole_file else _find_split_lists(source, image_directory)
    # A file such as test.csv is one split, even if its images are in train2014/ and val2014/.
    is_one_split = source.is_file() and parse_split_name(source.stem) and not split_lists
    if reads_whole_file or is_one_split:
        captions = read_captions(source, columns)
        captions["file"] = [catalog_files.get(name, name) for name in captions["file"]]
        captions, errors = resolve_files(captions, image_directory, allow_links=True)
    else:
        captions, errors = load_custom_dataset(
            source, columns, image_directory, split_lists, allow_links=True
        )
    if captions["split"].isna().all():
        captions = captions.assign(split=parse_split_name(source.stem))
    available_splits = set(captions["split"].dropna())
    split = split or next((name for name in DEFAULT_SPLITS if name in available_splits), ALL_IMAGES)
    if split != ALL_IMAGES:
        _require_split(split, available_splits, source)
        captions = captions[captions["split"] == split]

    references = {str(key): list(texts) for key, texts in captions.groupby("image_id")["caption"]}
    located_captions = captions[~captions["image_id"].isin(errors)]
    images, read_errors = scan_images(create_directory_reader(image_directory), located_captions)
    errors |= read_errors
    if lines := [f"{key}: {errors[key]}" for key in references if key in errors]:
        raise DualcapError(
            f"{len(lines)} of {len(references)} images cannot be read. Fix them, or remove their "
            f"captions:{format_list(lines)}"
        )
    return Selection(split, images, references)


def _find_split_lists(source: Path, image_directory: Path) -> dict[str, Path]:
    split_lists = find_split_lists(source, for_training=False)
    return split_lists or find_split_lists(image_directory, for_training=False)


def _parse_split(name: str | None) -> str | None:
    choices = SPLIT_NAMES | {ALL_IMAGES: ALL_IMAGES}
    if name is not None and name.lower() not in choices:
        raise DualcapError(f"--split takes train, val, test or {ALL_IMAGES}, not {name!r}.")
    return name and choices[name.lower()]


def _require_split(split: str, available_splits: set[str], source: Path) -> None:
    if split not in available_splits:
        raise DualcapError(
            f"{source} has no {split} split. Set --split to "
            f"{' or '.join([*sorted(available_splits), ALL_IMAGES])}. For the splits that a "
            "workspace assigned, use --captions data/catalog/captions.parquet."
        )
