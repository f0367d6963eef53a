"""`dualcap caption` and `dualcap.Captioner` with models that a workspace trained."""

import json
import re
import shutil

import pytest
from PIL import Image

import dualcap
from tests.support.markup_dataset import create_markup_workspace

pytestmark = pytest.mark.slow

MODEL_DIRECTORY = "data/models/seed-1/xe"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = create_markup_workspace(tmp_path_factory.mktemp("captioning"))
    workspace.run_stages(until="train_xe")
    return workspace


def test_caption_expands_directories_and_uses_the_best_validation_model(tmp_path):
    workspace = create_markup_workspace(tmp_path)
    workspace.run_repro("evaluate")
    image_directory = tmp_path / "images"
    command = ["dualcap", "caption", image_directory]
    actual = json.loads(workspace.read_stdout(*command, "--json", cwd=workspace.directory / "data"))
    scores = workspace.read_json("metrics/val.json")
    best_phase = max(["xe", "scst"], key=lambda phase: scores[phase]["CIDEr"])
    predictions = workspace.read_json(f"data/predictions/{best_phase}-seed-1-test.json")
    assert len(actual) == 37
    assert actual[:6] == [
        {"image": str(image_directory / row["image_id"]), "caption": row["caption"]}
        for row in predictions
    ]
    output = workspace.run(*command, "params.yaml", "dvc.yaml", fails=True)
    assert re.search(r"2 of 39 images cannot be read:\n  params\.yaml: not an image", output)


def test_captioner_accepts_paths_and_pillow_images(workspace, tmp_path):
    captioner = dualcap.Captioner(workspace.directory / MODEL_DIRECTORY)
    paths = sorted(workspace.directory.with_name("images").iterdir())[:8]
    captions = captioner(paths)
    assert len(set(captions)) > 1
    assert captioner(Image.open(path).convert("RGBA") for path in paths) == captions
    assert captioner(str(paths[3])) == captions[3]
    assert captioner([]) == []
    with pytest.raises(dualcap.DualcapError, match=r"missing\.jpg: No such file"):
        captioner("missing.jpg")
    with pytest.raises(dualcap.DualcapError, match="is not a model directory"):
        dualcap.Captioner(tmp_path)
    truncated_path = tmp_path / "truncated.png"
    truncated_path.write_bytes(paths[0].read_bytes()[:200])
    with pytest.raises(dualcap.DualcapError, match="cannot be read"):
        captioner(Image.open(truncated_path))


@pytest.mark.parametrize("filename", ["model.json", "model.safetensors", "vocabulary.json"])
def test_corrupt_model_file_is_named_in_the_error(workspace, tmp_path, filename):
    copy = shutil.copytree(workspace.directory / MODEL_DIRECTORY, tmp_path / "model")
    (copy / filename).write_bytes((copy / filename).read_bytes().replace(b'"', b"'", 2))
    with pytest.raises(dualcap.DualcapError, match=f"{filename} is missing or damaged"):
        dualcap.Captioner(copy)
