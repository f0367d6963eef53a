"""Read reference and results files in any caption layout."""

from collections import Counter
from pathlib import Path

import pandas as pd

from ..common.errors import DualcapError, format_list
from ..common.progress import log
from ..datasets.captions.reader import read_records
from ..datasets.captions.records import (
    SPLIT_NAMES,
    Record,
    clean_records,
    normalize_caption,
    normalize_image_name,
    require_max_length,
)
from ..datasets.names import match_ids
from ..datasets.params import ColumnParams
from .scoring import EvaluationSet, References

MAX_CHARACTERS = 100_000


class ReferenceSet(dict[str, list[str]]):
    """Reference captions by image id, and the other names that results may use for an image.

    An image whose captions are all flagged as rejected has an empty list.
    """

    def __init__(self, captions: References, files_by_id: dict[str, str] | None = None) -> None:
        super().__init__({image_id: list(texts) for image_id, texts in captions.items()})
        self.files_by_id = files_by_id or {}
        self.aliases: set[tuple[str, str]] = set()


def read_references(
    path: Path, split: str | None = None, columns: ColumnParams | None = None
) -> ReferenceSet:
    """Read the references in `path`. If the file has splits, `split` selects one."""
    references = ReferenceSet({})
    for record in clean_records(read_records(path, columns or ColumnParams())):
        if split and SPLIT_NAMES.get(record.split.strip().lower(), split) != split:
            continue
        require_max_length(record, MAX_CHARACTERS)
        image_id = record.image_id or record.image
        references.setdefault(image_id, []).extend(filter(None, [record.caption]))
        references.files_by_id[image_id] = record.image
        if record.alias:
            references.aliases.add((normalize_image_name(record.alias, record.location), image_id))
    if not any(references.values()):
        raise DualcapError(f"{path} contains no captions.")
    if path.name == "captions.parquet":
        references.files_by_id |= read_catalog_files(path.with_name("images.parquet"))
    return references


def read_catalog_files(path: Path) -> dict[str, str]:
    """Map image ids to files by a catalog's images.parquet. Empty if `path` is not one."""
    images = pd.read_parquet(path) if path.is_file() else pd.DataFrame()
    if not {"image_id", "file"} <= set(images):
        return {}
    return dict(zip(images["image_id"], images["file"], strict=True))


def read_results(path: Path, references: References) -> EvaluationSet:
    """Read one caption for some or all of the references' images, by the references' ids."""
    results = _read_result_rows(path)
    if not isinstance(references, ReferenceSet):
        references = ReferenceSet(references)
    files_by_id = {key: references.files_by_id.get(key, key) for key in references}
    matches = match_ids((name for name, _ in results), files_by_id, references.aliases)
    ids = {name: candidates[0] for name, candidates in matches.items() if len(candidates) == 1}
    counts = Counter(ids.get(name, name) for name, _ in results)
    example_id = next(iter(references))
    names_by_error = {
        "images have more than one caption": [key for key in counts if counts[key] > 1],
        "captions are null. Generate them, or remove their rows": [
            name for name, caption in results if caption is None
        ],
        "ids match several images. Give their whole paths": sorted(matches.keys() - ids.keys()),
        f"ids are not in the references, whose ids look like {example_id!r}": [
            name for name in dict(results) if name not in matches
        ],
    }
    errors = [
        f"{len(names)} {error}:{format_list(names)}"
        for error, names in names_by_error.items()
        if names
    ]
    if errors:
        raise DualcapError(f"In {path}, " + "\n".join(errors))
    captions = {ids[name]: caption or "" for name, caption in results if references[ids[name]]}
    if not captions:
        raise DualcapError(f"All references of the images in {path} are flagged as rejected.")
    if excluded_count := len(results) - len(captions):
        log(f"Excluded {excluded_count} images whose references are all flagged as rejected.")
    return EvaluationSet(dict(sorted(captions.items())), references)


def _read_result_rows(path: Path) -> list[tuple[str, str | None]]:
    """List (image name, caption) pairs. An empty caption is a valid result, and None is not."""
    results = []
    try:
        for record in _read_result_records(path):
            require_max_length(record, MAX_CHARACTERS)
            name = normalize_image_name(record.alias or record.image, record.location)
            # Drop unpaired surrogates, which a model leaves if it stops inside a pair.
            caption = record.caption and record.caption.encode(errors="ignore").decode()
            results.append((name, caption and normalize_caption(caption)))
    except DualcapError as error:
        cause = str(error).partition("\n")[0].partition(" Name ")[0]
        raise DualcapError(
            f'{cause}\nResults are [{{"image_id": 42, "caption": "..."}}].'
        ) from None
    if not results:
        raise DualcapError(f"{path} contains no captions.")
    return results


def _read_result_records(path: Path) -> list[Record]:
    """Use COCO's two keys if every row has them, so that `captions` or `image` is only metadata."""
    try:
        return list(read_records(path, ColumnParams(image="image_id", caption="caption")))
    except DualcapError:
        return list(read_records(path, ColumnParams()))
