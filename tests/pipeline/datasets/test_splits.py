"""Splits in a user's files are used or rejected, and never replaced by hashed splits."""

import json

import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.datasets.captions.flickr import find_split_lists
from pipeline.datasets.captions.splits import assign_caption_files
from pipeline.datasets.custom import load_custom_dataset
from pipeline.datasets.params import ColumnParams, DownloadParams
from pipeline.evaluation.results import read_references
from stages.cli.workspace import build_download_params

SPLITS = ["train", "val", "test"]


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_splits(source, image_directory=None):
    table, _ = load_custom_dataset(
        source, ColumnParams(), image_directory, find_split_lists(source)
    )
    return table["split"].astype(object).fillna("none").tolist()


def read_directory_splits(directory, paths):
    rows = "".join(f"{path}/{index}.jpg,A dog\n" for index, path in enumerate(paths.split()))
    write_files(directory, {"captions.csv": "image,caption\n" + rows})
    return read_splits(directory / "captions.csv")


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("train val test .", "train val test none"),
        ("train val test unsorted", "train val test none"),
        ("train test .", "train test none"),
        ("images/train images/val images/test .", "train val test none"),
        ("train/images valid/images test/images", "train val test"),
        ("cats/train cats/val dogs/train", "train val train"),
        ("train2017 val2017", "train val"),
        ("seg_train Test_Images", "train test"),
        ("train_data/train train_data/dev", "train val"),
        ("train/train train/bus val/train val/bus", "train train val val"),
        ("train/train train/val bus/train bus/val", "train val train val"),
        ("train bus car tram", "none none none none"),
        ("land/train land/bus sea/boat air/kite", "none none none none"),
        ("train/valid train/invalid test/valid test/invalid", "train train test test"),
        ("train/blood_test train/xray val/blood_test val/xray", "train train val val"),
        ("train/train train/val test", "train val test"),
        ("dog_training eye_test web_dev cat dog fox", "none none none none none none"),
        ("eye_test cat dog fox", "none none none none"),
        ("seg_train seg_val seg_test a b c", "train val test none none none"),
        ("contest train_station", "none none"),
        ("val2017 val2017", "none none"),
    ],
)
def test_directories_define_splits(tmp_path, paths, expected):
    assert read_directory_splits(tmp_path, paths) == expected.split()


@pytest.mark.parametrize(
    "paths",
    [
        "test .",
        "train holdout",
        "train val eval",
        "val a b c",
        "train/cat eval/cat eval/dog eval/fox",
        "a/train a/eval b/eval c/eval",
        "seg_test seg_pred a b",
    ],
)
def test_incomplete_split_directories_are_rejected(tmp_path, paths):
    with pytest.raises(DualcapError, match="directories named after splits"):
        read_directory_splits(tmp_path, paths)


def test_split_directories_in_the_caption_file_apply_to_a_flat_image_directory(tmp_path):
    rows = "".join(f"{split}/{index}.jpg,A dog\n" for index, split in enumerate(SPLITS))
    write_files(tmp_path, {"a.csv": rows, "0.jpg": "", "1.jpg": "", "2.jpg": ""})
    assert read_splits(tmp_path / "a.csv", tmp_path) == SPLITS


@pytest.mark.parametrize("name", ["split_name", "Data Split", "phase", "group", "Teil"])
def test_split_column_is_found_by_its_name_or_its_values(tmp_path, name):
    rows = "".join(f"{index}.jpg,A dog,{split}\n" for index, split in enumerate(SPLITS))
    write_files(tmp_path, {"a.csv": f"image,caption,{name}\n{rows}"})
    assert read_splits(tmp_path / "a.csv") == SPLITS
    write_files(tmp_path, {"a.csv": f"image,caption,{name}\n{rows}9.jpg,A cat,holdout"})
    with pytest.raises(DualcapError, match="'holdout' is not train"):
        read_splits(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["train", "is_train", "is_valid", "Test", "in_val_set", "holdout"])
