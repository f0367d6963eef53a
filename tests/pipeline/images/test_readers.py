"""Reading and decoding image files."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from pipeline.common.errors import DualcapError
from pipeline.common.files import hash_file
from pipeline.images.readers import create_directory_reader, load_image


def open_image(path, sha256):
    return load_image(create_directory_reader(path.parent), path.name, sha256)


@pytest.mark.parametrize(
    ("image", "name", "color"),
    [
        (Image.new("L", (4, 4), 90), "gray.png", (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 257 * 90, np.uint16)), "16-bit.png", (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 257 * 90, np.uint16)), "16-bit.pgm", (90, 90, 90)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "transparent.png", (255, 255, 255)),
        (Image.new("RGB", (4, 4), "red").convert("P"), "palette.gif", (255, 0, 0)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "cmyk.tiff", (0, 255, 255)),
    ],
)
def test_color_modes_are_converted_to_rgb(tmp_path, image, name, color):
    image.save(tmp_path / name)
    assert open_image(tmp_path / name, hash_file(tmp_path / name)).getpixel((0, 0)) == color


def test_load_image_applies_orientation_and_verifies_checksum(tmp_path):
    path = tmp_path / "rotated.jpg"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20)).save(path, exif=exif)
    assert open_image(path, hash_file(path)).size == (20, 40)
    with pytest.raises(DualcapError, match=r"rotated\.jpg has changed"):
        open_image(path, "0" * 64)


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.jpg"])
def test_corrupt_exif_is_ignored(tmp_path, name):
    Image.new("RGB", (40, 20)).save(tmp_path / name, exif=b"Exif\0\0not a TIFF", dpi=(72, 72))
    assert open_image(tmp_path / name, hash_file(tmp_path / name)).size == (40, 20)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_despite_a_malformed_tag(tmp_path, orientation):
    tags = [
        struct.pack("<HHIHH", 0x112, 3, 1, orientation, 0),
        struct.pack("<HHI4s", 0x11A, 2, 3, b"72"),
    ]
    image = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3))
    for tag_count in (1, 2):
        exif = (
            b"Exif\0\0II*\0"
            + struct.pack("<IH", 8, tag_count)
            + b"".join(tags[:tag_count])
            + bytes(4)
        )
        image.save(tmp_path / f"{tag_count}.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "1.png"))
    assert np.array_equal(open_image(tmp_path / "2.png", hash_file(tmp_path / "2.png")), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_32_bit_image_is_rejected(tmp_path, dtype):
    Image.fromarray(np.ones((4, 4), dtype)).save(tmp_path / "a.tif")
    with pytest.raises(OSError, match="no fixed range"):
        open_image(tmp_path / "a.tif", hash_file(tmp_path / "a.tif"))
