"""COCO's archives, from DUALCAP_COCO if it has them, or else downloaded to the cache."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from ..common.cache import get_cache_directory
from ..common.downloads import RemoteFile, count_remaining_bytes, download_file, verify_file
from ..common.errors import DualcapError
from ..common.files import read_json
from ..common.progress import log
from ..common.schema import AMBIGUOUS_CREDENTIALS_PATTERN
from ..images.readers import find_coco_path

KARPATHY_FILENAME = "dataset_coco.json"
ANNOTATION_FILENAMES = {
    "train2014": "captions_train2014.json",
    "val2014": "captions_val2014.json",
    "test2014": "image_info_test2014.json",
}
"""By subset, the file that lists its images with their sizes."""
JSON_LOCATIONS = {
    KARPATHY_FILENAME: ("caption_datasets.zip", ""),
    ANNOTATION_FILENAMES["train2014"]: ("annotations_trainval2014.zip", "annotations/"),
    ANNOTATION_FILENAMES["val2014"]: ("annotations_trainval2014.zip", "annotations/"),
    ANNOTATION_FILENAMES["test2014"]: ("image_info_test2014.zip", "annotations/"),
}
"""Each JSON file's archive, and its directory in that archive."""


class CocoArchives:
    """The archives in `manifest_path`, which maps a URL path to a base URL, size and SHA-256."""

    def __init__(self, manifest_path: Path) -> None:
        mirror_urls = _get_mirror_urls()
        self.remotes = {
            PurePosixPath(path).name: RemoteFile(
                [f"{base_url.rstrip('/')}/{path}" for base_url in [*mirror_urls, entry["base"]]],
                entry["size"],
                entry["sha256"],
            )
            for path, entry in read_json(manifest_path).items()
        }

    def list_missing_archives(self, required_names: Iterable[str]) -> dict[str, int]:
        """Return the bytes left to download, by archive, for the named JSON files and subsets."""
        archive_names = {
            _get_archive_name(name) for name in required_names if not _is_extracted(name)
        }
        return {
            name: count_remaining_bytes(self.remotes[name], _get_download_path(name))
            for name in sorted(archive_names)
            if not find_coco_path(name)
        }

    def read_file(self, name: str) -> bytes:
        """Read a file of `JSON_LOCATIONS`, downloading its archive if necessary."""
        if extracted_path := find_coco_path(name):
            return extracted_path.read_bytes()
        archive_name, directory = JSON_LOCATIONS[name]
        with ZipFile(self._ensure_archive(archive_name)) as archive:
            return archive.read(directory + name)

    def ensure_images(self, files: Iterable[str]) -> None:
        """Verify or download the archives of `files` (SUBSET/NAME), unless all are extracted."""
        names_by_subset = defaultdict(set)
        for file in files:
            subset, name = file.split("/", 1)
            names_by_subset[subset].add(name)
        for subset, names in sorted(names_by_subset.items()):
            directory = find_coco_path(subset)
            if directory and not find_coco_path(f"{subset}.zip"):
                missing = names - {path.name for path in directory.iterdir()}
                if not missing:
                    continue
                log(f"{directory} is missing {len(missing)} images, such as {min(missing)}.")
            self._ensure_archive(f"{subset}.zip")

    def _ensure_archive(self, name: str) -> Path:
        existing_path = find_coco_path(name)
        if not existing_path:
            return download_file(self.remotes[name], _get_download_path(name))
        log(f"Verifying {existing_path}")
        if mismatch := verify_file(self.remotes[name], existing_path):
            raise DualcapError(
                f"{existing_path} is not the published archive: {mismatch}. Remove it so that it "
                "is downloaded. If you trust it, extract it in its directory first."
            )
        return existing_path


def _get_mirror_urls() -> list[str]:
    urls = os.environ.get("DUALCAP_COCO_MIRROR", "").split()
    # The messages omit the values, which can contain passwords.
    if not all(url.startswith(("http://", "https://")) for url in urls):
        raise DualcapError("DUALCAP_COCO_MIRROR must contain only http:// or https:// URLs.")
    if any(re.search(AMBIGUOUS_CREDENTIALS_PATTERN, url) for url in urls):
        raise DualcapError(
            "In DUALCAP_COCO_MIRROR, encode / in a password as %2F, and @ in a path as %40."
        )
    return urls


def _get_download_path(archive_name: str) -> Path:
    return get_cache_directory() / "coco" / archive_name


def _get_archive_name(name: str) -> str:
    return JSON_LOCATIONS[name][0] if name in JSON_LOCATIONS else f"{name}.zip"


def _is_extracted(name: str) -> bool:
    path = find_coco_path(name)
    return path is not None and (path.is_file() or any(path.glob("*.jpg")))
