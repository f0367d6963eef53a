"""The preflight checks that precede each stage."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pandas as pd
import pytest
import torch

from pipeline.common.checks import CheckResult
from pipeline.common.errors import DualcapError
from pipeline.preflight import disk, runner
from stages.check import check_params, run_workspace_checks
from stages.cli.presets import read_preset, resolve_params
from stages.common import paths
from tests.support.imports import ROOT
from tests.support.in_process import InProcessWorkspace
from tests.support.seeded_weights import create_vinvl_state

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 166587896\n"


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DUALCAP_DEVICE", "cpu")
    monkeypatch.setattr(paths, "COCO_ARCHIVES", ROOT / paths.COCO_ARCHIVES)


def build_tiny_params(**sections):
    return resolve_params(read_preset("tiny"), sections)


def test_download_checks_the_total_disk_space(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "get_free_bytes", lambda _: 30e9)
    (tmp_path / "vinvl.pth").touch()
    regions = {"extractor": "vinvl", "local_weights": "vinvl.pth", "max_regions": 50}
    check_params(build_tiny_params(download={"source": "coco"}), "download")
    with pytest.raises(DualcapError, match=r"needs up to 45\.4 GB more, and has 30\.0 GB free"):
        check_params(build_tiny_params(download={"source": "coco"}, regions=regions), "download")


@pytest.mark.skipif(bool(find_spec("detectron2")), reason="detectron2 is installed")
def test_download_fails_without_detectron2_and_names_the_remedy():
    with pytest.raises(DualcapError, match=r"regions\.extractor: detectron2 is not.*conda-forge"):
        check_params(build_tiny_params(regions={"extractor": "detectron2"}), "download")


def test_download_fails_on_a_missing_device(monkeypatch):
    monkeypatch.setenv("DUALCAP_DEVICE", "cuda:99")
    with pytest.raises(DualcapError, match="DUALCAP_DEVICE is 'cuda:99'"):
        check_params(build_tiny_params(), "download")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("grids", "weights", "opnai"),
        ("grids", "local_weights", "missing.safetensors"),
        ("regions", "weights", "facebook/detr--resnet"),
        ("regions", "local_weights", ""),
    ],
)
def test_missing_weights_stop_download_but_not_training(section, key, value):
    other_stream = {"grids": "regions", "regions": "grids"}[section]
    values = resolve_params({section: {key: value}, other_stream: {"extractor": "seeded"}})
    check_params(values, "train_xe")
    with pytest.raises(DualcapError, match=f"{section}.{key}: "):
        check_params(values, "download")


@pytest.mark.slow
def test_download_loads_the_weights(tmp_path):
    weights = tmp_path / "vinvl.pth"
    values = build_tiny_params(regions={"extractor": "vinvl", "local_weights": str(weights)})
    weights.write_text(LFS_POINTER)
    with pytest.raises(DualcapError, match=r"vinvl\.pth is a Git LFS pointer.*git lfs pull"):
        check_params(values, "download")
    check_params(values, "train_xe")  # later stages need no weights
    torch.save({"backbone.body.stem.conv1.weight": torch.ones(1)}, weights)
    with pytest.raises(DualcapError, match="missing: "):
        check_params(values, "download")
    torch.save(create_vinvl_state((1, 1, 1)), weights)
    results = list(run_workspace_checks(check_params(values), full_check=True))
    assert results[-1] == ("regions", "ok", "vinvl loads its weights")


def test_detr_directory_needs_real_weights(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    values = build_tiny_params(regions={"extractor": "detr", "local_weights": str(tmp_path)})
    with pytest.raises(DualcapError, match=r"has no model\.safetensors"):
        check_params(values, "regions")
    (tmp_path / "model.safetensors").write_text(LFS_POINTER)
    with pytest.raises(DualcapError, match=r"model\.safetensors is a Git LFS pointer"):
        check_params(values, "download")


def test_unreachable_hub_stops_only_a_coco_download_without_features(monkeypatch):
    def report_unreachable_hub(name, _):
        yield CheckResult(name, "note", "the hub is unreachable")

    def fail_download(_):
        raise DualcapError("Could not download")

    monkeypatch.setattr(disk, "get_free_bytes", lambda _: 1e12)
    monkeypatch.setattr(runner, "check_stream", report_unreachable_hub)
    monkeypatch.setattr(runner, "create_extractor", fail_download)
    check_params(build_tiny_params(regions={"extractor": "detr"}), "download")
    coco = build_tiny_params(regions={"extractor": "detr"}, download={"source": "coco"})
    with pytest.raises(DualcapError, match="regions: Could not download"):
        check_params(coco, "download")
    paths.FEATURES["regions"].mkdir(parents=True)  # as after `dvc pull`
    check_params(coco, "download")


def test_reference_too_long_to_score_is_refused_before_training():
    paths.CAPTIONS.parent.mkdir(parents=True)
    rows = {"image_id": ["1", "2"], "split": ["train", "test"], "caption": ["word " * 101] * 2}
    pd.DataFrame(rows).to_parquet(paths.CAPTIONS)
    with pytest.raises(DualcapError, match=r"SPICE takes captions of up to 100.*:\n  2$"):
        check_params({"evaluate": {"metrics": ["cider", "spice"]}}, "train_xe")


@pytest.mark.parametrize(
    "stage",
    ["download", "grids", "regions", "train_xe", "train_scst", "predict", "report", "test2014"],
)
def test_every_long_stage_validates_the_extensions_params(stage):
    values = {"model": {"dcfe": {"sampling_facter": 1}}, "test2014": {"extract": True}}
    with pytest.raises(DualcapError, match="Did you mean sampling_factor"):
        check_params(values, stage)


def test_check_of_a_short_stage_does_not_import_torch():
    code = (
        "import sys; from stages.check import check_params, paths, read_yaml; "
        "check_params(read_yaml(paths.PARAMS), 'vocab'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.slow
def test_download_fails_on_a_model_that_the_hub_lacks(tmp_path):
    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    workspace = InProcessWorkspace(tmp_path / "workspace").init("--preset", "tiny")
    workspace.set_param("regions.extractor", "detr")
    with HTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        workspace.env["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        workspace.env["HF_HOME"] = str(tmp_path)
        # In a subprocess, because the hub's client reads HF_ENDPOINT when it is imported.
        output = workspace.run("python", "-m", "stages.download", fails=True)
        hub.shutdown()
    assert "regions.weights: the Hugging Face hub has no model" in output
    assert not (workspace.directory / "data").exists()
