"""What a model records for fine-tuning, and the checks that run before training."""

import json
import random
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from pipeline.config import PipelineParams
from pipeline.datasets.demo import draw_scene
from pipeline.datasets.training_images import TRAINING_IMAGES_FILENAME, read_training_hashes
from pipeline.evaluation.significance import describe_coverage
from pipeline.evaluation.split_scores import has_unknown_training_images
from pipeline.evaluation.summary import UNCHECKED_OVERLAP_WARNING
from pipeline.inference import Captioner
from pipeline.preflight.finetuning import find_finetuning_errors
from pipeline.text.tokenizers import TOKENIZERS
from pipeline.text.vocabulary import Vocabulary
from stages.common import paths
from tests.support import feature_files
from tests.support.imports import ROOT
from tests.support.in_process import InProcessWorkspace

pytestmark = pytest.mark.slow

SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 2
CAPTIONS = [f"a {animal} on grass" for animal in ("dog", "cat", "cow", "hen")] * 2
XE_MODEL = paths.get_model_directory(1, "xe")
SCST_MODEL = paths.get_model_directory(1, "scst")
VERSION_1_MODEL = ROOT / "tests/formats/1/captioner/seed-1"


def create_workspace(directory, captions=CAPTIONS, first_id=1, options=()):
    """Return a tiny workspace in `directory`/workspace, on 8 images in `directory`/images."""
    image_directory = directory / "images"
    image_directory.mkdir(parents=True)
    filenames = [f"{index}.png" for index in range(first_id, first_id + len(SPLITS))]
    for filename in filenames:
        draw_scene(random.Random(filename)).image.save(image_directory / filename)
    table = pd.DataFrame({"image": filenames, "caption": captions, "split": SPLITS})
    table.to_csv(image_directory / "metadata.csv", index=False)
    workspace = InProcessWorkspace(directory / "workspace")
    workspace.init("--preset", "tiny", "--images", image_directory, *options)
    workspace.set_param("xe.max_epochs", 1)
    return workspace


@pytest.fixture(scope="module")
def base_workspace(tmp_path_factory):
    """A workspace that has run through train_xe, with that output as `log`. Do not modify it."""
    workspace = create_workspace(tmp_path_factory.mktemp("base"))
    workspace.log = workspace.run_stages(until="train_xe")
    return workspace


def test_model_inherits_the_training_images_and_tokenizer_of_its_base(base_workspace, tmp_path):
    base_model = base_workspace.directory / XE_MODEL
    workspace = create_workspace(tmp_path, first_id=101)
    workspace.set_param("finetune.model", str(base_model))
    assert "does not list" not in workspace.run_stages(until="train_scst")
    base_hashes = read_training_hashes(base_model)
    catalog_hashes = read_training_hashes(workspace.directory / paths.TRAINING_IMAGES.parent)
    assert len(base_hashes) == len(catalog_hashes) == 4
    expected = np.unique(np.concatenate([base_hashes, catalog_hashes]), axis=0)
    np.testing.assert_array_equal(read_training_hashes(workspace.directory / SCST_MODEL), expected)
    assert workspace.read_json(SCST_MODEL / "model.json")["tokenizer"] == "ptb"
    workspace.set_param("tokenizer", "unicode")
    assert "tokenizer: must be ptb" in workspace.run_stages("download", fails=True)


@pytest.mark.parametrize(
    ("caption", "tokenizer", "is_identifiable"),
    [
        ("a dog's ball", "ptb", True),
        ("a dog's ball", "unicode", True),
        ("草地 上 一只 狗", "ptb", True),
        ("草地上有3只狗", "unicode", True),
        ("a black-and-white dog at 5 o'clock", "ptb", False),
        ("a black-and-white dog at 5 o'clock", "unicode", False),
    ],
)
def test_unrecorded_tokenizer_is_inferred(tmp_path, caption, tokenizer, is_identifiable):
    model_directory = shutil.copytree(VERSION_1_MODEL, tmp_path / "model")
    Vocabulary(TOKENIZERS[tokenizer](caption)).save(model_directory)
    for name in TOKENIZERS:
        errors = find_finetuning_errors(model_directory, PipelineParams(tokenizer=name))
        actual = [error for error in errors if "tokenizer" in error]
        expected = [f"tokenizer: must be {tokenizer}, as in finetune.model"]
        assert actual == (expected if is_identifiable and name != tokenizer else [])


