"""Importing third-party feature files."""

import h5py
import numpy as np
import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.extractors.importers.importer import create_import_source
from pipeline.features.manifest import write_manifest
from pipeline.features.reader import FeatureSet
from pipeline.features.store import build_shards, parse_shard_sha256
from tests.support.feature_files import (
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    encode_array,
    format_tsv_line,
    generate_arrays,
    write_feature_file,
)
from tests.support.workspaces import STAGES, Workspace

LAYOUTS = ["vinvl", "oscar", "bottom-up", "vinvl-predictions", "m2", "dlct"]


def import_features(
    path,
    stream="regions",
    max_regions=50,
    image_ids=range(1, 11),
    name="{}",
    size=(IMAGE_WIDTH, IMAGE_HEIGHT),
):
    names = [name.format(image_id) for image_id in image_ids]
    images = pd.DataFrame({"image_id": names, "file": names, "width": size[0], "height": size[1]})
    source = create_import_source(
        path, stream, images, max_regions if stream == "regions" else None
    )
    output_directory = path.with_name(source.key)
    (output_directory / "cache").mkdir(parents=True)
    shards = build_shards(source, output_directory / "cache")
    for shard, file in shards.items():
        file.rename(output_directory / shard)
    write_manifest(
        output_directory,
        source,
        {shard: parse_shard_sha256(file) for shard, file in shards.items()},
    )
    return FeatureSet(output_directory).load_batch(names), source.feature_config.to_dict()


def assert_equal_to_input(batch, max_regions=50):
    for image_id, (features, valid_mask, boxes) in enumerate(zip(*batch, strict=True), 1):
        expected = generate_arrays(image_id)
        assert np.array_equal(features[valid_mask], expected[0][:max_regions].astype(np.float16))
        np.testing.assert_allclose(boxes[valid_mask], expected[1][:max_regions], atol=1e-6)


@pytest.mark.parametrize("max_regions", [50, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shards_equal_the_imported_arrays(tmp_path, layout, max_regions):
    batch, feature_config = import_features(
        write_feature_file(tmp_path / "features", layout), max_regions=max_regions
    )
    assert feature_config["layout"] == layout
    assert_equal_to_input(batch, max_regions)


def test_entry_hashes_change_when_images_swap_files(tmp_path):
    def get_entry_hashes():
        images = pd.DataFrame({"image_id": ["1", "2"], "file": "", "width": 9, "height": 9})
        return set(create_import_source(tmp_path, "regions", images, 50).images["sha256"])

    fields = (
        write_feature_file(tmp_path / "a.tsv", "bottom-up")
        .read_text()
        .splitlines()[0]
        .partition("\t")[2]
    )
    hash_sets = []
    for first, second in ("12", "21"):
        (tmp_path / "a.tsv").write_text(f"{first}\t{fields}")
        (tmp_path / "b.tsv").write_text(f"{second}\t{fields}")
        hash_sets.append(get_entry_hashes())
    assert not hash_sets[0] & hash_sets[1]


def test_dlct_grids_are_imported_without_boxes(tmp_path):
    (grids, _, boxes), feature_config = import_features(
        write_feature_file(tmp_path / "features", "dlct"), "grids"
    )
    assert np.array_equal(grids[2], generate_arrays(3)[2].astype(np.float16))
    assert (boxes, feature_config["grid"]) == (None, [7, 7])
    with pytest.raises(DualcapError, match="no array named ID_grids"):
        import_features(write_feature_file(tmp_path / "m2", "m2"), "grids")


def test_m2_regions_are_sorted_and_need_image_sizes_for_boxes(tmp_path):
    path = write_feature_file(tmp_path / "features", "m2")
    with h5py.File(path, "a") as file:
        for name in ("5_features", "5_boxes", "5_cls_prob"):
            file[name][:] = file[name][:][::-1]
    assert_equal_to_input(import_features(path)[0])
    assert import_features(path, size=(None, None))[0][2] is None
    with pytest.raises(DualcapError, match="boxes exceed the image size of 224x224"):
        import_features(path, size=(224, 224))


@pytest.mark.parametrize("name", ["{}.jpg", "val2014/COCO_val2014_{:012}.jpg"])
def test_entry_keys_match_image_file_names(tmp_path, name):
    assert_equal_to_input(
        import_features(write_feature_file(tmp_path / "features", "vinvl"), name=name)[0]
    )


def test_tsv_may_have_a_bom_header_crlf_and_bytes_reprs(tmp_path):
    rows = [format_tsv_line("bottom-up", image_id).split() for image_id in range(1, 11)]
    text = "\r\n\r\n".join(
        "\t".join([*row[:4], *(f"b'{field}'" for field in row[4:])]) for row in rows
    )
    (tmp_path / "a.tsv").write_text("\ufeffimage_id\timage_w\r\n" + text)
    assert_equal_to_input(import_features(tmp_path / "a.tsv")[0])


def test_directory_import_skips_other_files_and_rejects_duplicates(tmp_path):
    directory = tmp_path / "oscar"
    directory.mkdir()
    write_feature_file(directory / "train.feature.tsv", "oscar", range(1, 8))
    write_feature_file(directory / "val.feature.tsv", "oscar", range(8, 11))
    (directory / "train.label.tsv").write_text('1\t[{"class": "dog"}]\n')
    write_feature_file(directory / "predictions.tsv", "vinvl-predictions")
    assert_equal_to_input(import_features(directory)[0])
    write_feature_file(directory / "test.feature.tsv", "oscar", [9])
    with pytest.raises(DualcapError, match=r"twice.*\n  9"):
        import_features(directory)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_missing_ids_are_listed(tmp_path, layout):
    with pytest.raises(DualcapError, match=r"lacks 2 of the 3 images.*\n  13\n  400$"):
        import_features(write_feature_file(tmp_path / "features", layout), image_ids=[1, 13, 400])


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        (format_tsv_line("vinvl", 10)[:-99], "image 10 cannot be read"),
        ("10\t2\n", "it has 2 columns"),
        (f"10\t1\t{encode_array(np.full(2048, 0.7))}", "do not end in a box"),
        (f"10\t1\t{encode_array(np.zeros(1030))}", "other images'"),
        (f"10\t1\t{encode_array(np.r_[np.nan, np.zeros(2053)])}", "NaN"),
    ],
    ids=range(5),
)
def test_damaged_line_is_rejected_with_its_cause(tmp_path, last_line, message):
    (tmp_path / "a.tsv").write_text(
        "".join(format_tsv_line("vinvl", image_id) for image_id in range(1, 10)) + last_line
    )
    with pytest.raises(DualcapError, match=message):
        import_features(tmp_path / "a.tsv")


