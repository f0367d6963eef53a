"""The bundled model, and the presets that `init` chooses for a user's images."""

import json
import random
import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from dualcap import Captioner
from pipeline.common.errors import DualcapError
from pipeline.common.pretrained import get_bundled_directory, resolve_model_directory
from pipeline.datasets.demo import draw_scene
from pipeline.datasets.training_images import read_training_hashes
from pipeline.evaluation.scoring import EvaluationSet, compute_corpus_scores, compute_statistics
from stages.cli.default_preset import choose_preset
from stages.cli.presets import read_preset, resolve_params
from stages.common.yaml_io import read_yaml
from tests.support.workspaces import STAGES, Workspace

BUNDLED_DIRECTORY = get_bundled_directory()


def test_bundled_model_is_small_and_complete():
    assert sum(file.stat().st_size for file in BUNDLED_DIRECTORY.iterdir()) < 25_000_000
    weights = load_file(BUNDLED_DIRECTORY / "model.safetensors")
    assert {tensor.dtype for tensor in weights.values()} == {torch.float16}
    assert json.loads((BUNDLED_DIRECTORY / "model.json").read_text())["tokenizer"] == "ptb"
    model_card = (BUNDLED_DIRECTORY / "README.md").read_text()
    assert f"{len(read_training_hashes(BUNDLED_DIRECTORY)):,} " in model_card


@pytest.mark.slow
@pytest.mark.weights
def test_default_model_outside_a_workspace_beats_shuffled_captions_on_real_images(
    real_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data = real_data / "flickr8k"
    names = (data / "Flickr_8k.devImages.txt").read_text().split()[:20]
    rows = [line.split("\t") for line in (data / "Flickr8k.token.txt").read_text().splitlines()]
    references = {name: [text for key, text in rows if key.startswith(name)] for name in names}
    captions = Captioner()([data / "images" / name for name in names])
    # The baseline is the mean over every other assignment of these captions to the images.
    rotations = [captions[shift:] + captions[:shift] for shift in range(len(names))]
    evaluation_sets = [
        EvaluationSet(dict(zip(names, rotation, strict=True)), references) for rotation in rotations
    ]
    actual, *mismatched = (
        compute_corpus_scores(statistics)["CIDEr"]
        for statistics in compute_statistics(evaluation_sets, ["cider"], "ptb")
    )
    baseline = sum(mismatched) / len(mismatched)
    assert actual > 50
    assert actual > 5 * baseline


def test_model_directory_named_pretrained_takes_precedence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = (tmp_path / "pretrained").relative_to(tmp_path)
    directory.mkdir()
    assert resolve_model_directory(directory) == BUNDLED_DIRECTORY
    (directory / "model.json").touch()
    assert resolve_model_directory(directory) == directory


@pytest.mark.parametrize(
    ("captions", "preset", "params"),
    [
        (["A robin sits on a fence.", "Two herons wade in a marsh."], "finetune", {}),
        (["Chest radiograph with no acute abnormality of the heart"], "finetune", {}),
        (["Ein Mann mit Hut steht in einem Park an der Bank."], "siglip2", {}),
        (["Un perro corre a la playa con una pelota roja."], "siglip2", {}),
        (["Un homme a un sandwich dans le train du matin."], "siglip2", {}),
        (["Собака бежит по пляжу."], "siglip2", {}),
        (["一只小狗在草地上追着球跑"], "siglip2", {"tokenizer": "unicode"}),
    ],
)
def test_default_preset_follows_the_captions_language(capsys, captions, preset, params):
    assert choose_preset(captions) == (preset, params)
    assert f"Chose the {preset} preset" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ({"model": {"decoder_layers": 7}}, "model.decoder_layers"),
        ({"grids": {"layer": -2}}, "grids.layer"),
        ({"regions": {"extractor": "detr"}}, "regions.extractor"),
    ],
)
def test_finetune_preset_rejects_model_or_feature_changes_with_the_remedy(overrides, name):
    with pytest.raises(DualcapError, match=rf"(?s){name}: must be.*To train from scratch"):
        resolve_params(read_preset("finetune"), overrides)
    assert resolve_params(
        read_preset("finetune"), overrides, {"finetune": {"model": "presets/unused"}}
    )


@pytest.mark.weights
@pytest.mark.slow
def test_init_on_english_captions_fine_tunes_the_pretrained_model(tmp_path):
    images = tmp_path / "images"
    images.mkdir()
    rows = []
    for index, split in enumerate(["train"] * 40 + ["val"] * 3 + ["test"] * 2):
        scene = draw_scene(random.Random(index))
        scene.image.save(images / f"{index}.png")
        rows += [(f"{index}.png", caption, split) for caption in scene.captions]
    pd.DataFrame(rows, columns=["image", "caption", "split"]).to_csv(images / "metadata.csv")
    workspace = Workspace(tmp_path / "new").init("--images", images)
    assert read_yaml(workspace.directory / "params.yaml")["finetune"]["model"] == "pretrained"
    assert "pretrained/model.safetensors" in workspace.run("git", "ls-files")
    assert workspace.run_repro() == STAGES
    xe_record = workspace.read_json("data/models/seed-1/xe/model.json")["training"][-1]
    assert xe_record["best"]["val_CIDEr"] > 2 * xe_record["history"][0]["val_CIDEr"]

    image = images / "12.png"
    fine_tuned = workspace.read_stdout("dualcap", "caption", image)
    shutil.rmtree(workspace.directory / "pretrained")
    pretrained = workspace.read_stdout("dualcap", "caption", image, "--model", "pretrained")
    assert (
        pretrained == workspace.read_stdout("dualcap", "caption", image, cwd=tmp_path) != fine_tuned
    )
