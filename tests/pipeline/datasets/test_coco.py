"""The `coco` source, against a loopback server."""

import io
import zipfile

import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.datasets.archives import CocoArchives
from pipeline.datasets.coco import list_required_files, load_coco_dataset
from pipeline.datasets.inventory import scan_images
from pipeline.datasets.params import CocoParams
from pipeline.images.readers import create_coco_reader
from tests.support.mini_coco import DEFAULT_ARCHIVES, serve_coco


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    directory = tmp_path / "user"
    directory.mkdir()
    monkeypatch.setenv("DUALCAP_COCO", str(directory))
    return directory


@pytest.fixture
def manifest(server, user_directory, tmp_path, monkeypatch):
    serve_coco(server, tmp_path / "archives.json")
    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "archives.json"


def build_inventory(manifest):
    captions = load_coco_dataset(CocoParams(), CocoArchives(manifest))
    inventory, errors = scan_images(create_coco_reader(), captions)
    assert not errors
    return inventory


def list_missing_archives(manifest):
    return CocoArchives(manifest).list_missing_archives(list_required_files(CocoParams()))


def test_user_zips_and_directories_match_downloaded_archives(
    server, manifest, user_directory, tmp_path, monkeypatch
):
    expected_bytes = sum(len(server.files[path]) for path in DEFAULT_ARCHIVES)
    assert sum(list_missing_archives(manifest).values()) == expected_bytes
    expected = build_inventory(manifest)
    assert len(expected) == 10
    assert server.requested_paths == DEFAULT_ARCHIVES

    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "empty"))
    (user_directory / "train2014.zip").write_bytes(server.files["zips/train2014.zip"])
    for path, subdirectory in {"zips/val2014.zip": "images", "caption_datasets.zip": ""}.items():
        zipfile.ZipFile(io.BytesIO(server.files[path])).extractall(user_directory / subdirectory)
    assert list_missing_archives(manifest) == {}
    pd.testing.assert_frame_equal(build_inventory(manifest), expected)
    assert server.requested_paths == DEFAULT_ARCHIVES

    next((user_directory / "images/val2014").iterdir()).unlink()  # an interrupted extraction
    pd.testing.assert_frame_equal(build_inventory(manifest), expected)
    assert server.requested_paths == [*DEFAULT_ARCHIVES, "zips/val2014.zip"]


def test_corrupt_user_archive_is_reported_and_not_deleted(manifest, user_directory):
    path = user_directory / "train2014.zip"
    path.write_bytes(b"PK half")
    with pytest.raises(DualcapError, match=r"train2014\.zip is not the published archive: .*\b7\b"):
        build_inventory(manifest)
    assert path.read_bytes() == b"PK half"


def test_mirrors_precede_published_urls(server, manifest, monkeypatch):
    server.files = {
        ("b/" if "caption" in path else "a/") + path: content
        for path, content in server.files.items()
    }
    monkeypatch.setenv("DUALCAP_COCO_MIRROR", f"{server.url}/a/ {server.url}/b")
    assert len(build_inventory(manifest)) == 10
    expected = ["a/caption_datasets.zip", "b/caption_datasets.zip", "a/zips/train2014.zip"]
    assert server.requested_paths[:3] == expected


def test_ambiguous_mirror_password_is_rejected_and_not_printed(server, manifest, monkeypatch):
    monkeypatch.setenv("DUALCAP_COCO_MIRROR", server.url.replace("//", "//me:12/secret@"))
    with pytest.raises(DualcapError, match=r"^(?!.*secret).*%2F"):
        CocoArchives(manifest)


def test_train_samples_are_seeded_and_nested_and_include_restval(manifest):
    def load_train_ids(**params):
        captions = load_coco_dataset(CocoParams(**params), CocoArchives(manifest))
        return set(captions.loc[captions["split"] == "train", "image_id"])

    assert load_train_ids(train_images=2) < load_train_ids(train_images=4) < load_train_ids()
    assert len(load_train_ids()) == 6
    assert load_train_ids(train_images=3, seed=1) != load_train_ids(train_images=3)


def test_sizes_come_from_annotations_without_image_files(server, manifest):
    captions = load_coco_dataset(CocoParams(photos=False), CocoArchives(manifest))
    expected_paths = ["caption_datasets.zip", "annotations/annotations_trainval2014.zip"]
    assert server.requested_paths == expected_paths
    actual = captions.groupby("image_id")[["width", "height"]].first()
    expected = build_inventory(manifest).set_index("image_id")[["width", "height"]]
    pd.testing.assert_frame_equal(actual, expected)
    assert (actual["width"] != actual["height"]).any()
