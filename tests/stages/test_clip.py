"""The metric clipscore and the reward clip in a workspace."""

import json
import shutil

import pytest

from pipeline.config import ParamsError, parse_params
from stages.cli.presets import read_preset, resolve_params

CLIP_PARAMS = {"evaluate.metrics": ["cider", "clipscore"], "scst.reward": {"cider": 1, "clip": 2}}
PREDICTIONS_PATH = "data/predictions/scst-seed-1-val.json"


def enable_clip(workspace):
    for name, value in CLIP_PARAMS.items():
        workspace.set_param(name, value)


@pytest.mark.slow
def test_stages_and_score_embed_each_image_once(tiny_clip, tiny_workspace):
    enable_clip(tiny_workspace)
    assert "Embedding 24 of 24" in tiny_workspace.run_stages("train_scst")
    output = tiny_workspace.run_stages("train_scst", "evaluate")
    assert "Embedding 0 of 24" in output
    assert output.count("Embedding 6 of 6") == 2  # once per split, for both phases

    paths = [
        tiny_workspace.directory / path
        for path in ("data/catalog/captions.parquet", PREDICTIONS_PATH)
    ]
    options = ["--metrics", "clipscore", "--json"]
    result = tiny_workspace.run_dualcap("score", *paths, *options, cwd=paths[0].parent)
    assert "Embedding 0 of 6" in result.output
    actual = json.loads(result.stdout)
    expected = tiny_workspace.read_json("metrics/val.json")
    assert actual["signatures"]["clipscore"] == expected["signatures"]["clipscore"]
    for key in ("CLIPScore", "RefCLIPScore"):
        assert actual[key] == pytest.approx(expected["scst"][key], abs=1e-3)


def test_catalog_images_are_not_used_for_other_references_with_equal_ids(tiny_workspace):
    rows = [row | {"caption": "a cat"} for row in tiny_workspace.read_json(PREDICTIONS_PATH)]
    (tiny_workspace.directory / "other.json").write_text(json.dumps(rows))
    arguments = ["score", "other.json", PREDICTIONS_PATH, "--metrics", "clipscore"]
    assert "clipscore needs the images" in tiny_workspace.run_dualcap(*arguments, fails=True).output


def test_dataset_without_images_is_refused():
    sections = {
        "download": {"source": "coco", "coco": {"photos": False}},
        "evaluate": {"metrics": CLIP_PARAMS["evaluate.metrics"]},
        "scst": {"reward": CLIP_PARAMS["scst.reward"]},
    }
    with pytest.raises(ParamsError) as error:
        parse_params(resolve_params(read_preset("tiny"), sections))
    for name in ("evaluate.metrics: clipscore", "scst.reward: clip"):
        assert f"{name} needs images. Remove it, or set download.coco.photos" in str(error.value)


def test_missing_image_files_are_refused_before_training(tiny_workspace):
    shutil.rmtree(tiny_workspace.directory / "data/download/scenes")
    tiny_workspace.run_stages("evaluate")
    enable_clip(tiny_workspace)
    output = tiny_workspace.run_stages("train_xe", fails=True)
    assert "evaluate.metrics: clipscore needs images" in output
    assert "scst.reward: clip needs images" in output
    assert "epoch" not in output


@pytest.mark.slow
def test_evaluate_without_clipscore_imports_no_torch(tiny_workspace):
    tiny_workspace.set_param("scst.reward", CLIP_PARAMS["scst.reward"])
    code = "import sys; from stages.evaluate import main; main(); sys.exit('torch' in sys.modules)"
    assert "All scores" in tiny_workspace.run("python", "-c", code)


@pytest.mark.weights
def test_two_processes_share_the_embedding_and_the_deps_cover_the_code(tiny_workspace, tmp_path):
    enable_clip(tiny_workspace)
    tiny_workspace.set_param("scst.max_words", 4)
    tiny_workspace.env |= {"DUALCAP_CACHE": str(tmp_path / "cache"), "DUALCAP_PROCESSES": "2"}
    assert "Embedding 24 of 24" in tiny_workspace.run("python", "-m", "stages.train_scst")
    tiny_workspace.run("python", "-m", "stages.evaluate")
    assert 25 < tiny_workspace.read_json("metrics/val.json")["scst"]["CLIPScore"] < 125
