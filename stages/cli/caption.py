"""`dualcap caption`."""

from pathlib import Path
from typing import Any

from dualcap.default_model import find_default_model
from pipeline.common.errors import DualcapError, format_list
from pipeline.common.progress import track_progress
from pipeline.datasets.names import list_files
from pipeline.generation.ensemble import Candidate
from pipeline.generation.options import SearchOptions
from pipeline.images.decoding import has_image_suffix
from pipeline.images.inputs import read_image
from pipeline.inference import Captioner

from .tables import strip_control_characters

ImageCandidates = list[tuple[Path, list[Candidate]]]


def caption_images(
    paths: list[Path], model: str | None, options: SearchOptions, device: str | None
) -> ImageCandidates:
    """Return the path and the captions of each image file at or under `paths`."""
    image_paths = [image_path for path in paths for image_path in _list_images(path)]
    _check_images(image_paths)
    captioner = Captioner(find_default_model() if model is None else model, device, options)
    return list(zip(image_paths, captioner.generate_candidates(image_paths, options), strict=True))


def build_records(results: ImageCandidates, with_candidates: bool) -> list[dict[str, Any]]:
    """Return the content of `--json`. `caption` is that of the first candidate."""
    return [
        {"image": str(path), "caption": candidates[0]["caption"]}
        | ({"candidates": candidates} if with_candidates else {})
        for path, candidates in results
    ]


def format_captions(results: ImageCandidates, with_log_probs: bool) -> str:
    """Return a tab-separated line for each caption: the path, the text and any log-probability."""
    lines = []
    for path, candidates in results:
        for candidate in candidates:
            cells = [str(path), candidate["caption"]]
            if with_log_probs:
                cells.append(f"{candidate['log_prob']:.4f}")
            lines.append("\t".join(map(strip_control_characters, cells)))
    return "\n".join(lines)


def _list_images(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    image_paths = [path / file for file in list_files(path) if has_image_suffix(file)]
    if not image_paths:
        raise DualcapError(f"The directory {path} contains no image files.")
    return image_paths


def _check_images(image_paths: list[Path]) -> None:
    """Report every unreadable image at once, before the model is loaded."""
    errors = []
    for path in track_progress(image_paths, "checking images"):
        try:
            read_image(path)
        except DualcapError as error:
            errors.append(error)
    if errors:
        raise DualcapError(
            f"{len(errors)} of {len(image_paths)} images cannot be read:{format_list(errors)}"
        )
