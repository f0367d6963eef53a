"""Find the image files of the captions to score."""

from collections.abc import Iterable
from pathlib import Path

from ..common.errors import DualcapError, format_list
from ..common.files import hash_file
from ..datasets.names import list_files, match_names
from ..images.decoding import has_image_suffix
from ..images.image_set import ImageSet
from ..images.readers import create_directory_reader
from .results import ReferenceSet
from .scoring import EvaluationSet


def find_images(directory: Path, evaluation_sets: Iterable[EvaluationSet]) -> ImageSet:
    """Match each captioned image to one file under `directory`, by its file name or else its id."""
    name_by_id: dict[str, str] = {}
    for captions, references in evaluation_sets:
        files_by_id = references.files_by_id if isinstance(references, ReferenceSet) else {}
        name_by_id |= {image_id: files_by_id.get(image_id) or image_id for image_id in captions}
    names = set(name_by_id.values())
    candidates = [file for file in list_files(directory) if has_image_suffix(file) or file in names]
    matches = match_names(names, candidates)
    if missing := sorted(names - matches.keys()):
        raise DualcapError(
            f"{len(missing)} of the {len(names)} images are not in {directory}:"
            f"{format_list(missing)}"
        )
    ambiguous = [
        f"{name}: {', '.join(files)}" for name, files in sorted(matches.items()) if len(files) > 1
    ]
    if ambiguous:
        raise DualcapError(
            f"{len(ambiguous)} images match several files in {directory}. Pass a directory that "
            f"has one file for each:{format_list(ambiguous)}"
        )
    files = {image_id: matches[name][0] for image_id, name in name_by_id.items()}
    hashes = {image_id: hash_file(directory / file) for image_id, file in files.items()}
    return ImageSet(create_directory_reader(directory), files, hashes)
