"""`dualcap.Captioner`."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

import dualcap
from pipeline.common.errors import DualcapError
from pipeline.generation.ensemble import Ensemble
from tests.support.captioning import MODEL
from tests.support.imports import ROOT
from tests.support.in_process import InProcessWorkspace
from tests.support.workspaces import Workspace

SNAPSHOT_SCRIPT = Path(__file__).with_name("caption_with_snapshots.py")
INITIAL_ENV = dict(os.environ)
"""Without the variables that earlier tests' stages may have set in this process."""


def assert_captions_match_predict_and_settings_are_unchanged(directory):
    workspace = Workspace(directory)
    workspace.env = INITIAL_ENV | {"DUALCAP_DEVICE": "cpu"}
    predictions = workspace.read_json("data/predictions/scst-seed-1-test.json")
    images = [f"data/download/scenes/{row['image_id']}" for row in predictions]
    result = json.loads(workspace.read_stdout(sys.executable, SNAPSHOT_SCRIPT, MODEL, *images))
    initial, after_construction, after_call = result["snapshots"]
    assert after_construction == initial
    assert after_call == initial
    assert result["captions"] == [row["caption"] for row in predictions]


def test_captioner_matches_predict_and_changes_no_global_setting(tiny_template):
    assert_captions_match_predict_and_settings_are_unchanged(tiny_template.directory)


@pytest.mark.slow
@pytest.mark.weights
def test_captioner_with_clip_and_detr_changes_no_global_setting(tmp_path):
    workspace = InProcessWorkspace(tmp_path / "workspace").init("--preset", "tiny")
    workspace.set_param("download.demo", {"train_images": 4, "val_images": 2, "test_images": 2})
    workspace.set_param("grids.extractor", "clip")
    workspace.set_param("regions.extractor", "detr")
    workspace.run_stages(until="predict")
    assert_captions_match_predict_and_settings_are_unchanged(workspace.directory)


def test_captioner_computes_without_tf32_and_restores_it_after_an_error(tiny_template, monkeypatch):
    def fail_with_precision(*_):
        raise DualcapError(torch.backends.cudnn.conv.fp32_precision)

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(Ensemble, "generate_candidates", fail_with_precision)
    captioner = dualcap.Captioner(folder=tiny_template.directory / MODEL)
    with pytest.raises(DualcapError, match=r"^(ieee|none)$"):
        captioner(photos=tiny_template.directory / "data/download/scenes/test-0000.png")
    assert torch.backends.cudnn.allow_tf32


def test_dualcap_error_is_the_librarys_class():
    assert dualcap.DualcapError is DualcapError


@pytest.mark.parametrize("kind", ["encoder", "fusion"])
def test_model_with_a_missing_extension_fails_with_one_line(tiny_workspace, kind):
    manifest_path = tiny_workspace.directory / MODEL / "seed-1/model.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["model"] |= {kind: "custom", "custom": {"scale": 2}}
    manifest_path.unlink()  # it is a hard link
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(dualcap.DualcapError) as error:
        dualcap.Captioner(tiny_workspace.directory / MODEL)
    assert str(error.value) == (
        f"{manifest_path.parent} needs the {kind} 'custom': use it inside the workspace that has "
        f"pipeline/models/{kind}s/custom.py."
    )


@pytest.mark.slow
def test_type_checkers_see_the_public_names(tmp_path):
    (tmp_path / "program.py").write_text(
        "from dualcap import Captioner, DualcapError\n"
        "reveal_type(Captioner()('dog.jpg'))\n"
        "reveal_type(Captioner('model')(['dog.jpg']))\n"
        "reveal_type(Captioner(num_captions=2, device='cpu')(b''))\n"
        "reveal_type(Captioner()('dog.jpg', beam_size=5, return_log_probs=True)[0]['log_prob'])\n"
        "captioner: Captioner = Captioner()\n"
        "error: Exception = DualcapError()\n"
        "from dualcap import Captionr\n"
    )
    workspace = Workspace(tmp_path)
    workspace.env["MYPYPATH"] = str(ROOT)
    output = workspace.run("mypy", "--follow-imports=silent", "program.py", fails=True)
    lines = output.replace("builtins.", "").splitlines()
    single, batch, several, log_prob, misspelling, summary = lines
    assert single.endswith('Revealed type is "str"')
    assert batch.endswith('Revealed type is "list[str]"')
    assert several.endswith('Revealed type is "list[str]"')
    assert log_prob.endswith('Revealed type is "float"')
    assert 'has no attribute "Captionr"' in misspelling
    assert summary.startswith("Found 1 error")
