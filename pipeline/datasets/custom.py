"""The `folder` source: a user's captions, joined to their images and split lists."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ..common.errors import DualcapError, format_list
from .captions.flickr import is_name_list, read_name_list, reject_unused_split_files
from .captions.reader import read_captions
from .captions.splits import find_directory_splits, find_file_name_splits
from .names import list_broken_links, list_files, match_ids, match_names, normalize_nfc
from .params import ColumnParams, DownloadParams


def load_from_params(params: DownloadParams) -> tuple[pd.DataFrame, dict[str, str]]:
    """Call `load_custom_dataset` with the paths in `params`."""
    split_lists = {split: Path(path) for split, path in params.split_lists.items()}
    image_directory = Path(params.images) if params.has_images else None
    # .dvcignore applies only inside the workspace.
    if image_directory and not image_directory.absolute().is_relative_to(Path.cwd()):
        _reject_broken_links(image_directory)
    return load_custom_dataset(Path(params.captions), params.columns, image_directory, split_lists)


def load_custom_dataset(
    source: Path,
    columns: ColumnParams,
    image_directory: Path | None,
    split_lists: Mapping[str, Path],
    allow_links: bool = False,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the caption table, and by id the errors of names that match no single image file.

    A split list that is a caption file also supplies the captions that are not in `source`.
    Unless `allow_links`, an image under a symbolic link to a directory is an error.
    """
    captions, errors = _read_and_resolve_captions(source, columns, image_directory, allow_links)
    if split_lists:
        names_by_split = {}
        for split, path in split_lists.items():
            if is_name_list(path):
                names_by_split[split] = read_name_list(path)
                continue
            table, list_errors = _read_and_resolve_captions(
                path, columns, image_directory, allow_links
            )
            names_by_split[split] = list(table["file"].unique())
            captions = pd.concat([captions, table[~table["file"].isin(captions["file"])]])
            errors |= list_errors
        captions = _make_ids_unique(captions.reset_index(drop=True), errors)
        splits = _match_split_lists(captions, names_by_split, split_lists, source)
    elif captions["split"].notna().any():
        splits = _get_column_splits(captions, source)
    else:
        splits = _match_path_splits(captions)
        if not splits:
            reject_unused_split_files(source)
    captions = captions.assign(split=captions["image_id"].map(splits))
    return captions.drop(columns="name"), errors


def _reject_broken_links(image_directory: Path) -> None:
    if links := list_broken_links(image_directory):
        raise DualcapError(
            f"download.images: DVC cannot hash {image_directory}, because these symbolic links are "
            f"broken. Repair or delete them:{format_list(links)}"
        )


def _read_and_resolve_captions(
    source: Path, columns: ColumnParams, image_directory: Path | None, allow_links: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read captions, and keep each image's unresolved name in the column `name`."""
    captions = read_captions(source, columns)
    captions = captions.assign(name=captions["file"])
    return (
        resolve_files(captions, image_directory, allow_links) if image_directory else (captions, {})
    )


def resolve_files(
    captions: pd.DataFrame, directory: Path, allow_links: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Replace each `file`, and each id that equals it, with the matching path in `directory`."""
    if not directory.is_dir():
        raise DualcapError(f"download.images: {directory} is not a directory.")
    names = set(captions["file"])
    existing_names = {name for name in names if (directory / name).is_file()}
    matches = match_names(names, sorted(existing_names.union(list_files(directory))))
    if not matches:
        raise DualcapError(
            f"None of the {len(names)} images in the captions, such as {min(names)!r}, is in "
            f"{directory}. Check download.images and download.captions (--images and --captions)."
        )
    file_by_name = {name: name for name in names}
    file_by_name |= {name: files[0] for name, files in matches.items() if len(files) == 1}
    resolved_files = captions["file"].map(file_by_name)
    has_explicit_id = captions["image_id"] != captions["file"]
    image_ids = captions["image_id"].where(has_explicit_id, resolved_files.map(normalize_nfc))
    errors = {}
    for image_id, name in set(zip(image_ids, captions["file"], strict=True)):
        links = [parent for parent in Path(name).parents[:-1] if (directory / parent).is_symlink()]
        if len(matches.get(name, [])) > 1:
            errors[image_id] = f"it matches {' and '.join(matches[name])}. Use its relative path"
        elif links and not allow_links:
            errors[image_id] = (
                f"{links[0]} is a symbolic link to a directory, in which DVC detects no changes. "
                "Replace the link with the directory"
            )
    return captions.assign(image_id=image_ids, file=resolved_files), errors


def _make_ids_unique(captions: pd.DataFrame, errors: dict[str, str]) -> pd.DataFrame:
    """Use the file names as ids if the splits' caption files use one id for different images."""
    images = captions.drop_duplicates(["image_id", "file"])
    if not images["image_id"].duplicated().any():
        return captions
    if errors:
        raise DualcapError(f"These images cannot be located:{format_list(errors.values())}")
    return captions.assign(image_id=captions["file"].map(normalize_nfc))


def _get_column_splits(captions: pd.DataFrame, source: Path) -> dict[str, str]:
    """Map ids to the values of the `split` column."""
    pairs = captions.dropna(subset="split").drop_duplicates(["image_id", "split"])
    duplicate_ids = pairs.loc[pairs["image_id"].duplicated(), "image_id"]
    if len(duplicate_ids):
        raise DualcapError(
            f"{source}: these images are in two splits. Keep each in one:"
            + format_list(duplicate_ids)
        )
    return dict(zip(pairs["image_id"], pairs["split"], strict=True))


def _match_split_lists(
    captions: pd.DataFrame,
    names_by_split: Mapping[str, list[str]],
    split_lists: Mapping[str, Path],
    source: Path,
) -> dict[str, str]:
    """Map the id of each listed image to its split."""
    files_by_id = dict(zip(captions["image_id"], captions["file"], strict=True))
    splits: dict[str, str] = {}
    for split, names in names_by_split.items():
        matches = match_ids(names, files_by_id)
        if unmatched := sorted({name for name in names if len(matches.get(name, [])) != 1}):
            raise DualcapError(
                f"These names in {split_lists[split]} match several images, or have no caption in "
                f"{source}. Correct the list, or remove it:{format_list(unmatched)}"
            )
        files = match_names(names, files_by_id.values())
        for name in names:
            [image_id] = matches[name]
            # Unlike in COCO results, a number in a list can also be a file name.
            if len(files) == len(matches) and files_by_id[image_id] not in files[name]:
                raise DualcapError(
                    f"{split_lists[split]}: {name} is the id of {files_by_id[image_id]} and the "
                    f"name of {files[name][0]}. List the images by their file names."
                )
            first_split = splits.setdefault(image_id, split)
            if first_split != split:
                raise DualcapError(
                    f"{split_lists[split]}: {name} is also in {split_lists[first_split]}. "
                    "Keep it in one."
                )
    return splits


def _match_path_splits(captions: pd.DataFrame) -> dict[str, str]:
    """Map ids to splits by the paths on disk, or else by those in the caption file."""
    for find_splits, column in [
        (find_directory_splits, "file"),
        (find_directory_splits, "name"),
        (find_file_name_splits, "file"),
    ]:
        if splits := find_splits(set(captions[column])):
            pairs = zip(captions["image_id"], captions[column], strict=True)
            return {image_id: splits[path] for image_id, path in pairs if path in splits}
    return {}
