"""Convert the rows of any caption format to records, by their column names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...common.errors import DualcapError
from ...images.decoding import has_image_suffix
from ..params import ColumnParams
from .records import SPLIT_NAMES, Record

# Column names as _normalize_name() returns them, in order of precedence.
FILE_COLUMNS = (
    *("filename", "imagefilename", "imagefile", "imagepath", "imgpath", "imagename", "imgname"),
    *("file", "filepath", "path", "image", "images", "img", "photo", "picture"),
    *("imgfile", "photofile", "photoname", "photopath"),
)
ID_COLUMNS = ("imageid", "imgid", "photoid", "name", "id")
CAPTION_COLUMNS = (
    *("caption", "text", "sentence", "description", "comment", "alttext", "alt", "raw"),
    "prompt",
)
SPLIT_COLUMNS = (
    *("split", "set", "subset", "partition", "splitname", "datasplit", "datasetsplit"),
    *("splitid", "traintestsplit", "trainvalsplit"),
)
SPLIT_COLUMN_HINT = re.compile(r"split|(?<![a-z])(data|sub)?set|fold(?!er)|phase|stage|usage")
UNSUPPORTED_SPLIT_VALUES = frozenset(["eval", "evaluation", "holdout", "heldout", "trn", "tst"])
"""These identify a split column, whose values are then rejected."""
SPLIT_FLAG_COLUMN = re.compile(
    rf"(?:is|in|(?:used?)?for)?(?:{'|'.join([*SPLIT_NAMES, *UNSUPPORTED_SPLIT_VALUES])})"
    r"(?:set|split|data|image|img|flag)?"
)
FLAG_VALUES = re.compile(r"true|false|yes|no|[tfynx]|[01](\.0)?|none|nan|")
MAX_SPLIT_COLUMN_VALUES = 10
"""With more distinct values, and no `SPLIT_COLUMN_HINT` in its name, a column contains labels."""
REJECTION_COLUMNS = ("isrejected", "isprecanned")  # VizWiz's flags
SPREADSHEET_ERRORS = frozenset(["#N/A", "#NAME?", "#REF!", "#VALUE!", "#NULL!", "#DIV/0!"])
PADDING_VALUES = frozenset(["na", "n/a", "<na>", "nan", "null", "none", "\\n", ""])
"""Missing-value markers in a row of several captions. As a row's only caption, each is text."""
DEFAULT_HEADER = ("image", "caption")
"""For the formats that have no column names."""


class Row(NamedTuple):
    """A table row or a JSON object, and the values that its format defines outside the cells."""

    location: str
    header: tuple[str, ...]
    cells: Sequence[object]
    split: str = ""
    image_id: str = ""
    width: int | None = None
    height: int | None = None


class Columns(NamedTuple):
    """Indices into a row's cells."""

    image: int
    captions: list[int]
    split: int | None
    alias: int | None
    rejection_flags: list[int]
    image_is_id: bool
    """The image column was detected and is only an id, which may be a row number."""


def convert_rows(rows: Iterable[Row], params: ColumnParams) -> Iterator[Record]:
    """Yield one record for each caption, and one with None for a row that has no caption."""
    rows = list(rows)
    columns_by_header: dict[tuple[str, ...], Columns] = {}
    for row in rows:
        if row.header not in columns_by_header:
            columns = find_columns(row.header, params, row.location)
            if columns is None:
                raise create_columns_error(row.location, ", ".join(row.header), params)
            columns_by_header[row.header] = columns
    split_flag = ""
    if rows and all(columns.split is None for columns in columns_by_header.values()):
        values_by_column = _collect_other_values(rows, columns_by_header)
        name = _infer_split_column(values_by_column, rows[0].location)
        split_flag = "" if name else _find_split_flag(values_by_column)
        for header, columns in columns_by_header.items():
            if name in header:
                columns_by_header[header] = columns._replace(split=header.index(name))
    for row in rows:
        yield from _convert_row(row, columns_by_header[row.header], split_flag)


def _convert_row(row: Row, columns: Columns, split_flag: str) -> Iterator[Record]:
    image = convert_cell(row.cells[columns.image], row.location)
    split = alias = ""
    if columns.split is not None:
        cell = row.cells[columns.split]  # training rejects a boolean value; scoring ignores it
        split = convert_cell(str(cell) if isinstance(cell, bool) else cell, row.location)
    if columns.alias is not None:
        alias = convert_cell(row.cells[columns.alias], row.location)
    if columns.image_is_id:
        _reject_ambiguous_image(image, row, columns)
    is_rejected = any(
        str(row.cells[index]).lower() in ("true", "1", "1.0") for index in columns.rejection_flags
    )
    for caption in _extract_captions(row, columns):
        yield Record(
            row.location,
            image,
            caption,
            split or row.split,
            row.image_id,
            alias,
            is_rejected,
            row.width,
            row.height,
            split_flag,
        )


def _reject_ambiguous_image(image: str, row: Row, columns: Columns) -> None:
    cells = (str(cell) for index, cell in enumerate(row.cells) if index not in columns.captions)
    files = [cell for cell in cells if "." in cell and "://" not in cell and has_image_suffix(cell)]
    if files and not has_image_suffix(image):
        raise DualcapError(
            f"{row.location}: the image could be {image!r} or {files[0]!r}. Name its column "
            "with --image-column (download.columns.image)."
        )


