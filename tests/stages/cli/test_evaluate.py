"""`dualcap evaluate`."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pipeline.datasets.demo import generate_demo_dataset
from pipeline.datasets.overlap import find_training_images
from pipeline.datasets.params import DemoParams
from pipeline.datasets.training_images import read_training_hashes
from tests.support.captioning import MODEL
from tests.support.in_process import InProcessWorkspace
from tests.support.markup_dataset import create_markup_workspace

SCENES = "data/download/scenes"
CATALOG = "data/catalog/captions.parquet"
RESTORE_EXTRACTOR = "pipeline.extractors.common.cached_features.restore_extractor"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def outside(tmp_path, tiny_template):
    """A directory that is not a workspace, with a model and a second data set."""
    shutil.copytree(tiny_template.directory / MODEL, tmp_path / "model")
    params = DemoParams(seed=5, train_images=2, val_images=2, test_images=3)
    table = generate_demo_dataset(params, tmp_path / "images")
    table[["file", "split", "caption"]].to_csv(tmp_path / "captions.csv", index=False)
    return InProcessWorkspace(tmp_path)


def run_evaluate(workspace, *options, fails=False):
    """Return the JSON output, or with `fails` the text. `options` override the defaults."""
    defaults = ["--images", "images", "--captions", "captions.csv", "--model", "model", "--json"]
    result = workspace.run_dualcap("evaluate", *defaults, *options, fails=fails)
    return result.output if fails else json.loads(result.stdout)


def test_test_split_has_the_pipelines_scores_from_its_shards(
    tiny_workspace, cache_directory, monkeypatch
):
    monkeypatch.delattr(RESTORE_EXTRACTOR)
    result = run_evaluate(
        tiny_workspace, "--images", SCENES, "--captions", CATALOG, "--model", MODEL
    )
    expected = tiny_workspace.read_json("metrics/test.json")
    assert {key: round(result[key], 4) for key in expected["scst"]} == expected["scst"]
    assert result["intervals"]["CIDEr"] == pytest.approx(
        expected["intervals"]["scst"]["CIDEr"], abs=1e-4
    )
    assert result["signatures"] == expected["signatures"]
    assert result["results"] == "scst-seed-1-captions-test.json"
    predictions = tiny_workspace.read_json("data/predictions/scst-seed-1-test.json")
    assert tiny_workspace.read_json(result["results"]) == predictions
    assert not cache_directory.exists()


@pytest.mark.slow
def test_original_captions_give_the_pipelines_scores_with_sampling_and_unicode(tmp_path):
    workspace = create_markup_workspace(tmp_path)
    workspace.set_param("tokenizer", "unicode")
    workspace.run_stages(until="evaluate")
    options = ["--model", workspace.directory / MODEL]
    result = run_evaluate(InProcessWorkspace(tmp_path), *options)
    expected = workspace.read_json("metrics/test.json")
    assert {key: round(result[key], 4) for key in expected["scst"]} == expected["scst"]
    assert result["signatures"] == expected["signatures"]
    assert "tokenizer:unicode" in result["signatures"]["cider"]


@pytest.mark.slow
def test_imported_features_serve_only_the_workspaces_images(tiny_workspace, outside):
    rng = np.random.default_rng(0)
    with h5py.File(outside.directory / "grids.hdf5", "w") as file:
        for path in sorted((tiny_workspace.directory / SCENES).iterdir()):
            file[f"{path.name}_grids"] = rng.random((4, 8), "f4")
    tiny_workspace.set_param("grids.extractor", "import")
    tiny_workspace.set_param("grids.file", str(outside.directory / "grids.hdf5"))
    tiny_workspace.set_param("xe.max_epochs", 1)
    tiny_workspace.run_stages("grids", "train_xe", "train_scst", "predict")
    options = ["--captions", CATALOG, "--model", MODEL]
    result = run_evaluate(tiny_workspace, "--images", SCENES, *options)
    predictions = tiny_workspace.read_json("data/predictions/scst-seed-1-test.json")
    assert tiny_workspace.read_json(result["results"]) == predictions
    # These images have the same names as the workspace's.
    options = ["--images", "../images", "--captions", "../captions.csv", "--model", MODEL]
    assert "trained on imported grids" in run_evaluate(tiny_workspace, *options, fails=True)


@pytest.mark.slow
def test_results_match_caption_and_score(outside):
    result = run_evaluate(outside, "--beam-size", 2)
    assert (result["split"], result["images"]) == ("test", 3)
    rows = outside.read_json(result["results"])
    images = [f"images/{row['image_id']}" for row in rows]
    stdout = outside.run_dualcap("caption", *images, "--model", "model", "--beam-size", 2).stdout
    assert [line.split("\t")[1] for line in stdout.splitlines()] == [row["caption"] for row in rows]
    arguments = ["captions.csv", result["results"], "--metrics", "bleu,rouge,cider", "--json"]
    assert json.loads(outside.run_dualcap("score", *arguments).stdout).items() <= result.items()


def test_features_are_extracted_once_for_all_runs_and_models(outside, tiny_template, monkeypatch):
    options = ["--images", "images", "--captions", "captions.csv", "--model", "model"]
    assert "Extracting 3 of 3" in outside.run_dualcap("evaluate", *options).output
    assert "Extracting 4 of 7" in outside.run_dualcap("evaluate", *options, "--split", "all").output
    monkeypatch.delattr(RESTORE_EXTRACTOR)
    other_model = tiny_template.directory / "data/models/seed-1/xe"
    assert run_evaluate(outside, "--model", other_model, "--split", "dev")["images"] == 2


@pytest.mark.slow
def test_features_of_another_config_are_not_reused(tiny_workspace):
    manifest_path = tiny_workspace.directory / MODEL / "seed-1/model.json"
    manifest = json.loads(manifest_path.read_text())
    options = ["--images", SCENES, "--captions", CATALOG, "--model", MODEL]
    for max_regions in (1, 2):
        manifest["features"]["regions"]["max_regions"] = max_regions
        manifest_path.unlink()  # it is a hard link
        manifest_path.write_text(json.dumps(manifest))
        output = tiny_workspace.run_dualcap("evaluate", *options).output
        assert "Reusing the grids of 6 images" in output
        assert "Reusing the regions" not in output
        assert "Extracting 6 of 6" in output


@pytest.mark.slow
def test_splits_come_from_lists_and_default_to_all_images(outside):
    table = pd.read_csv(outside.directory / "captions.csv")
    for name in table["file"].unique():  # names such as test-0000.png would define splits
        (outside.directory / "images" / name).rename(outside.directory / "images" / f"x{name}")
    table["file"] = "x" + table["file"]
    table.drop(columns="split").to_csv(outside.directory / "captions.csv", index=False)
    result = run_evaluate(outside)
    assert (result["split"], result["images"]) == ("all", 7)
    assert "has no test split" in run_evaluate(outside, "--split", "test", fails=True)
    for split in ("train", "val"):
        names = table.loc[table["split"] == split, "file"].unique()
        (outside.directory / f"{split}.txt").write_text("\n".join(names))
    result = run_evaluate(outside)
    assert (result["split"], result["images"]) == ("val", 2)


@pytest.mark.slow
def test_coco_ids_are_integers_and_linked_directories_are_read(outside):
    (outside.directory / "root").mkdir()
    (outside.directory / "root/linked").symlink_to(outside.directory / "images")
    annotations = {
        "images": [{"id": 10 - n, "file_name": f"linked/test-000{n}.png"} for n in range(3)],
        "annotations": [{"image_id": 10 - n, "caption": f"shape {n}"} for n in range(3)],
    }
    (outside.directory / "captions_val2017.json").write_text(json.dumps(annotations))
    result = run_evaluate(outside, "--images", "root", "--captions", "captions_val2017.json")
    assert result["split"] == "val"
    assert {row["image_id"] for row in outside.read_json(result["results"])} == {8, 9, 10}


def test_training_images_are_never_scored_silently(outside, tiny_template):
    training_image = Image.open(tiny_template.directory / SCENES / "train-0000.png")
    training_image.save(outside.directory / "images/test-0001.png", "JPEG", quality=95)
    assert "trained on 1 of the 3 images" in run_evaluate(outside, fails=True)
    for policy, image_count in [("exclude", 2), ("include", 3)]:
        result = run_evaluate(outside, "--overlap", policy)
        assert (result["images"], result["overlap"][f"{policy}d"]) == (image_count, 1)
    (outside.directory / "model/seed-1/training_images.npy").unlink()
    options = ["--images", "images", "--captions", "captions.csv", "--model", "model"]
    assert "may be inflated" in outside.run_dualcap("evaluate", *options).stdout


def test_catalog_clears_a_held_out_image_with_the_hash_of_a_training_image(tiny_template, tmp_path):
    catalog = tiny_template.directory / "data/catalog"
    models = [tiny_template.directory / MODEL / "seed-1"]
    images = pd.read_parquet(tiny_template.directory / "data/download/inventory.parquet")
    images = images[images["image_id"].isin(["test-0000.png", "train-0000.png"])]
    images = images.assign(content_hash=[bytes(read_training_hashes(catalog)[0])] * 2)
    assert find_training_images(images, models, catalog) == ["train-0000.png"]
    assert find_training_images(images, models, tmp_path) == ["test-0000.png", "train-0000.png"]


def test_results_file_replaces_no_other_content(outside):
    path = outside.directory / "model-captions-test.json"
    path.write_text("[]")
    assert run_evaluate(outside)["results"] == "model-captions-test-2.json"
    assert run_evaluate(outside)["results"] == "model-captions-test-2.json"
    assert "--overwrite" in run_evaluate(outside, "--out", path, fails=True)
    assert path.read_text() == "[]"
    run_evaluate(outside, "--out", path, "--overwrite")
    assert len(json.loads(path.read_text())) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "model/captioner.json", "--overwrite"], "which is an input"),
        (["--out", "captions.csv"], "must name a .json file"),
        (["--split", "tset"], "--split takes train, val, test or all"),
        (["--metrics", "blue"], "--metrics takes"),
        (["--device", "tpu"], "device is 'tpu'"),
        ([], "1 of 3 images cannot be read"),
    ],
)
def test_invalid_input_fails_before_extraction(outside, cache_directory, options, message):
    (outside.directory / "images/test-0000.png").unlink()
    assert message in run_evaluate(outside, *options, fails=True)
    assert not cache_directory.exists()
