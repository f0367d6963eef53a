"""Copies of an image, and a base model's training images, never leak into a held-out split."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont

from pipeline.common.errors import DualcapError
from pipeline.datasets.catalog import build_catalog, describe_exclusions
from pipeline.datasets.content_hashes import stack_hashes
from pipeline.datasets.demo import draw_scene, generate_demo_dataset
from pipeline.datasets.inventory import build_image_table_from_ids, scan_images
from pipeline.datasets.params import CatalogParams, DemoParams
from pipeline.datasets.training_images import (
    TRAINING_IMAGES_FILENAME,
    read_training_hashes,
    write_training_hashes,
)
from pipeline.images.readers import create_directory_reader

NO_HASHES = read_training_hashes(None)
IMAGE_COUNT = 60


def save_with_exif(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "another author"
    image.save(path, "PNG", exif=exif)


def save_rotated_with_orientation(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, "PNG", exif=exif)


def save_as_jpeg(image, path):
    image.save(path, "JPEG", quality=75)


def save_resized(image, path):
    image.resize((image.width * 2 // 3, image.height * 2 // 3)).save(path, "JPEG", quality=90)


METADATA_EDITS = [save_with_exif, save_rotated_with_orientation]
COPY_FUNCTIONS = [*METADATA_EDITS, save_as_jpeg, save_resized]


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    for name in (f"{index:02}.png" for index in range(IMAGE_COUNT)):
        draw_scene(random.Random(name)).image.save(directory / name)
    return directory


@pytest.fixture
def names(scene_directory, tmp_path):
    """The names of `IMAGE_COUNT` distinct images in `tmp_path`."""
    shutil.copytree(scene_directory, tmp_path, dirs_exist_ok=True)
    return sorted(path.name for path in scene_directory.iterdir())


def copy_images(directory, names, save_copy):
    for name in names:
        save_copy(Image.open(directory / name), directory / f"copy-{name}")
    return [f"copy-{name}" for name in names]


def create_captions(names, splits=None):
    return pd.DataFrame({"image_id": names, "file": names, "split": splits, "caption": "a shape"})


def create_catalog(directory, names, splits=None, base_model_hashes=NO_HASHES, fraction=0.2):
    captions = create_captions(names, splits)
    inventory, errors = scan_images(create_directory_reader(directory), captions)
    assert not errors
    params = CatalogParams(val_share=fraction, test_share=fraction)
    return build_catalog(inventory, captions, params, base_model_hashes)


def get_splits(catalog):
    return catalog.splits.set_index("image_id")["split"].to_dict()


@pytest.mark.parametrize("save_copy", COPY_FUNCTIONS)
def test_copies_share_a_hashed_split(tmp_path, names, save_copy):
    copies = copy_images(tmp_path, names, save_copy)
    splits = get_splits(create_catalog(tmp_path, names + copies))
    assert [splits[name] for name in copies] == [splits[name] for name in names]


def test_adding_downscaled_copies_changes_no_split(tmp_path, names):
    before = get_splits(create_catalog(tmp_path, names))
    after = get_splits(create_catalog(tmp_path, names + copy_images(tmp_path, names, save_resized)))
    assert before.items() < after.items()


@pytest.mark.parametrize("edit_metadata", METADATA_EDITS)
def test_editing_metadata_changes_no_split(tmp_path, names, edit_metadata):
    before = get_splits(create_catalog(tmp_path, names))
    for name in names:
        edit_metadata(Image.open(tmp_path / name).copy(), tmp_path / name)
    assert get_splits(create_catalog(tmp_path, names)) == before


def test_demo_images_are_distinct(tmp_path):
    captions = generate_demo_dataset(DemoParams(), tmp_path / "scenes")
    inventory, _ = scan_images(create_directory_reader(tmp_path / "scenes"), captions)
    assert inventory["group_id"].nunique() == len(inventory) == 400


@pytest.mark.parametrize("character_count", [10, 40])
def test_text_images_are_grouped_only_with_their_copies(tmp_path, character_count):
    names = [f"{index:02}.png" for index in range(20)]
    for name in names:
        text = "".join(random.Random(name).choices("abcdefghijklmnop ", k=character_count))
        image = Image.new("RGB", (640, 480), "white")
        ImageDraw.Draw(image).text((20, 200), text, "black", ImageFont.load_default(18))
        image.save(tmp_path / name)
    captions = create_captions(names + copy_images(tmp_path, names, save_resized))
    inventory, _ = scan_images(create_directory_reader(tmp_path), captions)
    assert list(inventory["group_id"]) == list(inventory["image_id"].str.removeprefix("copy-"))


def draw_screenshot(seed, line_count, character_count):
    image = Image.new("RGB", (960, 600), "white")
    draw = ImageDraw.Draw(image)
    rng = random.Random(seed)
    draw.rectangle((0, 0, 960, 80), "navy")
    draw.rectangle((0, 0, 200, 600), "black")
    for index in range(line_count):
        text = "".join(rng.choices("abcdefghijklmnop ", k=character_count))
        draw.text((240, 100 + 24 * index), text, "black", ImageFont.load_default(16))
    return image


@pytest.mark.parametrize(("line_count", "character_count"), [(1, 6), (20, 80)])
def test_screenshots_are_grouped_only_with_their_copies(tmp_path, line_count, character_count):
    names = [f"{index:02}.png" for index in range(6)]
    for name in names:
        draw_screenshot(name, line_count, character_count).save(tmp_path / name)
    copies = copy_images(tmp_path, names, save_resized)
    inventory, _ = scan_images(create_directory_reader(tmp_path), create_captions(names + copies))
    assert list(inventory["group_id"]) == names * 2


def test_screenshots_of_one_template_are_assigned_to_every_split(tmp_path):
    names = [f"{index:02}.png" for index in range(30)]
    for name in names:
        draw_screenshot(name, 1, 20).save(tmp_path / name)
    before = get_splits(create_catalog(tmp_path, names, fraction=0.33))
    assert set(before.values()) == {"train", "val", "test"}
    copies = copy_images(tmp_path, names[:10], save_resized)
    after = get_splits(create_catalog(tmp_path, names + copies, fraction=0.33))
    assert after == before | {name: before[name.removeprefix("copy-")] for name in copies}


def test_natural_images_are_grouped_only_with_their_copies(real_data, tmp_path):
    paths = sorted((real_data / "coco/photos").glob("*.jpg"))[:40]
    names = []
    for path in paths:
        (tmp_path / path.name).symlink_to(path)
        save_resized(Image.open(path), tmp_path / f"copy-{path.name}")
        names += [path.name, f"copy-{path.name}"]
    inventory, _ = scan_images(create_directory_reader(tmp_path), create_captions(names))
    assert list(inventory["group_id"]) == list(inventory["image_id"].str.removeprefix("copy-"))


def test_training_copy_of_held_out_image_is_dropped_and_recorded(tmp_path, names):
    held_out = dict(zip(names, ["val", "val", "test", "test"], strict=False))
    copies = copy_images(tmp_path, [names[0], names[2], names[9]], save_resized)
    catalog = create_catalog(
        tmp_path, names + copies, [held_out.get(name, "train") for name in names + copies]
    )
    assert get_splits(catalog) == dict.fromkeys([*names, copies[2]], "train") | held_out
    assert catalog.exclusions.to_numpy().tolist() == [
        [copies[0], "train", "dropped_duplicate", names[0]],
        [copies[1], "train", "dropped_duplicate", names[2]],
    ]
    assert describe_exclusions(catalog.exclusions) == [
        "Dropped from train as copies of held-out images: 2."
    ]
    assert set(catalog.captions["image_id"]) == set(get_splits(catalog))
    assert len(catalog.training_hashes) == IMAGE_COUNT - len(held_out) + 1


def test_copy_of_test_image_is_not_assigned_to_val(tmp_path, names):
    copies = copy_images(tmp_path, names[:20], save_as_jpeg)
    catalog = create_catalog(tmp_path, names + copies, ["test"] * 20 + ["train"] * IMAGE_COUNT)
    assert list(get_splits(catalog)) == names


@pytest.mark.parametrize("save_copy", [save_with_exif, save_resized])
def test_base_model_training_images_are_excluded_from_hashed_splits(tmp_path, names, save_copy):
    base = create_catalog(tmp_path, names[:40], ["train"] * 36 + ["val", "test"] * 2)
    copies = copy_images(tmp_path, names, save_copy)
    from_scratch = get_splits(create_catalog(tmp_path, copies))
    catalog = create_catalog(tmp_path, copies, base_model_hashes=base.training_hashes)
    assert get_splits(catalog) == from_scratch | dict.fromkeys(copies[:36], "train")
    expected = {name: from_scratch[name] for name in copies[:36] if from_scratch[name] != "train"}
    assert expected
    assert catalog.exclusions.set_index("image_id")["excluded_from"].to_dict() == expected


def test_held_out_image_in_base_model_training_set_is_rejected(tmp_path, names):
    splits = ["train"] * (IMAGE_COUNT - 4) + ["val", "test"] * 2
    hashes = create_catalog(tmp_path, names, splits).training_hashes
    assert create_catalog(tmp_path, names, splits, hashes).exclusions.empty
    with pytest.raises(DualcapError, match=r"(?s)trained on 1 of .*\n  00\.png \(test\)$"):
        create_catalog(tmp_path, names, ["test", *splits[1:]], hashes)


def test_imported_features_are_matched_by_id():
    captions = create_captions([str(index) for index in range(200)])
    inventory = build_image_table_from_ids(captions)
    base = build_catalog(inventory, captions, CatalogParams(), NO_HASHES)
    params = CatalogParams(val_share=0.4, test_share=0.1)
    assert get_splits(build_catalog(inventory, captions, params, base.training_hashes)) == (
        get_splits(base)
    )


@pytest.mark.parametrize("splits", [None, ["train"] * 196 + ["val", "test"] * 2])
def test_id_match_error_states_cause_and_remedy(splits):
    captions = create_captions([str(index) for index in range(200)], splits)
    inventory = build_image_table_from_ids(captions)
    hashes = stack_hashes(list(inventory["content_hash"]))
    with pytest.raises(DualcapError, match=r"matched by id.*a prefix.*training_images\.npy"):
        build_catalog(inventory, captions, CatalogParams(), hashes)
    captions = create_captions([f"new-{index}" for index in range(200)], splits)
    catalog = build_catalog(build_image_table_from_ids(captions), captions, CatalogParams(), hashes)
    assert catalog.exclusions.empty


def test_hash_file_stores_the_union_in_under_one_megabyte(tmp_path):
    assert read_training_hashes(tmp_path).shape == (0, 21)
    hashes = np.random.default_rng(0).integers(256, size=(46_000, 21), dtype=np.uint8)
    write_training_hashes(tmp_path, hashes[:30_000], hashes[20_000:], NO_HASHES)
    assert sorted(map(bytes, hashes)) == list(map(bytes, read_training_hashes(tmp_path)))
    path = tmp_path / TRAINING_IMAGES_FILENAME
    assert path.stat().st_size < 10**6
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(DualcapError, match=r"training_images\.npy is corrupt"):
        read_training_hashes(tmp_path)
