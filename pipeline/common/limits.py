"""Size limits far above any real input. A larger input is refused before it is read."""

import errno
from pathlib import Path

MAX_IMAGE_BYTES = 10**9
MAX_CAPTION_FILE_BYTES = 4 * 10**9


def check_size_limit(name: object, size: int, limit: int) -> None:
    """Raise OSError (EFBIG) if `size` exceeds `limit`. Both are in bytes."""
    if size > limit:
        raise OSError(errno.EFBIG, f"{name} has {size} bytes, and the limit is {limit}")


def read_image_bytes(path: Path) -> bytes:
    """Read an image file of at most `MAX_IMAGE_BYTES`."""
    check_size_limit(path.name, path.stat().st_size, MAX_IMAGE_BYTES)
    return path.read_bytes()
