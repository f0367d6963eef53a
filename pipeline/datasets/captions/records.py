"""The record that every caption format is read into, and the rules that all formats share."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...common.errors import DualcapError
from ...common.limits import MAX_CAPTION_FILE_BYTES, check_size_limit
from ..names import normalize_nfc

MAX_CAPTION_CHARACTERS = 20_000
SPLIT_NAMES = (
    dict.fromkeys(["train", "training", "restval"], "train")
    | dict.fromkeys(["val", "valid", "validation", "dev"], "val")
    | dict.fromkeys(["test", "testing"], "test")
)
SEQUENCE_MARKER = re.compile(
    r"</?(?:start|end|[sbe]os|pad|s)>|<\|\w+\|>|\[(?:CLS|SEP|PAD)\]|\b(?:start|end)seq\b",
    re.IGNORECASE,
)
SURROGATE = re.compile("[\ud800-\udfff]")  # valid in JSON, but not in UTF-8


class Record(NamedTuple):
    """One caption of one image."""

    location: str
    """The file and the line or item, for error messages."""
    image: str
    caption: str | None
    """None for a null or a missing-value placeholder."""
    split: str = ""
    image_id: str = ""
    """The id in COCO's and Karpathy's formats. In the others, `image` is the id."""
    alias: str = ""
    """The value of an `image_id` column, by which a results file may name the image."""
    is_rejected: bool = False
    width: int | None = None
    height: int | None = None
    split_flag: str = ""
    """The name of a boolean column, such as `is_train`, that appears to define the splits."""


def clean_records(records: Iterable[Record]) -> Iterator[Record]:
    """Apply the rules that training and scoring share.

    A blank or rejected caption becomes None. Raises DualcapError, after the last record, if some
    image has blank captions only while others have text.
    """
    blank_locations: dict[str, str] = {}
    captioned_images = set()
    previous_name = None
    for record in records:
        if record.image != previous_name:  # an image's captions are usually consecutive
            image = normalize_image_name(record.image, record.location)
            previous_name = record.image
        caption = "" if record.is_rejected else normalize_caption(record.caption or "")
        if not caption.isascii() and (surrogate := SURROGATE.search(caption)):
            raise DualcapError(
                f"{record.location}: the caption contains an unpaired UTF-16 surrogate "
                f"({surrogate[0]!r}) at index {surrogate.start()}. Remove it."
            )
        if has_words(caption):
            captioned_images.add(image)
            is_unchanged = image == record.image and caption == record.caption
            yield record if is_unchanged else record._replace(image=image, caption=caption)
            continue
        if not record.is_rejected:
            blank_locations.setdefault(image, record.location)
        yield record._replace(image=image, caption=None)
    for image, location in blank_locations.items():
        if captioned_images and image not in captioned_images:
            raise DualcapError(
                f"{location} has a caption with no words, and {image!r} has no other caption. "
                "Write one, or remove the row."
            )


def build_caption_table(records: Iterable[Record]) -> pd.DataFrame:
    """Build the training table: image_id, file, split (null if not given), caption, size."""
    rows = []
    for record in clean_records(records):
        if record.caption is None:
            continue
        require_max_length(record, MAX_CAPTION_CHARACTERS)
        file = _require_relative_path(record.image, record.location)
        size = (record.width, record.height)
        rows.append((record.image_id or file, file, _parse_split(record), record.caption, *size))
    return pd.DataFrame(rows, columns=["image_id", "file", "split", "caption", "width", "height"])


def normalize_caption(caption: str) -> str:
    """Remove sequence markers such as `<start>`, collapse white space, and normalize to NFC."""
    if "<" in caption or "[" in caption or "seq" in caption.lower():  # the pattern is slow
        caption = SEQUENCE_MARKER.sub(" ", caption)
    return normalize_nfc(" ".join(caption.split()))


def normalize_image_name(name: str, location: str) -> str:
    """Return `name` as a POSIX path in NFC, and an id that was written as 42.0 as 42."""
    if not name.strip():
        raise DualcapError(f"{location} has no image name. Every row needs one.")
    path = posixpath.normpath(normalize_nfc(name.strip()).replace("\\", "/"))
    return path.partition(".")[0] if re.fullmatch(r"[0-9]+\.0+", path) else path


def parse_image_name(text: str, location: str) -> str:
    """Normalize an image name, and require a relative path inside the image directory."""
    return _require_relative_path(normalize_image_name(text, location), location)


def _require_relative_path(path: str, location: str) -> str:
    if path.startswith(("/", "../")) or path[1:3] == ":/":
        raise DualcapError(f"{location}: {path} must be a path inside the image directory.")
    if "\0" in path:
        raise DualcapError(f"{location}: {path!r} contains a NUL character. Remove it.")
    return path


def has_words(caption: str) -> bool:
    """Return whether `caption` contains a letter or a digit."""
    return any(map(str.isalnum, caption))


def require_max_length(record: Record, max_characters: int) -> None:
    """Raise DualcapError if the record's caption is longer than `max_characters`."""
    length = len(record.caption or "")
    if length > max_characters:
        raise DualcapError(
            f"{record.location} is longer than {max_characters} characters: its caption has "
            f"{length}. Shorten it."
        )


def _parse_split(record: Record) -> str | None:
    name = record.split.strip().lower()
    if record.split_flag and not name:
        raise DualcapError(
            f"{record.location}: the boolean column {record.split_flag!r} appears to define "
            "splits, but does not name them. Add a `split` column with the values train, val and "
            f"test, or rename {record.split_flag!r} if it does not contain splits."
        )
    if name and name not in SPLIT_NAMES:
        raise DualcapError(
            f"{record.location}: the split {record.split!r} is not train, val or test. Use those "
            "values, or rename the column if it does not contain splits."
        )
    return SPLIT_NAMES.get(name)


def read_text(path: Path) -> str:
    """Read a UTF-8 file of at most `MAX_CAPTION_FILE_BYTES`."""
    check_size_limit(path, path.stat().st_size, MAX_CAPTION_FILE_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DualcapError(
            f"{path} is not UTF-8 text ({error}). Save it as UTF-8; in a spreadsheet, choose "
            '"CSV UTF-8".'
        ) from None


def iterate_lines(text: str, source: object) -> Iterator[tuple[str, str]]:
    """Yield the (location, stripped text) of each line that is not blank."""
    # Not splitlines(), which also breaks at characters that captions can contain, such as U+2028.
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"{source}, line {line_number}", line.strip()


def load_json(text: str | bytes, location: object) -> Any:
    """Parse JSON. Raise DualcapError, prefixed with `location`, if it is invalid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DualcapError(f"{location} is not valid JSON: {error}") from error
