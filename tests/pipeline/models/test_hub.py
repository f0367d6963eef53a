"""Loading a model from the Hugging Face hub, which is a loopback server here."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

import dualcap
from pipeline.common.errors import DualcapError
from pipeline.models.hub import locate_model
from tests.support.captioning import MODEL, read_test_predictions
from tests.support.hub import HubServer
from tests.support.workspaces import Workspace


@pytest.fixture
def hub(tmp_path, monkeypatch, tiny_template):
    """The server, with the model alice/shapes. huggingface_hub reads its variables on import."""
    with HubServer() as server:
        server.upload("alice/shapes", tiny_template.directory / MODEL)
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.chdir(tmp_path)
        yield server


@pytest.mark.slow
def test_hub_model_gives_the_captions_of_its_directory(hub, tiny_workspace, monkeypatch):
    images, expected = read_test_predictions(tiny_workspace)
    paths = [tiny_workspace.directory / image for image in images]
    assert dualcap.Captioner("alice/shapes")(paths) == expected
    options = ["--images", "data/download/scenes", "--captions", "data/catalog/captions.parquet"]
    tiny_workspace.run_dualcap("evaluate", *options, "--model", "alice/shapes")
    rows = tiny_workspace.read_json("shapes-captions-test.json")
    assert [row["caption"] for row in rows] == expected
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert dualcap.Captioner("hf://alice/shapes")(paths) == expected
    assert hub.requests == []


@pytest.mark.slow
def test_caption_downloads_from_hf_endpoint(hub, tiny_template, tmp_path):
    images, expected = read_test_predictions(tiny_template)
    workspace = Workspace(tmp_path)
    workspace.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    workspace.env |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
    image = tiny_template.directory / images[0]
    stdout = workspace.read_stdout("dualcap", "caption", image, "--model", "alice/shapes")
    assert stdout == f"{image}\t{expected[0]}\n"


def test_revision_is_downloaded_without_unrelated_files(hub, tiny_template, tmp_path):
    source = shutil.copytree(tiny_template.directory / "data/models/seed-1/xe", tmp_path / "xe")
    expected = sorted(path.name for path in source.iterdir())
    (source / "train.py").write_text("print()")
    hub.upload("alice/shapes", source, "v1")
    assert sorted(path.name for path in locate_model("alice/shapes@v1").iterdir()) == expected


@pytest.mark.parametrize(
    "model",
    [
        "shapes",
        "./alice/shapes",
        "alice/shapes/",
        "../shapes",
        "~/missing-shapes",
        "data/captioners/scst-seed-1",
        "models/shapes",
        "exports/shapse",
        "exprots/shapes",
        Path("alice/shapes"),
    ],
)
def test_mistyped_path_sends_no_request(hub, tmp_path, model):
    (tmp_path / "exports/shapes").mkdir(parents=True)
    with pytest.raises(DualcapError, match="is not a model directory: it does not exist"):
        locate_model(model)
    assert hub.requests == []


def test_local_directory_takes_precedence_unless_the_id_has_the_prefix(hub, tmp_path):
    (tmp_path / "alice/shapes").mkdir(parents=True)
    assert locate_model("alice/shapes") == Path("alice/shapes")
    assert locate_model("hf://alice/shapes").is_relative_to(tmp_path / "hub")


def test_missing_and_foreign_repositories_are_named(hub, tmp_path):
    with pytest.raises(DualcapError, match="alice/birds is not a local directory, and could not"):
        locate_model("alice/birds")
    (tmp_path / "bert").mkdir()
    (tmp_path / "bert/config.json").write_text("{}")
    (tmp_path / "bert/model.safetensors").write_text("weights")
    hub.upload("alice/bert", tmp_path / "bert")
    with pytest.raises(DualcapError, match="is not a dualcap model"):
        locate_model("alice/bert")
    assert not any(path.endswith(".safetensors") for _, path in hub.requests)


def test_hub_model_cannot_name_a_server_for_its_weights(hub, server, tiny_template, tmp_path):
    source = shutil.copytree(tiny_template.directory / MODEL, tmp_path / "source")
    manifest = json.loads((source / "seed-1/model.json").read_text())
    manifest["features"]["grids"] |= {"extractor": "detectron2", "address": f"{server.url}/a.pkl"}
    (source / "seed-1/model.json").write_text(json.dumps(manifest))
    hub.upload("alice/shapes", source)
    with pytest.raises(DualcapError, match="If you trust that server"):
        dualcap.Captioner("alice/shapes")
    assert server.requests == []
