"""The pipeline and `dualcap submit` on COCO, against a loopback server."""

import io
import json
import re
import shutil
import zipfile

import open_clip
import pytest
import torch
from safetensors.torch import save_file

from pipeline.common.errors import DualcapError
from pipeline.evaluation.submission import check_submission, write_submission
from pipeline.inference import Captioner
from stages.cli.params_file import write_params
from stages.common.yaml_io import read_yaml
from tests.support.mini_coco import DEFAULT_ARCHIVES, save_coco_image, use_coco
from tests.support.seeded_weights import create_vinvl_state
from tests.support.workspaces import STAGES, Workspace

HTML_RESPONSE_PATTERN = r"val2014\.zip: the response is HTML"


@pytest.mark.slow
def test_dcct_preset_runs_from_download_to_scores(server, tmp_path):
    torch.manual_seed(0)
    clip = open_clip.create_model("RN50x4-quickgelu").half()
    save_file(clip.state_dict(), tmp_path / "clip.safetensors")
    torch.save(
        create_vinvl_state((1, 1, 1)), tmp_path / "vinvl.pth", _use_new_zipfile_serialization=False
    )
    workspace = Workspace(tmp_path / "new").init("--preset", "dcct")
    use_coco(workspace, server)
    workspace.set_param("grids.local_weights", str(tmp_path / "clip.safetensors"))
    workspace.set_param("regions.local_weights", str(tmp_path / "vinvl.pth"))
    workspace.shorten_training(**{"regions.vinvl.proposals": 12, "regions.vinvl.short_side": 224})

    server.faults["zips/val2014.zip"] = ["html"]
    assert re.search(HTML_RESPONSE_PATTERN, workspace.run("dualcap", "doctor", fails=True))
    server.faults["zips/train2014.zip"] = ["disconnect", "no range"]
    server.faults["zips/val2014.zip"] = [503, "disconnect", "html"]
    assert re.search(HTML_RESPONSE_PATTERN, workspace.run("dvc", "repro", fails=True))
    assert workspace.run_repro() == STAGES[1:]  # `inputs` finished in the failed run
    assert server.requests[-1][1] > 0  # the download resumed at a nonzero offset
    assert set(server.requested_paths) == set(DEFAULT_ARCHIVES)

    features = workspace.read_json("data/models/seed-1/scst/model.json")["features"]
    assert (features["grids"]["grid"], features["grids"]["width"]) == ([9, 9], 2560)
    assert (features["regions"]["extractor"], features["regions"]["width"]) == ("vinvl", 2048)
    assert "CIDEr" in workspace.read_json("metrics/test.json")["scst"]
    # No zip is extracted: the only JPEG files are the report's thumbnails.
    jpeg_directories = {path.parent for path in tmp_path.rglob("*.jpg")}
    assert jpeg_directories == {workspace.directory / ".work/report-images"}

    # The model directory includes the local weights, which cannot be downloaded.
    [prediction, *_] = workspace.read_json("data/predictions/scst-seed-1-test.json")
    shutil.copytree(workspace.directory / "data/captioners/scst-seed-1", tmp_path / "model")
    for name in ("clip.safetensors", "vinvl.pth"):
        assert (tmp_path / name).stat().st_nlink == 1
        (tmp_path / name).unlink()
    image_path = save_coco_image(prediction["image_id"], tmp_path)
    assert Captioner(tmp_path / "model")(image_path) == prediction["caption"]


@pytest.mark.slow
def test_submit_captions_all_of_val2014_and_test2014(server, tmp_path):
    workspace = Workspace(tmp_path / "new").init("--preset", "tiny")
    use_coco(workspace, server)
    workspace.set_param("download.source", "coco")
    workspace.set_param("download.coco.train_images", 4)
    workspace.run_repro()
    assert set(server.requested_paths) == set(DEFAULT_ARCHIVES)
    before = workspace.read_outputs()
    assert "--name takes" in workspace.run("dualcap", "submit", "--name", "my_model", fails=True)
    values = read_yaml(workspace.directory / "params.yaml")
    del values["test2014"]["extract"]  # an omitted key takes its default
    write_params(workspace.directory / "params.yaml", values)
    params = (workspace.directory / "params.yaml").read_bytes()
    archive = server.files.pop("zips/test2014.zip")
    log = workspace.run("dualcap", "submit", fails=True)
    assert log.index("appears to have closed") < log.index("GB of features") < log.index("Running")
    assert (workspace.directory / "params.yaml").read_bytes() == params
    server.files["zips/test2014.zip"] = archive
    log = workspace.run("dualcap", "submit", "--name", "mine")
    assert re.findall("Running stage '(.+)'", log) == ["test2014"]
    assert workspace.run_repro() == []
    after = workspace.read_outputs()
    changed_paths = {path for path, content in before.items() if after[path] != content}
    assert changed_paths == {"data/test2014/ids.json"}
    with zipfile.ZipFile(workspace.directory / "submission.zip") as archive:
        val, test = (
            json.loads(archive.read(f"captions_{split}2014_mine_results.json"))
            for split in ("val", "test")
        )
    assert (len(val), len(test)) == (6, 2)
    assert all(row in val for row in workspace.read_json("data/predictions/scst-seed-1-test.json"))
    image_paths = [save_coco_image(row["image_id"], tmp_path) for row in val + test]
    captions = Captioner(workspace.directory / "data/captioners/scst-seed-1")(image_paths)
    assert captions == [row["caption"] for row in val + test]
    assert "must be a new file" in workspace.run("dualcap", "submit", fails=True)


def test_submission_with_a_blank_caption_fails_validation():
    ids = {"val2014": [1, 2], "test2014": [3]}
    file = io.BytesIO()
    write_submission(file, "a", ids, {"1": "a dog", "2": " ", "3": "a cat"})
    with pytest.raises(DualcapError, match=r"val2014_a_results.json needs one caption.*\n  2$"):
        check_submission(file, "a", ids)
