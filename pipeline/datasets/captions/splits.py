"""Infer splits from the names of files and directories."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from ...common.errors import DualcapError, format_list
from .records import SPLIT_NAMES

SPLIT_NAME_PATTERN = re.compile(
    rf"(?:.*[\W_]|.*(?=(?:train|dev|test)images))??({'|'.join(SPLIT_NAMES)})"
    r"(?:[\W_]?(?:\d+|(?:image|img|id|file|name|list|set|split|caption|annotation)s?|data)){0,3}"
)
MIN_CLASS_DIRECTORIES = 3
"""Beside this many other directories, `train/` alone is a class of images, not a split."""


def parse_split_name(name: str) -> str | None:
    """Return the split in a name such as val, train2017, captions_test or Flickr_8k.devImages."""
    match = SPLIT_NAME_PATTERN.fullmatch(name.strip().lower())
    return SPLIT_NAMES[match[1]] if match else None


def find_directory_splits(files: Collection[str]) -> dict[str, str]:
    """Map each file under a split's directory, at any depth, to that split.

    The result is empty if the directories do not partition the files.
    """
    root = posixpath.commonpath([posixpath.dirname(file) for file in files])
    directories = {file: posixpath.dirname(file).removeprefix(root) for file in files}
    splits = _parse_directory_splits(set(directories.values()))
    file_splits = {file: split for file, name in directories.items() if (split := splits[name])}
    split_names = set(file_splits.values())
    unsplit_directories = {name for name, split in splits.items() if split is None}
    # Other images are in no split, unless their directory could be a split by another name.
    if len(split_names) == 3 or (len(split_names) == 2 and unsplit_directories <= {""}):
        return file_splits
    if (
        not split_names
        or not unsplit_directories
        or (split_names == {"train"} and _is_train_a_class(splits))
    ):
        return {}
    raise DualcapError(
        f"{len(file_splits)} images, such as {min(file_splits)}, are in directories named after "
        "splits, and the following are not. Move them to train/, val/ or test/, add split lists "
        "or a split column, or rename the directories that are not splits:"
        + format_list(sorted(directories.keys() - file_splits.keys()), 10)
    )


def find_file_name_splits(files: Collection[str]) -> dict[str, str]:
    """Map files to splits if all are named like train_001.jpg, and more than one split occurs."""
    splits = {}
    for file in files:
        split = parse_split_name(posixpath.splitext(posixpath.basename(file))[0])
        if not split:
            return {}
        splits[file] = split
    return splits if len(set(splits.values())) > 1 else {}


def _parse_directory_splits(directories: Collection[str]) -> dict[str, str | None]:
    """Map each directory to its split, or to None.

    A held-out split takes precedence: in val/train/ or train/val/, "train" is a class.
    """
    children: dict[str, set[str]] = defaultdict(set)
    for directory in directories:
        for parent, name in _list_components(directory):
            children[parent].add(name)
    child_splits = {parent: _parse_sibling_splits(names) for parent, names in children.items()}
    splits: dict[str, str | None] = {}
    for directory in directories:
        path_splits = []
        is_inside_split = False
        for parent, name in _list_components(directory):
            sibling_splits = child_splits[parent]
            if name not in sibling_splits:
                continue
            is_partition = len(set(sibling_splits.values())) > 1
            # With train/ beside test/, train/valid/ beside train/invalid/ is a class.
            if is_partition or not is_inside_split or len(sibling_splits) == len(children[parent]):
                path_splits.append(sibling_splits[name])
            is_inside_split |= is_partition
        splits[directory] = min(path_splits, key=lambda split: split == "train", default=None)
    return splits


def _list_components(directory: str) -> list[tuple[str, str]]:
    """List the (parent path, name) of each component of `directory`, the outermost first."""
    names = directory.strip("/").split("/") if directory else []
    return [("/".join(names[:depth]), name) for depth, name in enumerate(names)]


def _parse_sibling_splits(names: Collection[str]) -> dict[str, str]:
    """Map the sibling directories that are named after splits to those splits.

    Among class directories, eye_test/ is also a class, unless a sibling has the same prefix.
    """
    lowercase_names = [name.strip().lower() for name in names]
    matches = {
        name: match
        for name, lowercase_name in zip(names, lowercase_names, strict=True)
        if (match := SPLIT_NAME_PATTERN.fullmatch(lowercase_name))
    }
    has_classes = len(names) - len(matches) >= MIN_CLASS_DIRECTORIES
    splits = {}
    for name, match in matches.items():
        prefix = match.string[: match.start(1)]
        if not has_classes or sum(other.startswith(prefix) for other in lowercase_names) > 1:
            splits[name] = SPLIT_NAMES[match[1]]
    return splits


def _is_train_a_class(splits: dict[str, str | None]) -> bool:
    """Return whether train/ has many peers at its depth. eval/cat/ and eval/dog/ count as one."""
    train_directory = min(directory for directory, split in splits.items() if split)
    depth = [*map(parse_split_name, train_directory.split("/"))].index("train")
    names = {name.split("/")[: depth + 1][-1] for name, split in splits.items() if not split}
    return len(names) >= MIN_CLASS_DIRECTORIES


def assign_caption_files(paths: Sequence[Path]) -> dict[str, Path]:
    """Map each split to its caption file, by the name of the file or else of its directory."""
    files: dict[str, Path] = {}
    for path in paths:
        words = {SPLIT_NAMES.get(word) for word in re.findall("[a-z]+", path.stem.lower())} - {None}
        split = words.pop() if len(words) == 1 else parse_split_name(path.absolute().parent.name)
        if split is None or split in files:
            break
        files[split] = path
    if len(files) < len(paths) or "train" not in files:
        raise DualcapError(
            "Repeated --captions takes one file for each split, with train, val or test in its "
            "name, and train is required. Rename these, or merge them into one file:"
            + format_list(paths)
        )
    return files
