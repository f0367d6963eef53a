"""Decode 4:2:0 JPEG files as libjpeg 9 does, with which CLIPScore's published values were computed.

libjpeg 9 upsamples chroma with a 16x16 inverse DCT of each 8x8 block. Pillow's libjpeg-turbo
interpolates linearly instead, which moves the scores of CLIPScore's own example by up to 0.5.
"""

from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from ..images.decoding import normalize_image

SUBSAMPLING_420 = 2  # a result of `get_sampling`
BLOCK_SIZE = 8
LEVEL_SHIFT = 128
CHROMA_WEIGHTS = ((0, 1.402), (-0.344136286, -0.714136286), (1.772, 0))
"""The weights of Cb and Cr in red, green and blue."""


def is_subsampled_jpeg(content: bytes) -> bool:
    """Return whether the valid image file `content` is a YCbCr 4:2:0 JPEG of at least one block."""
    image = Image.open(BytesIO(content))
    return (
        isinstance(image, JpegImageFile)
        and get_sampling(image) == SUBSAMPLING_420
        and image.info.get("adobe_transform") != 0  # 0 means that the channels are RGB
        and min(image.size) >= BLOCK_SIZE
    )


def decode_subsampled_jpeg(content: bytes) -> Image.Image:
    """Return the upright RGB image of a file for which `is_subsampled_jpeg` is true."""
    full_size = JpegImageFile(BytesIO(content))
    full_size.draft("YCbCr", None)
    # At half size, the decoder returns the chroma planes as they are stored.
    half_size = JpegImageFile(BytesIO(content))
    half_size.draft("YCbCr", (half_size.width // 2, half_size.height // 2))
    planes = [full_size.getchannel("Y")]
    for channel, (*_, table_index) in zip(("Cb", "Cr"), full_size.layer[1:], strict=True):
        plane = _upsample_plane(half_size.getchannel(channel), full_size.quantization[table_index])
        planes.append(plane.crop((0, 0, *full_size.size)))
    # Pillow's own conversion from YCbCr truncates, and libjpeg's rounds.
    matrix = [value for cb, cr in CHROMA_WEIGHTS for value in (1, cb, cr, -LEVEL_SHIFT * (cb + cr))]
    image = Image.merge("RGB", planes).convert("RGB", tuple(matrix))
    image.info = full_size.info  # has the EXIF orientation
    return normalize_image(image)


def _upsample_plane(plane: Image.Image, quantization_table: list[int]) -> Image.Image:
    """Recover each block's DCT coefficients, and invert them at twice the size."""
    padding = [(0, -plane.height % BLOCK_SIZE), (0, -plane.width % BLOCK_SIZE)]
    samples = np.pad(np.asarray(plane, np.float32), padding, "edge") - LEVEL_SHIFT
    height, width = samples.shape
    blocks = samples.reshape(height // BLOCK_SIZE, BLOCK_SIZE, -1, BLOCK_SIZE).swapaxes(1, 2)
    basis = _build_dct_basis(BLOCK_SIZE)
    steps = np.array(quantization_table, np.float32).reshape(BLOCK_SIZE, BLOCK_SIZE).clip(min=1)
    # Quantizing again removes the error of rounding the samples to 8 bits.
    coefficients = np.round(basis.T @ blocks @ basis / steps) * steps
    basis = _build_dct_basis(2 * BLOCK_SIZE)
    upsampled = (basis @ coefficients @ basis.T).swapaxes(1, 2).reshape(2 * height, 2 * width)
    return Image.fromarray((upsampled + LEVEL_SHIFT + 0.5).clip(0, 255).astype(np.uint8))


def _build_dct_basis(sample_count: int) -> NDArray[Any]:
    """Return JPEG's DCT basis functions at `sample_count` positions: [positions, frequencies]."""
    positions = (np.arange(sample_count) + 0.5) / sample_count
    basis = np.cos(np.pi * np.outer(positions, np.arange(BLOCK_SIZE))) / 2
    basis[:, 0] /= np.sqrt(2)
    return basis.astype(np.float32)