def test_base_without_training_images_marks_the_overlap_unchecked(base_workspace, tmp_path):
    base_model = shutil.copytree(base_workspace.directory / XE_MODEL, tmp_path / "base-model")
    manifest = json.loads((base_model / "model.json").read_text())
    version_1_keys = json.loads((VERSION_1_MODEL / "model.json").read_text())
    version_1_manifest = {key: manifest[key] for key in version_1_keys}
    (base_model / "model.json").write_text(json.dumps(version_1_manifest))
    (base_model / TRAINING_IMAGES_FILENAME).unlink()
    workspace = create_workspace(tmp_path, first_id=101)
    workspace.set_param("finetune.model", str(base_model))
    assert "finetune.model does not list its training images" in workspace.run_stages()
    assert "does not list" not in base_workspace.log
    assert len(workspace.read_json(XE_MODEL / "model.json")["training"]) == 2
    assert workspace.read_json("metrics/test.json")["split"]["base_model_overlap"] == "unchecked"
    report = (workspace.directory / paths.REPORT).read_text()
    assert UNCHECKED_OVERLAP_WARNING in (workspace.directory / paths.SUMMARY).read_text()
    assert UNCHECKED_OVERLAP_WARNING in report
    assert describe_coverage(2) in report
    assert has_unknown_training_images(workspace.directory / SCST_MODEL / TRAINING_IMAGES_FILENAME)
    assert not has_unknown_training_images(
        base_workspace.directory / XE_MODEL / TRAINING_IMAGES_FILENAME
    )


def test_finetuning_accepts_another_imported_file_only_of_the_same_layout(tmp_path):
    def create_importing_workspace(name, layout, first_id):
        path = tmp_path / f"{name}.tsv"
        feature_files.write_feature_file(path, layout, range(first_id, first_id + 8))
        return create_workspace(tmp_path / name, first_id=first_id, options=("--regions", path))

    base = create_importing_workspace("base", "vinvl", 1)
    base.run_stages(until="train_xe")
    same_layout = create_importing_workspace("same", "vinvl", 101)
    same_layout.set_param("finetune.model", str(base.directory / XE_MODEL))
    same_layout.run_stages(until="train_xe")
    assert len(same_layout.read_json(XE_MODEL / "model.json")["training"]) == 2
    other_layout = create_importing_workspace("other", "oscar", 201)
    other_layout.set_param("finetune.model", str(base.directory / XE_MODEL))
    assert "trained on other regions" in other_layout.run_stages(until="train_xe", fails=True)


def test_short_run_warns_before_training(base_workspace, tmp_path):
    assert base_workspace.log.index("this run has 2 steps") < base_workspace.log.index(
        "xe: epoch 1"
    )
    workspace = base_workspace.copy_to(tmp_path / "workspace")
    workspace.set_param("xe.min_epoch_steps", 4)
    output = workspace.run_stages("train_xe")
    assert "lowers batch_images to 1" in output
    assert "this run has 4 steps" in output


def test_identical_validation_captions_are_rejected_before_extraction(tmp_path):
    captions = CAPTIONS[:4] + ["A heron in a pond.", "a heron in a pond"] * 2
    workspace = create_workspace(tmp_path, captions)
    output = workspace.run_stages(until="train_xe", fails=True)
    assert "every validation image has the same captions" in output
    assert not (workspace.directory / paths.FEATURES["grids"]).exists()


def test_references_longer_than_max_words_are_rejected_with_the_required_value(tmp_path):
    workspace = create_workspace(tmp_path, [" ".join([caption] * 12) for caption in CAPTIONS])
    output = workspace.run_stages(until="train_xe", fails=True)
    assert re.search(r"median of 48 words.*predict\.max_words to 49", output)
    assert not (workspace.directory / paths.FEATURES["grids"]).exists()
    for section in ("validation", "scst", "predict"):
        workspace.set_param(f"{section}.max_words", 49)
    workspace.run_stages(until="train_xe")
    assert (workspace.directory / XE_MODEL / "model.json").is_file()


def test_chinese_model_generates_no_spaces(tmp_path):
    workspace = create_workspace(tmp_path, [f"草地上有一只{name}" for name in "狗猫牛鸡" * 2])
    workspace.set_param("tokenizer", "unicode")
    workspace.set_param("xe.max_epochs", 15)
    workspace.run_stages(until="train_xe")
    caption = Captioner(workspace.directory / XE_MODEL)(tmp_path / "images/1.png")
    assert caption.startswith("草地上有一只")
    assert " " not in caption
