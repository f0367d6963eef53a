"""Building the catalog from a user's files."""

import random
from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

from pipeline.common.errors import DualcapError
from pipeline.datasets.captions.flickr import find_split_lists
from pipeline.datasets.catalog import build_catalog
from pipeline.datasets.custom import load_custom_dataset
from pipeline.datasets.demo import draw_scene
from pipeline.datasets.inventory import scan_images
from pipeline.datasets.params import CatalogParams, ColumnParams, DownloadParams
from pipeline.datasets.sources import load_source
from pipeline.datasets.training_images import read_training_hashes
from pipeline.images.readers import create_directory_reader


def create_catalog(directory, text, skip_unreadable=False, **lists):
    paths = {}
    for key, content in ({"captions": text} | lists).items():
        (directory / f"{key}.txt").write_text(content)
        paths[key] = str(directory / f"{key}.txt")
    params = DownloadParams(
        source="folder", images=str(directory), skip_unreadable=skip_unreadable, **paths
    )
    captions, inventory, skipped = load_source(params, None, None)
    catalog = build_catalog(inventory, captions, CatalogParams(), read_training_hashes(None))
    return SimpleNamespace(images=inventory, skipped=skipped, **catalog._asdict())


def create_images(directory, indices):
    for index in indices:
        Image.new("RGB", (8, 8), (index, 0, 0)).save(directory / f"{index}.png")
    return "".join(f"{index}.png#0\tan image\n" for index in indices)


@pytest.mark.slow
def test_flickr8k_has_the_published_split_sizes(real_data):
    directory = real_data / "flickr8k"
    tokens = directory / "Flickr8k.token.txt"
    captions, _ = load_custom_dataset(
        tokens, ColumnParams(), directory / "images", find_split_lists(tokens)
    )
    inventory, errors = scan_images(create_directory_reader(directory / "images"), captions)
    assert errors.keys().isdisjoint(captions.dropna(subset="split")["image_id"])
    catalog = build_catalog(inventory, captions, CatalogParams(), read_training_hashes(None))
    sizes = catalog.captions["split"].value_counts().to_dict()
    assert sizes == {"train": 30000, "val": 5000, "test": 5000}
    assert len(inventory) == 8091


def test_hashed_splits_are_stable_under_added_images_and_shared_by_copies(tmp_path):
    def get_splits(text):
        return create_catalog(tmp_path, text).splits.set_index("image_id")["split"]

    before = get_splits(create_images(tmp_path, range(100)))
    copies = "".join(f"copy-{index}.png#0\ta copy\n" for index in range(100))
    for index in range(100):
        (tmp_path / f"copy-{index}.png").hardlink_to(tmp_path / f"{index}.png")
    after = get_splits(copies + create_images(tmp_path, range(150)))
    assert 65 < (before == "train").sum() < 95
    assert after[before.index].tolist() == after["copy-" + before.index].tolist() == list(before)


def test_removing_an_image_from_a_list_leaves_the_inventory_unchanged(tmp_path):
    text = create_images(tmp_path, range(7))
    lists = {"val_list": "0.png\n1.png", "test_list": "2.png\n3.png"}
    before = create_catalog(tmp_path, text, train_list="4.png\n5.png\n6.png", **lists)
    after = create_catalog(tmp_path, text, train_list="4.png\n5.png", **lists)
    pd.testing.assert_frame_equal(before.images, after.images)
    assert (len(before.captions), len(after.captions)) == (7, 6)


def test_all_unreadable_images_are_reported_together(tmp_path):
    text = (
        create_images(tmp_path, range(40)) + "missing.jpg#0\ta\ntext.jpg#0\ta\ntruncated.jpg#0\ta\n"
    )
    (tmp_path / "text.jpg").write_text("not an image")
    draw_scene(random.Random(0)).image.save(tmp_path / "truncated.jpg")
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "truncated.jpg").read_bytes()[:2000])
    with pytest.raises(
        DualcapError, match=r"(?s)3 of 43 .*missing.jpg: no such.*text.jpg.*truncated.jpg"
    ):
        create_catalog(tmp_path, text)
    catalog = create_catalog(tmp_path, text, skip_unreadable=True)
    assert list(catalog.skipped) == ["missing.jpg", "text.jpg", "truncated.jpg"]
    assert len(catalog.images) == len(catalog.splits) == 40


def test_split_with_one_image_is_rejected(tmp_path):
    lists = {"train_list": "0.png\n1.png", "val_list": "2.png", "test_list": "3.png\n4.png"}
    with pytest.raises(DualcapError, match="val split has 1"):
        create_catalog(tmp_path, create_images(tmp_path, range(5)), **lists)


def test_missing_split_is_sampled_from_train(tmp_path):
    create_images(tmp_path, range(60))
    rows = [f"{index}.png,an image,{'Test' if index < 5 else 'train'}" for index in range(59)]
    text = "\n".join(["image,caption,split", *rows, "0.png,again,", "59.png,in no split,"])
    catalog = create_catalog(tmp_path, text)
    splits = catalog.splits.groupby("split")["image_id"].apply(set)
    assert splits["test"] == {f"{index}.png" for index in range(5)}
    assert 2 <= len(splits["val"]) < 12
    assert len(splits["train"] | splits["val"]) == 54
    assert len(catalog.captions) == 60
    with pytest.raises(DualcapError, match=r"in two splits.*\n  0.png"):
        create_catalog(tmp_path, text + "\n0.PNG,a third,val")
