"""Decode image files to upright 8-bit RGB."""

import struct
from contextlib import suppress
from io import BytesIO
from pathlib import PurePath

from PIL import ExifTags, Image, UnidentifiedImageError

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "avif bmp gif heic jfif jp2 jpe jpeg jpg pgm png ppm tif tiff webp".split()  # noqa: SIM905
)
"""Used only to recognize image names. The decoder is chosen by a file's content."""
EXIF_TRANSPOSES = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends in one of `IMAGE_SUFFIXES`, in any letter case."""
    return PurePath(name).suffix.lower() in IMAGE_SUFFIXES


def decode_image(content: bytes) -> Image.Image:
    """Decode and normalize an image file's bytes. Raise OSError if they are not a valid image."""
    try:
        return normalize_image(Image.open(BytesIO(content)))
    except UnidentifiedImageError:
        raise OSError("not an image that Pillow reads. Save it as JPEG or PNG") from None
    except MemoryError:  # does not indicate a corrupt file
        raise
    except Exception as error:  # Pillow's decoders raise many exception types
        raise OSError(str(error)) from None


def normalize_image(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation, convert to 8-bit RGB, and composite transparency on white."""
    image.load()
    # ImageOps.exif_transpose() also rewrites the other tags, and fails on a malformed one.
    with suppress(SyntaxError, struct.error):  # image viewers also ignore corrupt EXIF data
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation in EXIF_TRANSPOSES:
            image = image.transpose(EXIF_TRANSPOSES[orientation])
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise OSError("its 32-bit values have no fixed range. Save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip at 255, not scale
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
