"""Locating a model by name: a local directory, the bundled model, or a Hugging Face repository."""

import os
import re
from difflib import get_close_matches
from pathlib import Path

from ..common.errors import DualcapError
from ..common.files import read_manifest
from ..common.pretrained import resolve_model_directory
from ..common.progress import log
from ..features.shards import WEIGHTS_DIRECTORY
from .model_io import (
    ENSEMBLE_MANIFEST_FILENAME,
    FORMAT_VERSION,
    MANIFEST_FILENAME,
    list_member_directories,
)

HUB_PREFIX = "hf://"
HUB_ID_PATTERN = re.compile(
    r"(?P<repository>(?P<owner>[^\W_][\w.-]*)/(?P<name>\w[\w.-]*))(?:@(?P<revision>\w[\w./-]*))?",
    re.ASCII,
)
COMMON_DIRECTORY_NAMES = frozenset(
    "captioners checkpoints data experiments model models out output outputs pretrained results "  # noqa: SIM905
    "runs tmp weights".split()
)
"""As the first of two components, these mean a path even where no such directory exists."""
MANIFEST_PATTERNS = [ENSEMBLE_MANIFEST_FILENAME, f"*{MANIFEST_FILENAME}"]
DATA_PATTERNS = [
    "*model.safetensors",
    "*vocabulary.json",
    "*training_images.npy",
    f"{WEIGHTS_DIRECTORY}/*",
]
TRUSTED_WEIGHTS_URL = "https://dl.fbaipublicfiles.com/"
"""Where detectron2's weights are published. A hub model can name no other server."""


def locate_model(model: str | os.PathLike[str]) -> Path:
    """Return the directory of `model`, and download it if it is a hub id.

    A hub id is a string OWNER/NAME[@REVISION] that does not look like a local path, or one with
    the prefix `hf://`.
    """
    if isinstance(model, str) and model.startswith(HUB_PREFIX):
        match = HUB_ID_PATTERN.fullmatch(model.removeprefix(HUB_PREFIX))
        if not match:
            raise DualcapError(f"{model} is not of the form {HUB_PREFIX}OWNER/NAME[@REVISION].")
        return _download_model(match["repository"], match["revision"])
    directory = resolve_model_directory(Path(model).expanduser())
    if directory.exists():
        return directory
    match = HUB_ID_PATTERN.fullmatch(model) if isinstance(model, str) else None
    if match and not _is_local_path(match["owner"], match["name"]):
        return _download_model(match["repository"], match["revision"])
    hint = f" For a model on the Hugging Face hub, write {HUB_PREFIX}{model}." if match else ""
    raise DualcapError(f"{directory} is not a model directory: it does not exist.{hint}")


def _is_local_path(parent: str, name: str) -> bool:
    """Return whether `parent` is a directory's name, or a misspelling of one that has `name`."""
    if os.path.lexists(parent) or parent.lower() in COMMON_DIRECTORY_NAMES:
        return True
    similar_names = get_close_matches(parent, [path.name for path in Path().iterdir()], cutoff=0.75)
    return any(os.path.lexists(Path(similar_name, name)) for similar_name in similar_names)


def _download_model(repository: str, revision: str | None) -> Path:
    """Download the manifests, check them, and only then download the weights."""
    log(f"Using {repository} from the Hugging Face hub.")
    directory = _download_files(repository, revision, MANIFEST_PATTERNS)
    manifest_names = (ENSEMBLE_MANIFEST_FILENAME, MANIFEST_FILENAME)
    if not any((directory / name).is_file() for name in manifest_names):
        raise DualcapError(
            f"{repository} on the Hugging Face hub is not a dualcap model: it has no "
            f"{' or '.join(manifest_names)} at its root."
        )
    _check_weights_urls(directory, repository)
    commit = directory.name
    return _download_files(repository, commit, DATA_PATTERNS)


def _download_files(repository: str, revision: str | None, patterns: list[str]) -> Path:
    """Return the snapshot's directory in the hub's cache, with the files that match `patterns`."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import httpx

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    # The Xet client raises RuntimeError, which huggingface_hub propagates.
    except (OSError, ValueError, RuntimeError, httpx.HTTPError) as error:
        raise DualcapError(
            f"{repository} is not a local directory, and could not be downloaded from the Hugging "
            f"Face hub. Check the name, and for a private model, run `hf auth login`.\n{error}"
        ) from None


def _check_weights_urls(directory: Path, repository: str) -> None:
    """Raise DualcapError if loading the model would send a request to a server of its choice."""
    for member_directory in list_member_directories(directory):
        manifest = read_manifest(member_directory / MANIFEST_FILENAME, FORMAT_VERSION)
        for stream, fields in manifest.get("features", {}).items():
            url = str(fields.get("address"))
            if "://" in url and not url.startswith((TRUSTED_WEIGHTS_URL, "detectron2://")):
                raise DualcapError(
                    f"{repository} would download the weights of its {stream} extractor from "
                    f"{url!r}. If you trust that server, run `hf download {repository} --local-dir "
                    "DIR`, and load that directory."
                )
