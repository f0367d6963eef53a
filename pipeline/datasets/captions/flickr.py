"""The Flickr8k format: a token file, and a list of images for each split."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import DualcapError, format_list
from ...images.decoding import has_image_suffix
from .columns import DEFAULT_HEADER, Row
from .records import SPLIT_NAMES, iterate_lines, parse_image_name, read_text
from .splits import parse_split_name
from .tables import unquote_cell

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
NUMBERED_NAME = re.compile(r"(.+)#\d+")


def is_token_file(text: str) -> bool:
    """Return whether the first line starts like `a.jpg#0`. "a.jpg,Door #1 here" is a table row."""
    first_line = text.lstrip()[:4096].partition("\n")[0]
    return bool(re.match(r'[^\t]*#\d+"? *\t|[^\t]*\.\w+#\d+(\s|$)|[^\s,;|]+#\d+\s', first_line))


def parse_token_file(text: str, source: str) -> Iterator[Row]:
    """Parse lines of an image name, `#`, a number, a tab and a caption."""
    for location, line in iterate_lines(text, source):
        # Some editors convert the tab to spaces.
        delimited_line = line if "\t" in line else re.sub(r"(#\d+)\s", "\\1\t", line, count=1)
        name, *captions = map(unquote_cell, filter(str.strip, delimited_line.split("\t")))
        match = NUMBERED_NAME.fullmatch(name)
        if not match:
            raise DualcapError(
                f"{location}: expected `image.jpg#0`, a tab and a caption, got {line[:80]!r}"
            )
        if len(captions) > 1:
            raise DualcapError(
                f"{location} has a tab inside its caption, or a third column. Remove it."
            )
        yield Row(location, DEFAULT_HEADER, [match[1], "".join(captions)])


def is_name_list(path: Path) -> bool:
    """Return whether `path` has one image name per line and no captions, by its first line."""
    if path.is_dir() or path.suffix.lower() in (".xlsx", ".parquet"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        line = unquote_cell(next(filter(str.strip, file), ""))
    return has_image_suffix(line) or not re.search(r"[\t,;|]|^[\[{]|\s\S+\s", line)


def _is_split_list(path: Path) -> bool:
    has_split_name = path.suffix.lower() in LIST_SUFFIXES and parse_split_name(path.stem)
    is_unrelated = path.name.startswith(".") or "requirements" in path.stem  # requirements-dev.txt
    return bool(has_split_name) and not is_unrelated and is_name_list(path)


def find_split_lists(captions: Path, for_training: bool = True) -> dict[str, Path]:
    """Find lists such as train.txt or Flickr_8k.devImages.txt beside `captions` or in splits/.

    With `for_training`, they must include a training list and a held-out list.
    """
    directory = captions if captions.is_dir() else captions.parent
    candidates = sorted([*directory.iterdir(), *directory.glob("[Ss]plits/*")])
    # In a directory of sidecars, test_001.txt is the caption of test_001.jpg.
    if captions.is_dir():
        image_stems = {path.stem for path in candidates if has_image_suffix(path.name)}
        candidates = [
            path
            for path in candidates
            if not re.search(r"\d$", path.stem) and path.stem not in image_stems
        ]
    paths = [path for path in candidates if path != captions and _is_split_list(path)]
    lists = {parse_split_name(path.stem) or "": path for path in paths}
    is_incomplete = for_training and (len(lists) < 2 or "train" not in lists)
    if paths and (len(lists) < len(paths) or is_incomplete):
        raise DualcapError(
            f"{directory} should have one list for train and one for val, test or both (train.txt, "
            "val.txt, test.txt; or *trainImages.txt, *devImages.txt, *testImages.txt), or none. "
            f"Complete them, or move these elsewhere:{format_list(paths)}"
        )
    return lists


def reject_unused_split_files(captions: Path) -> None:
    """Raise if files such as train.csv and test.csv are beside `captions`, which has no splits."""
    if captions.is_dir() or parse_split_name(captions.stem):
        return
    paths = [
        path
        for path in sorted(captions.parent.iterdir())
        if path.stem.lower() in SPLIT_NAMES
        and path.suffix.lower() in (*LIST_SUFFIXES, ".json", ".jsonl")
        and not is_name_list(path)
    ]
    splits = {SPLIT_NAMES[path.stem.lower()] for path in paths}
    if "train" in splits and len(splits) > 1:
        raise DualcapError(
            f"{captions} defines no splits, but these files beside it appear to. Reduce each to "
            "one image name per line, pass them as repeated --captions if they contain the "
            f"captions, or move them elsewhere:{format_list(paths)}"
        )


def read_name_list(path: Path) -> list[str]:
    """Read one image name per line."""
    lines = iterate_lines(read_text(path), path)
    names = [parse_image_name(unquote_cell(line), location) for location, line in lines]
    if not names:
        raise DualcapError(f"{path} lists no images.")
    return names
