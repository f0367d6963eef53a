"""The images that the Python API accepts: paths, Pillow images, NumPy arrays and bytes."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..common.errors import DualcapError
from ..common.limits import MAX_IMAGE_BYTES, check_size_limit, read_image_bytes
from .decoding import decode_image, normalize_image

CHANNEL_COUNTS = (1, 3, 4)
ARRAY_LAYOUT = "[height, width] or [height, width, channels], with 1, 3 (RGB) or 4 (RGBA) channels"

ImageSource = Path | bytes | Image.Image
"""An image that `load_source` can decode in any thread."""


def is_image_collection(value: object) -> bool:
    """Return whether `value` is an iterable of images. An array of numbers is one image."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OU" and value.ndim == 1  # such as a table's column of paths
    single_types = str | bytes | bytearray | memoryview | io.IOBase
    return isinstance(value, Iterable) and not isinstance(value, single_types)


def convert_to_source(image: object) -> ImageSource:
    """Validate one image. Pillow decodes lazily, which is not thread-safe, so this loads its."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray):
        image = _convert_array(image)
    if not isinstance(image, Image.Image):
        raise DualcapError(
            "An image must be a path, a Pillow image, a NumPy array or the bytes of an image "
            f"file, not {type(image).__name__}."
        )
    if 0 in image.size:
        raise DualcapError(f"An image of {image.width}x{image.height} pixels is empty.")
    try:
        return normalize_image(image)
    except (OSError, ValueError) as error:  # the file is truncated, or closed
        raise DualcapError(f"{image} cannot be read: {error}") from None


def load_source(source: ImageSource) -> Image.Image:
    """Return the upright RGB image of `source`."""
    if isinstance(source, Path):
        return read_image(source)
    if isinstance(source, Image.Image):
        return source
    try:
        check_size_limit("it", len(source), MAX_IMAGE_BYTES)
        return decode_image(source)
    except OSError as error:
        raise DualcapError(f"An image of {len(source)} bytes: {error.strerror or error}") from None


def read_image(path: Path) -> Image.Image:
    """Read and decode an image file. Raise DualcapError with `path` and the cause on failure."""
    try:
        return decode_image(read_image_bytes(path))
    except OSError as error:
        raise DualcapError(f"{path}: {error.strerror or error}") from None


def _convert_array(array: NDArray[Any]) -> Image.Image:
    """Convert uint8 pixels. Any other dtype or layout has several readings, and is rejected."""
    if array.dtype != np.uint8:
        raise DualcapError(
            f"An image array must have dtype uint8 (0-255), not {array.dtype}, whose range is "
            "ambiguous. For values in 0-1, pass (array * 255).round().astype('uint8')."
        )
    if array.ndim == 2:
        return Image.fromarray(array)
    if array.ndim == 3 and array.shape[0] in CHANNEL_COUNTS:
        remedy = (
            " The first axis could be the channels: if it is, pass array.transpose(1, 2, 0), and "
            "otherwise a Pillow image."
        )
    elif array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS:
        return Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)
    else:
        remedy = " For a batch of images, pass list(array)." if array.ndim > 2 else ""
    raise DualcapError(f"An image array must be {ARRAY_LAYOUT}, not {list(array.shape)}.{remedy}")
