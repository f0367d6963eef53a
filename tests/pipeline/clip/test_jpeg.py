"""Chroma upsampling. The published scores in test_clipscore.py check it against libjpeg 9."""

from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image

from pipeline.clip.jpeg import decode_subsampled_jpeg, is_subsampled_jpeg
from pipeline.images.decoding import decode_image


def encode_gradient(size, mode="RGB", format="JPEG", **options):
    rows, columns = np.indices(size[::-1], np.uint8)
    image = Image.fromarray(np.dstack([3 * rows, 3 * columns, 200 - rows - columns]))
    buffer = BytesIO()
    image.convert(mode).save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("size", [(8, 8), (9, 11), (48, 32), (33, 63)])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("progressive", [False, True])
def test_smooth_image_decodes_as_with_pillow(size, orientation, progressive):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_gradient(size, quality=95, exif=exif, progressive=progressive)
    assert is_subsampled_jpeg(content)
    actual = np.asarray(decode_subsampled_jpeg(content), int)
    expected = np.asarray(decode_image(content), int)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).mean() < 1


@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": "4:4:4"},
        {"subsampling": "4:2:2"},
        {"mode": "L"},
        {"mode": "CMYK"},
        {"format": "PNG"},
        {"size": (1, 40)},
    ],
)
def test_other_files_are_left_to_pillow(options):
    assert not is_subsampled_jpeg(encode_gradient(**{"size": (32, 32)} | options))
