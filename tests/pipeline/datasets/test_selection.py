"""The images that `dualcap evaluate` selects."""

import random

import pytest

from pipeline.datasets.demo import draw_scene
from pipeline.datasets.params import ColumnParams
from pipeline.datasets.selection import select_split

FILES = ["train2014/a.png", "train2014/b.png", "val2014/c.png"]


def select_files(directory, filename, split=None):
    for seed, file in enumerate(FILES):
        path = directory / "images" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_scene(random.Random(seed)).image.save(path)
    source = directory / filename
    source.write_text("image,caption\n" + "".join(f"{file},two shapes\n" for file in FILES))
    selection = select_split(source, ColumnParams(), directory / "images", split, {})
    return selection.split, list(selection.references)


@pytest.mark.parametrize("split", [None, "test"])
def test_file_named_after_a_split_overrides_the_image_directories(tmp_path, split):
    assert select_files(tmp_path, "test.csv", split) == ("test", FILES)


def test_image_directories_give_the_splits_of_other_files(tmp_path):
    assert select_files(tmp_path, "captions.csv") == ("val", FILES[2:])


def test_split_lists_need_no_training_list(tmp_path):
    (tmp_path / "test.txt").write_text("\n".join(FILES[:2]))
    assert select_files(tmp_path, "captions.csv") == ("test", FILES[:2])