@pytest.mark.parametrize("values", [(True, False), (1, 0), (1.0, None), ("yes", "no")])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_boolean_split_column_is_rejected_for_training_only(tmp_path, name, values, suffix):
    table = pd.DataFrame({"image": ["1.jpg", "2.jpg"], "caption": "A dog", name: values})
    path = tmp_path / f"a.{suffix}"
    if suffix == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(path, index=False)
    with pytest.raises(DualcapError, match=f"boolean column '{name}'.*Add a `split` column"):
        read_splits(path)
    assert list(read_references(path)) == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize(
    ("header", "first_value", "second_value", "expected"),
    [
        ("train,split", "1,train", "0,test", ["train", "test"]),
        ("is_train,group", "1,train", "0,test", ["train", "test"]),
        ("valid", "true", "true", ["none", "none"]),
        ("train", "ICE 3", "TGV", ["none", "none"]),
        ("has_train", "1", "0", ["none", "none"]),
    ],
)
def test_other_columns_are_not_split_flags(tmp_path, header, first_value, second_value, expected):
    write_files(
        tmp_path,
        {"a.csv": f"image,caption,{header}\n1.jpg,A,{first_value}\n2.jpg,B,{second_value}"},
    )
    assert read_splits(tmp_path / "a.csv") == expected


@pytest.mark.parametrize("name", ["label", "folder", "asset_type"])
def test_class_named_train_is_not_a_split(tmp_path, name):
    write_files(tmp_path, {"a.csv": f"image,caption,{name}\n1.jpg,Test,train\n2.jpg,Train,bus"})
    assert read_splits(tmp_path / "a.csv") == ["none", "none"]


def test_column_of_many_keywords_is_not_a_split(tmp_path):
    keywords = ["train", "test", *"abcdefghijkl"]
    rows = "".join(f"{index}.jpg,A dog,{keyword}\n" for index, keyword in enumerate(keywords))
    write_files(tmp_path, {"a.csv": f"image,caption,keyword\n{rows}"})
    assert set(read_splits(tmp_path / "a.csv")) == {"none"}


@pytest.mark.parametrize(
    ("name", "first_value", "second_value"),
    [("mode", "train", "eval"), ("group", "trn", "tst"), ("train_test_split", "1", "0")],
)
def test_split_column_with_unsupported_values_is_rejected(
    tmp_path, name, first_value, second_value
):
    write_files(
        tmp_path, {"a.csv": f"image,caption,{name}\n1.jpg,A,{first_value}\n2.jpg,B,{second_value}"}
    )
    with pytest.raises(DualcapError, match="is not train, val or test"):
        read_splits(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train_001 VizWiz_val_002 COCO_test2014_000000000003", "train val test"),
        ("train_1 test_1 bus_1", "none none none"),
    ],
)
def test_file_names_define_splits_if_all_have_one(tmp_path, names, expected):
    write_files(tmp_path, {"a.csv": "".join(f"{name}.jpg,A dog\n" for name in names.split())})
    assert read_splits(tmp_path / "a.csv") == expected.split()


def test_listed_number_that_is_both_an_id_and_another_file_name_is_rejected(tmp_path):
    images = [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}]
    annotations = [{"image_id": image_id, "caption": "A dog"} for image_id in (1, 2)]
    document = json.dumps({"images": images, "annotations": annotations})
    write_files(tmp_path, {"a.json": document, "train.txt": "1", "val.txt": "2"})
    with pytest.raises(DualcapError, match=r"1 is the id of 2\.jpg and the name of 1\.jpg"):
        read_splits(tmp_path / "a.json")
    write_files(tmp_path, {"a.json": document.replace(".jpg", "a.jpg")})
    assert read_splits(tmp_path / "a.json") == ["train", "val"]


def test_json_keys_define_splits(tmp_path):
    document = {split: [{"image": f"{split}.jpg", "caption": "A dog"}] for split in SPLITS}
    write_files(tmp_path, {"a.json": json.dumps(document)})
    assert read_splits(tmp_path / "a.json") == SPLITS


@pytest.mark.parametrize(
    "pattern", ["{}.txt", "{}_list.txt", "birds_{}.lst", "{}_ids.csv", "splits/{}.txt"]
)
@pytest.mark.parametrize("source", ["captions.csv", "."])
def test_lists_define_splits(tmp_path, pattern, source):
    write_files(
        tmp_path, {pattern.format(split): f"{index}\n" for index, split in enumerate(SPLITS)}
    )
    write_files(tmp_path, {f"{index}.txt": "A dog" for index in range(3)})
    write_files(tmp_path, {"captions.csv": "0.jpg,A dog\n1.jpg,A dog\n2.jpg,A dog"})
    assert read_splits(tmp_path / source) == SPLITS


