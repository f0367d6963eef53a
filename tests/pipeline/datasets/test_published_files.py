"""Files with the structure of published datasets.

Each directory of tests/cases contains input files, case.json (what to run) and expected.json.
"""

import pytest
from dvc.dependency import loads_from
from dvc.repo import Repo
from dvc.stage import Stage

from pipeline.common.errors import DualcapError
from pipeline.datasets.captions.flickr import find_split_lists
from pipeline.datasets.captions.splits import assign_caption_files
from pipeline.datasets.custom import load_custom_dataset, load_from_params
from pipeline.datasets.params import ColumnParams, DownloadParams
from stages.cli.broken_links import exclude_broken_links
from tests.support.cases import CASE_DIRECTORY, CASES, load_expected


def assert_expected_rows(name, directory, source, split_lists, columns):
    expected = load_expected(name)
    for file, _, _ in expected:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).touch()
    table, errors = load_custom_dataset(source, columns, directory, split_lists)
    assert table[["file", "split", "caption"]].to_numpy(object, na_value=None).tolist() == expected
    assert errors == {}


@pytest.mark.parametrize("name", [name for name in CASES if "captions" in CASES[name]])
def test_caption_case_yields_expected_rows(tmp_path, name):
    source = CASE_DIRECTORY / name / CASES[name]["captions"]
    options = iter(CASES[name]["options"])
    columns = ColumnParams(**{option.split("-")[2]: next(options) for option in options})
    assert_expected_rows(name, tmp_path, source, find_split_lists(source), columns)


def test_caption_files_of_each_split_are_merged(tmp_path):
    name = "repeated-captions-option"
    paths = [CASE_DIRECTORY / name / f"{split}.json" for split in ("train", "val", "test")]
    assert_expected_rows(name, tmp_path, paths[0], assign_caption_files(paths), ColumnParams())


def test_dvc_hashes_an_image_directory_with_a_broken_link(tmp_path, monkeypatch):
    images = tmp_path / "images"
    workspace = tmp_path / "workspace"
    source = CASE_DIRECTORY / "broken-symlink/captions.csv"
    images.mkdir()
    (images / "old [1].jpg").symlink_to("absent.jpg")
    assert_expected_rows("broken-symlink", images, source, {}, ColumnParams())
    (workspace / ".dvc").mkdir(parents=True)
    monkeypatch.chdir(workspace)
    download = {"source": "folder", "images": str(images), "captions": str(source)}
    with pytest.raises(DualcapError, match=r"links are broken.*\n  old \[1\]\.jpg$"):
        load_from_params(DownloadParams(**download))
    exclude_broken_links(workspace, download)
    assert len(load_from_params(DownloadParams(**download))[0]) == 8
    with Repo(str(workspace), config={"core": {"no_scm": True}}) as repo:
        [dependency] = loads_from(Stage(repo), [download["images"]])
        assert dependency.get_meta().nfiles == 8
