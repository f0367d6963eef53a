import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image

from pipeline.common.errors import DualcapError
from pipeline.datasets.demo import generate_demo_dataset
from pipeline.datasets.inventory import scan_images
from pipeline.datasets.params import DemoParams
from pipeline.extractors.common.factory import create_extractor
from pipeline.extractors.common.params import RegionParams
from pipeline.extractors.common.sources import create_extractor_source
from pipeline.features.manifest import write_manifest
from pipeline.features.reader import FeatureSet
from pipeline.features.shards import view_arrays, write_shard
from pipeline.features.store import build_shards, parse_shard_sha256
from pipeline.images.readers import create_directory_reader, load_image


@pytest.fixture
def image_directory(tmp_path):
    generate_demo_dataset(
        DemoParams(train_images=40, val_images=2, test_images=2), tmp_path / "images"
    )
    Image.new("RGB", (50, 30)).save(tmp_path / "images/blank.png")
    Image.new("RGB", (50, 30)).save(tmp_path / "images/copy.png")
    return tmp_path / "images"


def create_seeded_extractor(max_regions):
    return create_extractor(RegionParams(extractor="seeded", max_regions=max_regions))


def build_image_table(image_directory):
    names = [path.name for path in image_directory.iterdir()]
    return scan_images(
        create_directory_reader(image_directory), pd.DataFrame({"image_id": names, "file": names})
    )[0]


def write_feature_set(image_directory, name="regions", max_regions=5):
    source = create_extractor_source(
        create_seeded_extractor(max_regions),
        build_image_table(image_directory),
        create_directory_reader(image_directory),
    )
    output_directory = image_directory.with_name(name)
    cache_directory = image_directory.with_name(source.key)
    output_directory.mkdir()
    cache_directory.mkdir(exist_ok=True)
    shards = build_shards(source, cache_directory)
    for shard, path in shards.items():
        (output_directory / shard).hardlink_to(path)
    write_manifest(
        output_directory,
        source,
        {shard: parse_shard_sha256(path) for shard, path in shards.items()},
    )
    return output_directory


