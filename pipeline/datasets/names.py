"""Match the image names in a user's file to image files or ids."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path

from ..images.decoding import has_image_suffix

KeyFunction = Callable[[str], str]


def normalize_nfc(name: str) -> str:
    """Normalize to Unicode NFC, the form of all ids. File names from macOS can be in NFD."""
    return unicodedata.normalize("NFC", name)


def list_files(directory: Path) -> list[str]:
    """List the sorted relative paths of all files, except hidden ones such as macOS's `._a.jpg`."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if not path.is_dir())
    visible_paths = (path for path in paths if not any(part[0] == "." for part in path.parts))
    return sorted(path.as_posix() for path in visible_paths)


def list_broken_links(directory: Path) -> list[str]:
    """List the symbolic links under `directory` whose targets do not exist, hidden ones too."""
    links = (path for path in directory.rglob("*") if path.is_symlink() and not path.exists())
    return sorted(path.relative_to(directory).as_posix() for path in links)


def match_ids(
    names: Iterable[str], files_by_id: Mapping[str, str], aliases: Iterable[tuple[str, str]] = ()
) -> dict[str, list[str]]:
    """Map each name to the image ids that it matches. Unmatched names are omitted.

    The names are read as ids, as the first items of the (alias, id) pairs, or as file names (see
    `match_names`), whichever matches most of them.
    """
    unique_names = set(names)
    by_id = {name: [name] for name in unique_names if name in files_by_id}
    if len(by_id) == len(unique_names):
        return by_id
    ids_by_alias = _group_pairs(pair for pair in aliases if pair[0] in unique_names)
    ids_by_file = _group_pairs((file, image_id) for image_id, file in files_by_id.items())
    by_file = {
        name: [image_id for file in files for image_id in ids_by_file[file]]
        for name, files in match_names(unique_names, ids_by_file).items()
    }
    return max(by_id, ids_by_alias, by_file, key=len)


def match_names(names: Iterable[str], files: Collection[str]) -> dict[str, list[str]]:
    """Map each name to the files that it matches.

    Either the names abbreviate the files (`1` for `cats/1.jpg`), or the files abbreviate the names.
    One rule applies to all names, the one with the most matches; otherwise a missing `1.jpg` could
    match `cats/1.jpg`. Matching is case-insensitive unless two files differ only in case.
    """
    unique_names = set(names)
    best_matches: dict[str, list[str]] = {}
    for name_key, file_key in _list_key_functions(unique_names):
        files_by_key = _group_pairs((normalize_nfc(file_key(file)), file) for file in files)
        files_by_casefolded_key = _group_pairs(
            (key.casefold(), file) for key, group in files_by_key.items() for file in group
        )
        names_by_key = _group_pairs((normalize_nfc(name_key(name)), name) for name in unique_names)
        matches = {
            group[0]: candidates
            for key, group in names_by_key.items()
            # train/1.jpg and test/1.jpg are two images, so neither is 1.jpg.
            if key and len(group) == 1
            if (candidates := files_by_key.get(key) or files_by_casefolded_key.get(key.casefold()))
        }
        best_matches = max(best_matches, matches, key=len)
        if len(best_matches) == len(unique_names):
            break
    return best_matches


def _list_key_functions(names: set[str]) -> list[tuple[KeyFunction, KeyFunction]]:
    """List the (name key, file key) pairs to compare by, the strictest first."""
    abbreviations: list[KeyFunction] = [
        _remove_suffix,
        posixpath.basename,
        lambda path: _remove_suffix(posixpath.basename(path)),
        _extract_number,
    ]
    max_depth = max((name.count("/") for name in names), default=0)
    return [
        (str, str),
        *((partial(_remove_directories, count=depth + 1), str) for depth in range(max_depth)),
        *((str, abbreviate) for abbreviate in abbreviations),
        *((abbreviate, str) for abbreviate in abbreviations),
    ]


def _group_pairs(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, value in dict.fromkeys(pairs):
        groups[key].append(value)
    return dict(groups)


def _remove_directories(path: str, count: int) -> str:
    return "/".join(path.split("/")[count:])


def _remove_suffix(path: str) -> str:
    return posixpath.splitext(path)[0] if has_image_suffix(path) else ""


def _extract_number(path: str) -> str:
    """Return 42 for 0042, for 0042.jpg and for COCO_val2014_000000000042.jpg."""
    stem = _remove_suffix(posixpath.basename(path)) or path
    match = re.fullmatch(r"(?:COCO_\w+_)?0*([0-9]+)", stem)
    return match[1] if match else ""