def test_vinvl_rows_may_end_in_height_and_width(tmp_path):
    with (tmp_path / "a.tsv").open("w") as file:
        for image_id in range(1, 11):
            features, boxes, _ = generate_arrays(image_id)
            rows = np.hstack([features, boxes, (boxes[:, 2:] - boxes[:, :2])[:, ::-1]])
            file.write(f"{image_id}\t{len(rows)}\t{encode_array(rows)}\n")
    assert_equal_to_input(import_features(tmp_path / "a.tsv")[0])


def test_vinvl_predictions_need_features_and_need_image_sizes_for_boxes(tmp_path):
    path = write_feature_file(tmp_path / "predictions.tsv", "vinvl-predictions")
    (_, _, boxes), feature_config = import_features(path, size=(None, None))
    assert (boxes, feature_config["boxes"]) == (None, False)
    with pytest.raises(DualcapError, match="boxes exceed the image size of 224x224"):
        import_features(path, size=(224, 224))
    path.write_text(path.read_text().replace('"feature"', '"class"'))
    with pytest.raises(DualcapError, match="OUTPUT_FEATURE"):
        import_features(path)


@pytest.mark.parametrize("row_index", [0, 5, 10])
@pytest.mark.parametrize("length", [8, 100, -99, -129])
def test_intact_row_replaces_its_damaged_duplicate(tmp_path, row_index, length):
    """Removing 128 base64 characters leaves 3 regions of 2040 values, which parses."""
    rows = [format_tsv_line("bottom-up", image_id) for image_id in range(1, 11)]
    rows.insert(row_index, format_tsv_line("bottom-up", 2)[:length] + "\n")
    (tmp_path / "test2014.tsv.1").write_text("".join(rows))
    assert_equal_to_input(import_features(tmp_path / "test2014.tsv.1")[0])


def test_id_with_only_damaged_rows_is_rejected(tmp_path):
    (tmp_path / "a.tsv").write_text(
        format_tsv_line("bottom-up", 1) + 2 * (format_tsv_line("bottom-up", 2)[:-99] + "\n")
    )
    with pytest.raises(DualcapError, match="image 2 cannot be read"):
        import_features(tmp_path / "a.tsv", image_ids=[1, 2])


@pytest.mark.slow
def test_pipeline_runs_on_imported_features_without_images(tmp_path):
    write_feature_file(tmp_path / "all.hdf5", "dlct", range(40))
    rows = "".join(f"{image_id}.jpg,an image of {image_id % 3} things\n" for image_id in range(40))
    (tmp_path / "captions.csv").write_text("image,caption\n" + rows)
    workspace = Workspace(tmp_path / "new")
    files = "--regions", "all.hdf5", "--grids", "all.hdf5"
    workspace.init("--preset", "tiny", "--captions", "captions.csv", *files)
    workspace.set_param("model.encoder", "dlct")
    assert workspace.run_repro() == STAGES
    assert workspace.read_json("metrics/val.json")["xe"]["BLEU-1"] > 50
    assert "Still using" in workspace.run("dualcap", "preset", "dlct")
    workspace.shorten_training()  # which drops the metrics that need Java
    assert "has dlct's layout" in workspace.run("dualcap", "doctor")
    workspace.set_param("grids.extractor", "clip")
    workspace.set_param("grids.file", "presets/unused")
    assert "clip needs images" in workspace.run("dvc", "repro", fails=True)


@pytest.mark.parametrize("layout", LAYOUTS[:4])
def test_image_without_boxes_has_no_regions(tmp_path, layout):
    fields_by_layout = {
        "vinvl": "0\t",
        "oscar": '{"num_boxes": 0, "features": ""}',
        "vinvl-predictions": '{"objects": [], "relations": null}',
        "bottom-up": "6\t4\t0\t\t",
    }
    (tmp_path / "a.tsv").write_text(
        f"1\t{fields_by_layout[layout]}\r\n{format_tsv_line(layout, 2)}"
    )
    (features, valid_mask, _), _ = import_features(tmp_path / "a.tsv", image_ids=[1, 2])
    assert (valid_mask.sum(dim=1).tolist(), features.shape[2]) == ([0, 3], 2048)
