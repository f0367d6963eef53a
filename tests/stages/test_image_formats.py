"""Images in the formats of cameras and editors, from a directory to feature shards."""

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from pipeline.features.reader import FeatureSet
from tests.support.in_process import InProcessWorkspace


def create_patch_image(width=96, height=48):
    """Return a white image with a black patch in the top right cell of a 3 by 3 grid."""
    image = Image.new("RGB", (width, height), "white")
    image.paste("black", (width * 3 // 4, height // 12, width * 11 // 12, height // 4))
    return image


def save_format_variants(directory, large_size):
    """Save one image in every format, and return the file names."""
    image = create_patch_image()
    transparent_image = Image.new("RGBA", image.size)
    transparent_image.putalpha(image.convert("L").point(lambda value: 255 - value))
    variants = {
        "gray.png": image.convert("L"),
        "cmyk.tif": image.convert("CMYK"),
        "16-bit.png": Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257),
        "palette.gif": image.convert("P"),
        "transparent.png": transparent_image,
        "UPPERCASE.PNG": image,
        "nested directory/with spaces/café au lait.png": image,
        "large.JPG": create_patch_image(*large_size),
    }
    for name, variant in variants.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        variant.save(directory / name)
    image.save(directory / "wrong suffix.jpg", "PNG")
    image.save(directory / "lossless.webp", lossless=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(directory / "rotated.jpg", exif=exif, quality=100)
    return [*variants, "wrong suffix.jpg", "lossless.webp", "rotated.jpg"]


@pytest.mark.parametrize(
    "large_size", [(960, 480), pytest.param((8736, 5760), marks=pytest.mark.slow)]
)
def test_boxes_refer_to_the_upright_image_in_every_format(tmp_path, large_size):
    names = save_format_variants(tmp_path / "images", large_size)
    (tmp_path / "images/corrupt.jpg").write_bytes(b"\xff\xd8\xff")
    rows = [f"{name},a patch,test" for name in names]  # copies of one image share a split
    for color, split in {"red": "train", "blue": "train", "green": "val", "pink": "val"}.items():
        Image.new("RGB", (48, 48), color).save(tmp_path / f"images/{color}.png")
        rows.append(f"{color}.png,a {color} square,{split}")
    rows += ["corrupt.jpg,a patch,train", "missing.jpg,a patch,test"]
    (tmp_path / "captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    workspace = InProcessWorkspace(tmp_path / "workspace")
    workspace.init("--preset", "tiny", "--images", "images", "--captions", "captions.csv")
    assert "missing.jpg" in workspace.run_dualcap("doctor", fails=True).output
    output = workspace.run_stages(fails=True)
    for expected in ("2 of 17", "corrupt.jpg: not an image", "missing.jpg: no such file"):
        assert expected in output
    assert not (workspace.directory / "data/regions").exists()

    workspace.set_param("download.skip_unreadable", True)
    workspace.run_stages(until="regions")
    assert list(workspace.read_json("data/download/skipped.json")) == ["corrupt.jpg", "missing.jpg"]
    images = pd.read_parquet(workspace.directory / "data/catalog/images.parquet").set_index(
        "image_id"
    )
    assert images.loc["rotated.jpg", ["width", "height"]].tolist() == [96, 48]
    _, _, boxes = FeatureSet(workspace.directory / "data/regions").load_batch(names)
    np.testing.assert_allclose(boxes[:, 0], [[2 / 3, 0, 1, 1 / 3]] * len(names), atol=1e-6)