def test_train_list_needs_one_held_out_list(tmp_path):
    write_files(tmp_path, {"a.csv": "0.jpg,A dog\n1.jpg,A cat", "test.txt": "1.jpg"})
    with pytest.raises(DualcapError, match=r"(?s)one list for train.*test\.txt$"):
        read_splits(tmp_path / "a.csv")
    write_files(tmp_path, {"train.txt": "0.jpg"})
    assert read_splits(tmp_path / "a.csv") == ["train", "test"]
    values = {"source": "folder", "captions": "a.csv", "test_list": "test.txt"}
    assert len(DownloadParams(**values, train_list="train.txt").split_lists) == 2
    with pytest.raises(ValueError, match="set train_list"):
        DownloadParams(**values, val_list="val.txt")


def test_sidecars_of_images_named_like_splits_are_not_lists(tmp_path):
    write_files(tmp_path, {"train.txt": "A train in the snow", "test_1.txt": "Snow", "a.txt": "A"})
    assert read_splits(tmp_path) == ["none"] * 3


def test_caption_files_of_splits_may_repeat_ids(tmp_path):
    paths = [tmp_path / f"captions_{split}2017.json" for split in SPLITS[:2]]
    for index, path in enumerate(paths):
        images = [{"id": 1, "file_name": f"{index}.jpg"}]
        annotations = [{"image_id": 1, "caption": f"Dog {index}"}]
        path.write_text(json.dumps({"images": images, "annotations": annotations}))
    table, _ = load_custom_dataset(paths[0], ColumnParams(), None, assign_caption_files(paths))
    assert table[["image_id", "split", "caption"]].to_numpy().tolist() == [
        ["0.jpg", "train", "Dog 0"],
        ["1.jpg", "val", "Dog 1"],
    ]
    with pytest.raises(DualcapError, match=r"0\.jpg is also in"):
        load_custom_dataset(paths[0], ColumnParams(), None, {"train": paths[0], "val": paths[0]})


@pytest.mark.parametrize("names", ["a.csv b.csv", "train.csv train2.csv", "val.csv test.csv"])
def test_caption_files_that_are_not_one_for_each_split_are_rejected(tmp_path, names):
    with pytest.raises(DualcapError, match="one file for each split"):
        assign_caption_files([tmp_path / name for name in names.split()])


@pytest.mark.parametrize(
    ("suffix", "template"), [("csv", "image,label\n{},3"), ("txt", "{}\t3"), ("json", '["{}"]')]
)
def test_split_files_that_are_not_name_lists_are_rejected(tmp_path, suffix, template):
    files = {
        f"{split}.{suffix}": template.format(f"{index}.jpg") for index, split in enumerate(SPLITS)
    }
    write_files(tmp_path, files | {"a.csv": "0.jpg,A dog\n1.jpg,A cat\n2.jpg,A fox"})
    with pytest.raises(DualcapError, match=rf"(?s)defines no splits.*train\.{suffix}"):
        read_splits(tmp_path / "a.csv")
    write_files(tmp_path, {"a.csv": "image,caption,split\n0.jpg,A dog,train"})
    assert read_splits(tmp_path / "a.csv") == ["train"]


def test_requirements_file_is_not_a_split_list(tmp_path):
    write_files(tmp_path, {"a.csv": "0.jpg,A dog", "requirements-dev.txt": "pytest"})
    assert read_splits(tmp_path / "a.csv") == ["none"]


def test_short_sidecar_beside_its_image_is_not_a_split_list(tmp_path):
    write_files(tmp_path, {"steam_train.txt": "steam train", "steam_train.jpg": ""})
    assert read_splits(tmp_path, tmp_path) == ["none"]


def test_init_finds_split_lists_among_the_images(tmp_path):
    images = tmp_path / "images"
    images.mkdir()
    for split in ("train", "val", "test"):
        (images / f"{split}.txt").write_text(f"{split[1]}.jpg")
        (images / f"{split[1]}.jpg").touch()
    captions = tmp_path / "captions.csv"
    captions.write_text("image,caption\nr.jpg,a\na.jpg,b\ne.jpg,c")
    download, _ = build_download_params(images, [captions], ColumnParams())
    assert download["val_list"] == str(images / "val.txt")