def _extract_captions(row: Row, columns: Columns) -> list[str | None]:
    texts = []
    for index in columns.captions:
        cell = row.cells[index]
        for value in cell if isinstance(cell, (list, np.ndarray)) else [cell]:
            text = convert_cell(value, row.location)
            texts.append(None if _is_null(value) or text in SPREADSHEET_ERRORS else text)
    if len(texts) > 1:
        texts = [text for text in texts if text and text.strip().lower() not in PADDING_VALUES]
    return texts or [None]


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


def convert_cell(value: object, location: str) -> str:
    """Return a string or an integer as text, and "" for a null or NaN."""
    if isinstance(value, str):
        return value
    if _is_null(value):
        return ""
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    raise DualcapError(f"{location}: expected a string or an integer, got {str(value)[:80]}.")


def find_columns(header: Sequence[str], params: ColumnParams, location: str) -> Columns | None:
    """Find the columns in `header`. Return None without an image, caption or `params` column."""
    names = [_normalize_name(name) for name in header]

    def find_index(option: str | None, defaults: Sequence[str]) -> int | None:
        candidates = [_normalize_name(option)] if option else defaults
        return next((names.index(name) for name in candidates if name in names), None)

    image = find_index(params.image, FILE_COLUMNS + ID_COLUMNS)
    split = find_index(params.split, SPLIT_COLUMNS)
    if image is None or (params.split and split is None):
        return None
    captions = _find_caption_columns(header, params.caption, location)
    if not captions:
        return None
    return Columns(
        image=image,
        captions=captions,
        split=split,
        alias=None if params.image else find_index(None, ["imageid"]),
        rejection_flags=[index for index, name in enumerate(names) if name in REJECTION_COLUMNS],
        image_is_id=not params.image and names[image] in ID_COLUMNS,
    )


def _find_caption_columns(header: Sequence[str], option: str | None, location: str) -> list[int]:
    def find_groups(stems: Iterable[str], suffix: str = r"s?(\d+|[a-e])?") -> dict[str, list[int]]:
        """Match caption, captions, caption_1, Caption B, caption 2 (best); not caption_1_score."""
        groups = {
            stem: [index for index, name in enumerate(names) if re.fullmatch(stem + suffix, name)]
            for stem in map(_normalize_name, stems)
        }
        return {stem: indices for stem, indices in groups.items() if indices}

    names = [_normalize_name(name) for name in header]
    if option and (groups := find_groups([option], suffix="")):
        return groups.popitem()[1]
    names = [_normalize_name(re.sub(r"(?<=\d)\s*\(.*\)$", "", name)) for name in header]
    groups = find_groups([option] if option else CAPTION_COLUMNS)
    if not option and groups.keys() == {"prompt"}:  # in instruction data, the model's input
        outputs = find_groups(["answer", "output", "target"])
        groups = find_groups(["response", "completion"]) or groups | outputs
    if len(groups) > 1 and "caption" not in groups:
        choices = " or ".join(repr(header[indices[0]]) for indices in groups.values())
        raise DualcapError(
            f"{location}: the captions could be {choices}. Name one with --caption-column "
            "(download.columns.caption)."
        )
    return next(iter(groups.values()), [])


def _collect_other_values(
    rows: Sequence[Row], columns_by_header: dict[tuple[str, ...], Columns]
) -> dict[str, set[str]]:
    """Map each column, except the image and caption columns, to its lowercase scalar values."""
    indices_by_header = {
        header: sorted(set(range(len(header))) - {columns.image, *columns.captions})
        for header, columns in columns_by_header.items()
    }
    values_by_column: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for index in indices_by_header[row.header]:
            cell = row.cells[index]
            if cell is None or isinstance(cell, (str, int, float)):
                values_by_column[row.header[index]].add(str(cell).strip().lower())
    return values_by_column


def _find_split_flag(values_by_column: dict[str, set[str]]) -> str:
    """Return the name of a boolean column such as `train` or `is_valid`, or "" if there is none."""
    for name, values in values_by_column.items():
        has_flag_name = SPLIT_FLAG_COLUMN.fullmatch(_normalize_name(name))
        # A constant `valid` column partitions nothing.
        is_partition = len(values) > 1 or name.lower().startswith("is")
        if has_flag_name and is_partition and all(map(FLAG_VALUES.fullmatch, values)):
            return name
    return ""


def _infer_split_column(values_by_column: dict[str, set[str]], location: str) -> str | None:
    """Find a column whose values name two splits, or one split if its name suggests a split.

    Class labels can include "train", but both "train" and "test" only among many other values.
    """
    names = [name for name, values in values_by_column.items() if _is_split_column(name, values)]
    if len(names) > 1:
        raise DualcapError(
            f"{location}: the splits could be in {' or '.join(map(repr, names))}. Name one "
            "with --split-column (download.columns.split)."
        )
    return names[0] if names else None


def _is_split_column(name: str, values: set[str]) -> bool:
    splits = {SPLIT_NAMES[value] for value in values & SPLIT_NAMES.keys()}
    splits |= values & UNSUPPORTED_SPLIT_VALUES
    if SPLIT_COLUMN_HINT.search(name.lower()):
        return bool(splits)
    return len(splits) > 1 and len(values) <= MAX_SPLIT_COLUMN_VALUES


def create_columns_error(location: str, content: str, params: ColumnParams) -> DualcapError:
    """Create the error for a header, quoted as `content`, in which `find_columns` failed."""
    names = filter(None, [params.image or "image", params.caption or "caption", params.split])
    expected = ", ".join(f"`{name}`" for name in names)
    return DualcapError(
        f"{location} is missing required columns: expected names such as {expected}, got "
        f"{content[:200]!r}\nRename the columns, or set --image-column and --caption-column "
        "(download.columns)."
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