def test_shard_is_a_standard_npz_with_aligned_arrays(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "shard.npz"
    images = {
        digit * 64: {"features": rng.normal(size=(7, rows)).T, "boxes": rng.random((rows, 4))}
        for digit, rows in [("a", 3), ("b", 0), ("0", 2)]
    }
    write_shard(path, images)
    mapped = view_arrays(path, np.memmap(path, mode="r"))
    loaded = np.load(path)
    features = np.concatenate([image["features"] for image in images.values()])
    assert np.array_equal(mapped["features"], features.astype(np.float16))
    assert mapped["counts"].tolist() == [3, 0, 2]
    assert mapped["sha256"].astype(str).tolist() == list(images)
    for name in loaded:
        assert np.array_equal(mapped[name], loaded[name])
        assert mapped[name].ctypes.data % 64 == 0
    assert {member.date_time[0] for member in zipfile.ZipFile(path).infolist()} == {1980}


@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_write_shard_rejects_values_outside_fp16(tmp_path, value):
    with pytest.raises(DualcapError, match="fp16"):
        write_shard(tmp_path / "shard.npz", {"a" * 64: {"features": np.array([[value]])}})
    assert not list(tmp_path.iterdir())


def test_batch_returns_the_features_of_each_image(image_directory):
    extractor = create_seeded_extractor(5)
    images = build_image_table(image_directory)
    features, valid_mask, boxes = FeatureSet(write_feature_set(image_directory)).load_batch(
        images["image_id"]
    )
    assert {0, 5} <= set(valid_mask.sum(1).tolist())
    for row, image in enumerate(images.itertuples()):
        decoded_image = load_image(
            create_directory_reader(image_directory), image.file, image.sha256
        )
        [expected] = extractor.extract([extractor.preprocess(decoded_image)])
        assert np.array_equal(
            features[row, valid_mask[row]], expected["features"].astype(np.float16)
        )
        assert np.array_equal(boxes[row, valid_mask[row]], expected["boxes"].astype(np.float32))


def test_batch_without_regions_has_one_padding_row(image_directory):
    assert FeatureSet(write_feature_set(image_directory)).load_batch(["blank.png"])[1].tolist() == [
        [False]
    ]


def build_shard_contents(image_directory, name):
    return {
        (path.name, path.read_bytes())
        for path in write_feature_set(image_directory, name).glob("*.npz")
    }


def test_rerun_extracts_only_new_images_and_equals_a_clean_run(image_directory, capsys, tmp_path):
    before = build_shard_contents(image_directory, "before")
    for shade in range(20):
        Image.new("RGB", (9, 9), (shade, 0, 9)).save(image_directory / f"new-{shade}.png")
    (image_directory / "train-0000.png").unlink()
    after = build_shard_contents(image_directory, "after")
    assert "Extracting 20 of 64 distinct images" in capsys.readouterr().err
    assert (
        dict(before).keys() & dict(after - before).keys()
    )  # some new images share a shard with old ones
    assert len(after - before) <= 21
    assert after == build_shard_contents(
        shutil.copytree(image_directory, tmp_path / "clean/images"), "clean"
    )


def test_growth_beyond_256_shards_extracts_nothing(image_directory, capsys, monkeypatch):
    image_ids = build_image_table(image_directory)["image_id"]
    before = FeatureSet(write_feature_set(image_directory, "before"))
    monkeypatch.setattr("pipeline.features.store.MAX_IMAGES_FOR_256_SHARDS", 10)
    after = FeatureSet(write_feature_set(image_directory, "after"))
    assert "Extracting 0 of" in capsys.readouterr().err
    assert {len(path.stem) for path in after.directory.glob("*.npz")} == {3}
    torch.testing.assert_close(after.load_batch(image_ids), before.load_batch(image_ids))


def test_corrupted_shard_is_reported_and_not_reused(image_directory):
    before = build_shard_contents(image_directory, "before")
    shard = max(
        image_directory.with_name("before").glob("*.npz"), key=lambda path: path.stat().st_size
    )
    with shard.open("r+b") as file:
        file.seek(300)
        file.write(b"bad")
    with pytest.raises(DualcapError, match=f"{shard.name} is damaged: expected SHA-256"):
        FeatureSet(shard.parent).verify_images(build_image_table(image_directory)["image_id"])
    assert build_shard_contents(image_directory, "after") == before


def test_corrupted_index_is_reported(image_directory):
    index = write_feature_set(image_directory) / "index.parquet"
    pd.read_parquet(index).assign(start=0).to_parquet(index)
    with pytest.raises(DualcapError, match=r"index\.parquet is damaged: expected SHA-256"):
        FeatureSet(index.parent)


def test_mapped_shards_keep_no_files_open(image_directory):
    def list_open_shards():
        paths = (Path(file.path) for file in psutil.Process().open_files())
        return [path for path in paths if path.suffix == ".npz" and path.parent == directory]

    directory = write_feature_set(image_directory)
    features = FeatureSet(directory)
    assert features.feature_config.width == 32
    assert not list_open_shards()
    mapped = np.memmap(next(directory.glob("*.npz")), mode="r")
    assert list_open_shards() == [mapped.filename]


def test_missing_image_is_reported(image_directory):
    with pytest.raises(DualcapError, match=r"missing\.png"):
        FeatureSet(write_feature_set(image_directory)).verify_images(["blank.png", "missing.png"])


def test_truncated_shard_is_reported(image_directory):
    shard = next(write_feature_set(image_directory).glob("*.npz"))
    os.truncate(shard, 100)
    with pytest.raises(DualcapError, match=shard.name):
        FeatureSet(shard.parent)


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(DualcapError, match="format 2"):
        FeatureSet(tmp_path)
