"""Read-only access to image files in a directory or in COCO's zip archives."""

import hashlib
import os
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from threading import Lock
from zipfile import BadZipFile, ZipFile

from PIL import Image

from ..common.cache import get_cache_directory
from ..common.errors import DualcapError
from ..common.limits import MAX_IMAGE_BYTES, check_size_limit, read_image_bytes
from .decoding import decode_image

ImageReader = Callable[[str], bytes]
"""Returns an image's bytes, given its `file` in the catalog. Raises OSError."""


def create_directory_reader(directory: Path) -> ImageReader:
    """Create a reader of paths relative to `directory`."""
    return lambda file: read_image_bytes(directory / file)


def create_coco_reader() -> ImageReader:
    """Create a reader of paths such as train2014/COCO_train2014_000000000009.jpg, zipped or not."""

    @cache
    def create_subset_reader(subset: str) -> ImageReader:
        if archive_path := find_coco_path(f"{subset}.zip"):
            return _create_zip_reader(archive_path)
        if directory := find_coco_path(subset):
            return create_directory_reader(directory.parent)
        raise DualcapError(
            f"COCO's {subset} is not on this machine. Set DUALCAP_COCO to the directory that "
            "contains it, or download it with `dvc repro --force download`."
        )

    def read_file(file: str) -> bytes:
        read_subset_file = create_subset_reader(file.partition("/")[0])
        return read_subset_file(file)

    return read_file


def find_coco_path(name: str) -> Path | None:
    """Find a COCO file or directory under DUALCAP_COCO, or else in the download cache."""
    directories = []
    if configured_root := os.environ.get("DUALCAP_COCO"):
        root = Path(configured_root).expanduser()
        if not (root.is_absolute() and root.is_dir()):
            raise DualcapError(
                f"DUALCAP_COCO must be the absolute path of a directory, not {configured_root}."
            )
        # Some tools extract train2014.zip to train2014/train2014.
        directories = [root / child for child in (name, "", "images", "zips", "annotations")]
    directories.append(get_cache_directory() / "coco")
    candidates = (directory / name for directory in directories)
    return next((path for path in candidates if path.exists()), None)


def load_image(image_reader: ImageReader, file: str, sha256: str) -> Image.Image:
    """Read and decode `file`. Raise DualcapError if its checksum is not `sha256`."""
    content = image_reader(file)
    if hashlib.sha256(content).hexdigest() != sha256:
        raise DualcapError(
            f"{file} has changed since the download stage recorded its checksum. Run `dvc repro "
            "--force download`, and then `dvc repro`."
        )
    return decode_image(content)


def _create_zip_reader(path: Path) -> ImageReader:
    try:
        archive = ZipFile(path)
    except BadZipFile:
        raise DualcapError(
            f"{path} is not a valid zip archive. Delete it so that it is downloaded again."
        ) from None

    lock = Lock()

    def read_member(file: str) -> bytes:
        try:
            check_size_limit(file, archive.getinfo(file).file_size, MAX_IMAGE_BYTES)
            with lock:  # in some Python versions, concurrent reads race on the file offset
                return archive.read(file)
        except KeyError:
            raise FileNotFoundError(f"{path} has no member {file}") from None
        except (BadZipFile, zlib.error) as error:
            raise OSError(f"{path} is corrupt: {error}") from None

    return read_member
