"""The `folder` source: token files, split lists, and resolving image names."""

import unicodedata

import pytest
from PIL import Image

from pipeline.common.errors import DualcapError
from pipeline.datasets.captions.flickr import find_split_lists
from pipeline.datasets.custom import load_custom_dataset
from pipeline.datasets.inventory import scan_images
from pipeline.datasets.params import ColumnParams
from pipeline.images.decoding import has_image_suffix
from pipeline.images.readers import create_directory_reader

TOKEN_FILE = "a.jpg#0\tA café .\na.jpg#1\tNA\nb c.jpg#0\tDoor #1 here\n"


def write_and_load(directory, text, **lists):
    (directory / "tokens.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    for split, names in lists.items():
        (directory / split).write_text(names)
    has_images = any(has_image_suffix(path.name) for path in directory.rglob("*"))
    paths = {split: directory / split for split in lists}
    return load_custom_dataset(
        directory / "tokens.txt", ColumnParams(), directory if has_images else None, paths
    )


def load_captions(directory, text, **lists):
    return write_and_load(directory, text, **lists)[0]


@pytest.mark.parametrize(
    "text",
    [
        TOKEN_FILE,
        "\ufeff" + TOKEN_FILE.replace("\n", "\r\n"),
        TOKEN_FILE.replace("\n", "\r"),
        "\n" + TOKEN_FILE.replace("\n", " \n\t\n").rstrip(),
        TOKEN_FILE.replace("\t", "  "),
        TOKEN_FILE.replace("a.jpg", "./a.jpg"),
        '"' + TOKEN_FILE.replace("\t", '"\t"').replace("\n", '"\t\n"')[:-1],
        TOKEN_FILE.replace("A café", "A\u2028\vcafé"),
    ],
)
def test_token_file_variants_yield_the_same_captions(tmp_path, text):
    assert load_captions(tmp_path, text)[["image_id", "caption"]].to_numpy().tolist() == [
        ["a.jpg", "A café ."],
        ["a.jpg", "NA"],
        ["b c.jpg", "Door #1 here"],
    ]


@pytest.mark.parametrize(
    ("text", "lists", "message"),
    [
        (TOKEN_FILE + "a.jpg,A dog\n", {}, "line 4: expected `image.jpg#0`"),
        (TOKEN_FILE + "c.jpg#0\t . \n", {}, "line 4 has a caption with no words"),
        (TOKEN_FILE + "c.jpg#0\n", {}, "line 4 has a caption with no words"),
        (
            TOKEN_FILE + "c.jpg#0\ta dog\tchecked\n",
            {},
            "line 4 has a tab inside its caption, or a third",
        ),
        (TOKEN_FILE.encode("utf-16"), {}, "not UTF-8"),
        (TOKEN_FILE.encode("cp1252"), {}, "not UTF-8"),
        ("\n", {}, "no captions"),
        ("../a.jpg#0\ta dog", {}, "inside the image directory"),
        ("/a.jpg#0\ta dog", {}, "inside the image directory"),
        ("a.jpg#0\t" + "dog " * 6000, {}, "longer than 2000"),
        (TOKEN_FILE, {"train": "a.jpg", "test": "a.jpg"}, "a.jpg is also in"),
        (TOKEN_FILE, {"train": "a.jpg\nz.jpg"}, r"no caption in .*\n  z.jpg"),
        (TOKEN_FILE, {"train": "\n"}, "lists no images"),
    ],
)
def test_invalid_token_file_or_list_raises_error_with_cause(tmp_path, text, lists, message):
    with pytest.raises(DualcapError, match=message):
        load_captions(tmp_path, text, **lists)


def test_incomplete_split_lists_are_rejected(tmp_path):
    assert find_split_lists(tmp_path / "tokens.txt") == {}
    (tmp_path / "Flickr_8k.trainImages.txt").touch()
    with pytest.raises(DualcapError, match="devImages"):
        find_split_lists(tmp_path / "tokens.txt")


@pytest.mark.parametrize("file_form", ["NFC", "NFD"])
@pytest.mark.parametrize("caption_form", ["NFC", "NFD"])
def test_names_match_in_any_unicode_normal_form(tmp_path, file_form, caption_form):
    Image.new("RGB", (8, 8)).save(tmp_path / unicodedata.normalize(file_form, "é.png"))
    captions = load_captions(tmp_path, unicodedata.normalize(caption_form, "é.png#0\tan image"))
    inventory, _ = scan_images(create_directory_reader(tmp_path), captions)
    assert inventory["image_id"].tolist() == ["é.png"]


def test_image_name_may_contain_a_number_sign(tmp_path):
    assert load_captions(tmp_path, "IMG #1 b.jpg#0\tA dog")["image_id"].tolist() == ["IMG #1 b.jpg"]


def test_symlinked_subdirectory_is_rejected(tmp_path):
    (tmp_path / "0.png").touch()
    (tmp_path / "link").symlink_to(tmp_path)
    assert (
        "symbolic link to a directory"
        in write_and_load(tmp_path, "link/0.png#0\ta")[1]["link/0.png"]
    )


def test_only_enclosing_quotes_are_removed(tmp_path):
    text = 'a.jpg#0\t"A ""stop"" sign"\na.jpg#1\t" Stop " on a " sign "\na.jpg#2\t"An open quote'
    expected = ['A "stop" sign', '" Stop " on a " sign "', '"An open quote']
    assert load_captions(tmp_path, text)["caption"].tolist() == expected


@pytest.mark.parametrize(
    ("input_names", "expected"),
    [
        (["007", "0123"], ["007.JPG", "0123.png"]),
        (["7", "123"], ["007.JPG", "0123.png"]),
        (["007.jpg", "cats\\\\Tom.jpg"], ["007.JPG", "cats/Tom.jpg"]),
        (["images/007.JPG", "images/cats/Tom.jpg"], ["007.JPG", "cats/Tom.jpg"]),
        (["Tom.jpg"], ["cats/Tom.jpg"]),
        (["42"], ["COCO_val2014_000000000042.jpg"]),
        (["Tom.jpg", "cats/1.jpg", "dogs/1.jpg"], ["Tom.jpg", "cats/1.jpg", "dogs/1.jpg"]),
    ],
)
def test_abbreviated_names_resolve_to_files(tmp_path, input_names, expected):
    directory = tmp_path / "images"
    names = "007.JPG 007.txt 0123.png cats/Tom.jpg cats/1.jpg dogs/1.jpg .old/Tom.jpg"
    for name in [*names.split(), "COCO_val2014_000000000042.jpg"]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    captions = load_captions(
        directory, "id,caption\n" + "".join(f"{name},a\n" for name in input_names)
    )
    assert captions["image_id"].tolist() == captions["file"].tolist() == expected
    assert (
        "cats/1.jpg and dogs/1.jpg" in write_and_load(directory, "id,caption\n1.jpg,a")[1]["1.jpg"]
    )


def test_directories_named_after_splits_define_splits(tmp_path):
    for name in ("train/a", "Validation/b", "test/c"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.jpg").touch()
        (tmp_path / f"{name}.txt").write_text("an image")
    captions, _ = load_custom_dataset(tmp_path, ColumnParams(), tmp_path, {})
    assert captions["split"].tolist() == ["val", "test", "train"]
    with pytest.raises(DualcapError, match=r"None of the 1 images.*'d.jpg'"):
        load_captions(tmp_path, "d.jpg#0\tan image")
