"""Read captions in any supported format, for both training and scoring."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from ...common.errors import DualcapError, format_list
from ...common.limits import MAX_CAPTION_FILE_BYTES, check_size_limit
from ..names import list_files
from ..params import ColumnParams
from .columns import DEFAULT_HEADER, Row, convert_rows
from .flickr import find_split_lists, is_token_file, parse_token_file
from .frames import read_parquet_rows, read_workbook_rows
from .records import SPLIT_NAMES, Record, build_caption_table, iterate_lines, read_text
from .structured import parse_json
from .tables import parse_table

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # Hugging Face's
SIDECAR_PATTERN = re.compile(r"(?!(readme|licen[cs]e)\.txt$).*\.(txt|caption)", re.IGNORECASE)


def read_captions(source: Path, columns: ColumnParams) -> pd.DataFrame:
    """Read a caption file or directory into the validated table of `build_caption_table`."""
    captions = build_caption_table(read_records(source, columns))
    if captions.empty:
        raise DualcapError(f"{source} contains no captions.")
    return captions


def read_records(source: Path, columns: ColumnParams) -> Iterator[Record]:
    """Yield the captions of a file or directory unmodified. `clean_records` normalizes them."""
    if not source.is_dir():
        yield from convert_rows(_read_rows(source, columns), columns)
        return
    files = [PurePosixPath(file) for file in list_files(source) if (source / file).exists()]
    metadata_files = [file for file in files if file.name.lower() in METADATA_FILES]
    if len({file.parent for file in metadata_files}) < len(metadata_files):
        raise DualcapError(
            f"{source} has several metadata files in one directory. Keep one, or name one with "
            f"--captions:{format_list(metadata_files)}"
        )
    splits = [SPLIT_NAMES.get(file.parent.name.lower(), "") for file in metadata_files]
    for file, split in zip(metadata_files, splits, strict=True):
        for record in read_records(source / file, columns):
            yield record._replace(
                image=record.image and str(file.parent / record.image),
                # Otherwise `find_directory_splits` uses or rejects the directories.
                split=record.split or (split if all(splits) else ""),
            )
    if not metadata_files:
        yield from convert_rows(_read_sidecar_rows(source, files), columns)


def _read_rows(path: Path, columns: ColumnParams) -> Iterable[Row]:
    check_size_limit(path, path.stat().st_size, MAX_CAPTION_FILE_BYTES)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return read_parquet_rows(path)
    if suffix == ".xlsx":
        return read_workbook_rows(path, columns)
    text = read_text(path)
    if not text.strip():
        return []
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\[?\s*\{\s*"', text):
        return parse_json(text, str(path), columns)
    if is_token_file(text):
        return parse_token_file(text, str(path))
    return parse_table(text, str(path), columns)


def _read_sidecar_rows(directory: Path, files: list[PurePosixPath]) -> Iterator[Row]:
    """Read robin.txt or robin.caption as the captions of robin.jpg, one per line."""
    split_lists = find_split_lists(directory).values()
    for file in files:
        path = directory / file
        if SIDECAR_PATTERN.fullmatch(file.name) and path not in split_lists:
            lines = list(iterate_lines(read_text(path), path))
            for location, caption in lines or [(str(path), "")]:
                yield Row(location, DEFAULT_HEADER, [str(file.with_suffix("")), caption])
