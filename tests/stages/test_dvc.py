"""`dvc repro`, experiments, branches and remotes, with the real dvc on the tiny preset."""

import io
import json
import re
import shutil
import signal
import subprocess

import pandas as pd
import psutil
import pytest
from filelock import FileLock
from PIL import Image

from pipeline.common.errors import DualcapError
from stages.cli.revisions import Revision
from tests.support.workspaces import STAGES, Workspace

pytestmark = pytest.mark.slow
EXP_SHOW_DROP_PATTERN = "Created|State|Executor|.*/"  # as in docs/experiments.md


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A committed workspace in which every stage has run. Do not modify it."""
    workspace = Workspace(tmp_path_factory.mktemp("dvc") / "with space").init("--preset", "tiny")
    assert workspace.run_repro() == STAGES
    workspace.commit()
    return workspace


@pytest.fixture
def workspace(baseline, tmp_path):
    return Workspace(shutil.copytree(baseline.directory, tmp_path / "copy"))


def is_up_to_date(workspace):
    return json.loads(workspace.run("dvc", "status", "--json")) == {}


def test_repro_writes_consistent_scores_and_tracks_only_metrics_in_git(baseline):
    for split in ("val", "test"):
        for phase in ("xe", "scst"):
            scores = baseline.read_json(f"metrics/{split}.json")[phase]
            assert list(scores) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"]
            assert scores["BLEU-1"] > 10
            low, high = baseline.read_json(f"metrics/{split}.json")["intervals"][phase]["CIDEr"]
            assert low < scores["CIDEr"] < high
            table = pd.read_parquet(baseline.directory / f"data/scores/{split}.parquet")
            per_image = table.loc[table["system"] == f"{phase}-seed-1", "CIDEr"]
            assert per_image.mean() == pytest.approx(scores["CIDEr"], abs=1e-3)
    best = baseline.read_json("data/models/seed-1/xe/model.json")["training"][0]["best"]
    assert baseline.read_json("metrics/val.json")["xe"]["CIDEr"] == pytest.approx(best["val_CIDEr"])
    captions = pd.read_parquet(baseline.directory / "data/catalog/captions.parquet")
    assert list(captions) == ["image_id", "split", "caption"]
    tracked = baseline.run("git", "ls-files").split()
    assert {"metrics/summary.json", "metrics/val.json", "metrics/test.json"} <= set(tracked)
    assert "plots/scst-seed-1.csv" in tracked
    assert not [file for file in tracked if file.startswith(("data/", ".work/"))]


def test_dvc_metrics_show_fits_80_columns_and_has_the_headline_scores(baseline):
    lines = baseline.run("dvc", "metrics", "show").splitlines()
    assert max(map(len, lines)) <= 80
    headers, cells = map(str.split, lines)
    assert headers == ["Path", "BLEU-4.val", "CIDEr.test", "CIDEr.val", "split.hash"]
    val, test = (baseline.read_json(f"metrics/{split}.json")["scst"] for split in ("val", "test"))
    assert list(map(float, cells[1:4])) == [val["BLEU-4"], test["CIDEr"], val["CIDEr"]]


def test_second_repro_runs_no_stage(baseline):
    assert baseline.run_repro() == []
    assert is_up_to_date(baseline)
    assert baseline.run("git", "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("param", "value", "first_stage"),
    [
        ("predict.beam_size", 1, "predict"),
        ("scst.learning_rate", 0.0001, "train_scst@1"),
        ("model.width", 16, "train_xe@1"),
    ],
)
def test_param_change_reruns_from_its_stage_and_reverting_restores_outputs(
    workspace, param, value, first_stage
):
    original_outputs = workspace.read_outputs()
    workspace.set_param(param, value)
    executed_stages = workspace.run_repro()
    assert executed_stages[0] == first_stage
    assert executed_stages == STAGES[STAGES.index(first_stage) :][: len(executed_stages)]
    assert "resuming" not in workspace.log
    assert workspace.read_outputs() != original_outputs
    workspace.run("git", "checkout", "params.yaml")
    assert workspace.run_repro() == []
    assert workspace.read_outputs() == original_outputs
    assert is_up_to_date(workspace)


def append_code(workspace, path, code):
    source = workspace.directory / path
    source.write_text(f"{source.read_text()}\n{code}\n")


def test_only_an_edit_to_code_that_affects_features_extracts_again(workspace):
    def read_grid_shards():
        return workspace.read_json("data/grids/manifest.json")["shards"]

    original_shards = read_grid_shards()
    for package in ("models", "training"):
        for path in workspace.directory.glob(f"pipeline/{package}/[a-z]*.py"):
            append_code(workspace, path, "EDITED = True")
    assert workspace.run_repro("train_xe") == ["train_xe@1"]
    assert "resuming" not in workspace.log

    # DVC reruns every stage, but each finds its shards and checkpoint.
    for package in ("pipeline", "stages"):
        for path in workspace.directory.glob(f"{package}/**/[a-z]*.py"):
            append_code(workspace, path, "# A comment.")
    assert {"grids", "regions"} <= set(workspace.run_repro("train_xe"))
    assert re.findall(r"Extracting (\d+) of 36", workspace.log) == ["0", "0"]
    assert "xe: resuming at epoch 5" in workspace.log
    assert read_grid_shards() == original_shards

    # The extractor does not import the decoding code, which still shapes its features.
    rotation = "decode_image = lambda data, decode=decode_image: decode(data).rotate(180)"
    append_code(workspace, "pipeline/images/decoding.py", rotation)
    workspace.run_repro("--single-item", "grids")
    assert "Extracting 36 of 36" in workspace.log
    assert read_grid_shards() != original_shards


def test_dvc_diff_and_compare_agree_across_branches(workspace):
    base = workspace.run("git", "branch", "--show-current").strip()
    workspace.run("git", "switch", "--create", "longer")
    workspace.set_param("xe.max_epochs", 16)
    workspace.run_repro()
    assert "xe: resuming at epoch 5" in workspace.log
    workspace.commit()
    params = json.loads(workspace.run("dvc", "params", "diff", base, "longer", "--json"))
    assert params == {"params.yaml": {"xe.max_epochs": {"old": 4, "new": 16, "diff": 12}}}
    diff_command = ["dvc", "metrics", "diff", base, "longer", "--json"]
    headline = json.loads(workspace.run(*diff_command))["metrics/summary.json"]
    assert "CIDEr.val" in headline and "split.hash" not in headline
    metrics = json.loads(workspace.run(*diff_command, "--targets", "metrics/val.json"))
    assert metrics["metrics/val.json"]["xe.CIDEr"]["diff"] > 0
    plots = json.loads(workspace.run("dvc", "plots", "diff", base, "longer", "--json"))["data"]
    points = plots["plots/xe-seed-1.csv"][0]["content"]["data"]["values"]
    assert pd.DataFrame(points)["rev"].value_counts().to_dict() == {base: 4, "longer": 16}
    bars = plots["metrics/val.json"][0]["content"]["data"]["values"]
    xe_scores = {bar["rev"]: bar["CIDEr"] for bar in bars if bar["system"] == "xe"}
    assert xe_scores["longer"] == metrics["metrics/val.json"]["xe.CIDEr"]["new"]

    result = json.loads(
        workspace.read_stdout("dualcap", "compare", f"{base}:xe", "longer:xe", "--json")
    )
    assert (result["params"], result["files"]) == ({"xe.max_epochs": [4, 16]}, [])
    expected = metrics["metrics/val.json"]["xe.CIDEr"]["diff"]
    assert result["scores"]["CIDEr"]["difference"] == pytest.approx(expected, abs=1e-3)
    assert "exclude seed variance" in workspace.run(
        "dualcap", "compare", base, cwd=workspace.directory / "plots"
    )
    results = "data/predictions/scst-seed-1-val.json"
    result = json.loads(workspace.read_stdout("dualcap", "compare", results, "longer", "--json"))
    assert {(row["difference"], row["p"]) for row in result["scores"].values()} == {(0, 1)}
    for arguments, message in [
        (["nowhere"], "nowhere is not a results file, a branch"),
        ([f"{base}:best"], "has no model 'best'"),
        ([results, "--split", "test"], "6 ids are not in the references"),
    ]:
        assert message in workspace.run("dualcap", "compare", *arguments, fails=True)


def test_stale_outputs_are_rejected_by_compare_caption_and_submit(workspace):
    workspace.set_param("scst.learning_rate", 0.0001)
    workspace.run_repro("train_scst")
    assert "predict is out of date" in workspace.run("dualcap", "compare", "HEAD", fails=True)
    workspace.run_repro("predict")
    assert "evaluate is out of date" in workspace.run("dualcap", "compare", "HEAD", fails=True)
    workspace.run_repro("evaluate")
    workspace.run("git", "checkout", ".")
    assert "dvc checkout" in workspace.run("dualcap", "compare", "HEAD", fails=True)
    assert "dvc checkout" in workspace.run("dualcap", "caption", "data/download/scenes", fails=True)
    assert "not up to date" in workspace.run("dualcap", "submit", fails=True)


def test_experiments_run_in_place_and_from_the_queue(workspace):
    # The queued experiment must run the code that was queued, not the workspace's.
    source = workspace.directory / "pipeline/evaluation/metrics/rouge.py"
    source.write_text(source.read_text().replace('"ROUGE-L"', '"queued"'))
    workspace.run("dvc", "exp", "run", "--queue", "--name", "later", "-S", "regions.max_regions=2")
    workspace.run("git", "checkout", ".")
    workspace.run("dvc", "exp", "run", "--run-all")
    experiment_ref = find_experiment_ref(workspace, "later")
    metrics = json.loads(workspace.run("git", "show", f"{experiment_ref}:metrics/val.json"))
    assert "queued" in metrics["xe"]
    assert len(list(workspace.directory.glob(".work/regions-*/"))) == 2
    assert is_up_to_date(workspace)
    result = json.loads(workspace.read_stdout("dualcap", "compare", "later", "--json"))
    assert result["params"] == {"regions.max_regions": [2, 10]}
    assert result["files"] == ["data/regions", "pipeline/evaluation/metrics/rouge.py"]

    log = workspace.run("dvc", "exp", "run", "--name", "now", "-S", "scst.learning_rate=1e-5")
    assert re.findall(r"Running stage '(.+)'", log)[0] == "train_scst@1"
    training = workspace.read_json("data/models/seed-1/scst/model.json")["training"]
    assert training[1]["params"]["learning_rate"] == 1e-5

    output = workspace.run("dvc", "exp", "show", "--only-changed", "--drop", EXP_SHOW_DROP_PATTERN)
    [header] = re.findall(r"Experiment .*", output)
    score_columns = ["CIDEr.val", "CIDEr.test", "BLEU-4.val"]
    assert header.split()[1:] == [*score_columns, "regions.max_regions", "scst.learning_rate"]


def find_experiment_ref(workspace, experiment):
    return next(
        name for name in workspace.run("git", "show-ref").split() if name.endswith(f"/{experiment}")
    )


@pytest.mark.parametrize(
    ("param", "value"),
    [("predict.beam_sise", 2), ("scst.learning_rate", -1), ("grids.model", "RN5")],
)
def test_invalid_param_is_rejected_before_any_output_is_written(tmp_path, param, value):
    workspace = Workspace(tmp_path / "new").init()
    workspace.set_param(param, value)
    assert param in workspace.run("dvc", "repro", fails=True)
    assert not (workspace.directory / "data").exists()


def test_adding_a_seed_trains_only_it_and_removing_it_leaves_no_stale_output(workspace):
    original_outputs = workspace.read_outputs()
    workspace.set_param("seeds", [1, 2])
    assert workspace.run_repro() == ["train_xe@2", "train_scst@2", "predict", "evaluate", "report"]
    scores = {
        name: row.get("CIDEr") for name, row in workspace.read_json("metrics/val.json").items()
    }
    assert scores["xe-seed-1"] != scores["xe-seed-2"]
    assert scores["xe"] == pytest.approx((scores["xe-seed-1"] + scores["xe-seed-2"]) / 2, abs=1e-3)
    std = abs(scores["xe-seed-1"] - scores["xe-seed-2"]) / 2**0.5
    assert scores["xe-spread"] == pytest.approx(std, abs=1e-3)
    assert scores["xe-ensemble"] > 0 and scores["scst-ensemble"] > 0
    result = json.loads(
        workspace.read_stdout("dualcap", "compare", "HEAD:xe", "workspace:xe", "--json")
    )
    assert (result["seeds"], result["params"]) == ([1, 2], {"seeds": [[1], [1, 2]]})
    cider = result["scores"]["CIDEr"]
    assert (cider["b"], cider["b_spread"]) == pytest.approx((scores["xe"], std), abs=1e-3)
    runs = ["HEAD:xe", "workspace:xe", "data/predictions/xe-seed-2-val.json"]
    table = workspace.read_stdout("dualcap", "table", *runs, "--format", "csv")
    rows = pd.read_csv(io.StringIO(table)).fillna({"seeds": "", "CIDEr SD": 0})
    assert list(rows.columns[:3]) == ["Model", "seeds", "BLEU-1"]
    assert list(rows["seeds"]) == ["[1]", "[1, 2]", ""]
    expected = [scores[name] for name in ("xe-seed-1", "xe", "xe-seed-2")]
    assert list(rows["CIDEr"]) == pytest.approx(expected, abs=1e-3)
    assert list(rows["CIDEr SD"]) == pytest.approx([0, std, 0], abs=1e-3)
    assert rows["CIDEr p"][1] == pytest.approx(cider["p"])
    images = sorted(workspace.directory.glob("data/download/scenes/val-*"))
    stdout = workspace.read_stdout(
        "dualcap", "caption", *images, "--model", "data/captioners/xe-ensemble"
    )
    assert [line.split("\t")[1] for line in stdout.splitlines()] == [
        row["caption"] for row in workspace.read_json("data/predictions/xe-ensemble-val.json")
    ]
    workspace.set_param("seeds", [1])
    workspace.run_repro()
    assert workspace.read_outputs() == original_outputs
    assert is_up_to_date(workspace)


def test_killed_run_resumes_to_the_outputs_of_an_uninterrupted_run(baseline, tmp_path):
    workspace = Workspace(tmp_path / "new").init("--preset", "tiny")
    workspace.run_repro("grids", "regions", "vocab")
    command = ["python", "-m", "stages.train_xe"]
    options = {"cwd": workspace.directory, "env": workspace.env, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **options) as stage:
        assert any(b"xe: epoch 1," in line for line in stage.stderr)
        stage.send_signal(signal.SIGKILL)
    workspace.run_repro()
    assert "xe: resuming" in workspace.log
    assert workspace.read_outputs() == baseline.read_outputs()


def test_truncated_lockfile_is_rebuilt_from_the_run_cache(baseline, workspace):
    lockfile = workspace.directory / "dvc.lock"
    content = lockfile.read_bytes()
    lockfile.write_bytes(b"")
    assert "'./dvc.lock' validation failed" in workspace.run("dvc", "repro", fails=True)
    assert "is truncated" in workspace.run("dualcap", "compare", "HEAD", fails=True)
    lockfile.unlink()
    assert workspace.run_repro() == ["data_version"]  # it has no outs to restore
    assert workspace.read_outputs() == baseline.read_outputs()
    assert lockfile.read_bytes() == content


@pytest.mark.parametrize(
    "last_text", ["schema: '2.0'", "stages:", "  ha", "outs:", "path: data/do", "md5: "]
)
def test_lockfile_truncated_at_any_offset_raises_dualcap_error(baseline, tmp_path, last_text):
    content = (baseline.directory / "dvc.lock").read_text()
    (tmp_path / "dvc.lock").write_text(content[: content.index(last_text) + len(last_text)])
    with pytest.raises(DualcapError, match="dvc repro"):
        Revision(tmp_path, "workspace").read_scores("val")


def test_custom_dataset_reruns_incrementally_and_its_clone_runs_without_the_images(
    baseline, tmp_path
):
    images = shutil.copytree(
        baseline.directory / "data/download/scenes",
        tmp_path / "my images",
        copy_function=shutil.copyfile,
    )
    table = pd.read_parquet(baseline.directory / "data/catalog/captions.parquet")
    table.loc[table["split"] != "train", "caption"] += " heldout"
    captions_file = tmp_path / "tokens.txt"
    captions_file.write_text("\n".join(table["image_id"] + "#0\t" + table["caption"]))
    for split, name in {"train": "train", "val": "dev", "test": "test"}.items():
        names = table.loc[table["split"] == split, "image_id"].unique()
        (tmp_path / f"{name}Images.txt").write_text("\n".join(names))
    workspace = Workspace(tmp_path / "new")
    workspace.init("--preset", "tiny", "--images", images, "--captions", captions_file)
    assert workspace.run_repro() == STAGES
    assert "heldout" not in workspace.read_json("data/vocab/vocabulary.json")
    assert all(
        image.stat().st_mode & 0o200 and image.stat().st_nlink == 1 for image in images.iterdir()
    )

    captions_file.write_text(captions_file.read_text() + "\ntest-0000.png#5\tAnother test caption.")
    assert workspace.run_repro() == [
        "download",
        "data_version",
        "catalog",
        "vocab",
        "evaluate",
        "report",
    ]
    Image.new("RGB", (30, 20), "red").save(images / "test-0001.png")
    assert workspace.run_repro("grids") == ["download", "catalog", "grids"]
    assert "Extracting 1 of 36 distinct images" in workspace.log

    # A collaborator has neither the images nor the caption file.
    workspace.run("dvc", "remote", "add", "--default", "team", tmp_path / "remote")
    workspace.run_repro()
    workspace.commit()
    workspace.run("dvc", "push")
    moved_images = shutil.move(images, tmp_path / "moved")
    captions_file.unlink()
    workspace.run("git", "clone", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert clone.read_outputs() == workspace.read_outputs()
    results = "data/predictions/scst-seed-1-test.json"
    prediction = clone.read_json(results)[0]
    model = ["--model", "data/captioners/scst-seed-1"]
    stdout = clone.read_stdout("dualcap", "caption", moved_images / prediction["image_id"], *model)
    assert stdout.endswith(f"\t{prediction['caption']}\n")
    arguments = ["data/catalog/captions.parquet", results, "--metrics", "cider", "--json"]
    cider = json.loads(clone.read_stdout("dualcap", "score", *arguments))["CIDEr"]
    assert cider == pytest.approx(clone.read_json("metrics/test.json")["scst"]["CIDEr"], abs=1e-3)
    clone.set_param("xe.max_epochs", 2)
    assert clone.run_repro("--allow-missing")[:3] == ["train_xe@1", "train_scst@1", "predict"]
    result = json.loads(clone.read_stdout("dualcap", "compare", "HEAD", "--json"))
    assert result["params"] == {"xe.max_epochs": [4, 2]}


def test_fine_tuning_extends_the_vocabulary_and_starts_from_the_base_weights(
    baseline, workspace, tmp_path
):
    base_model = shutil.copytree(
        workspace.directory / "data/models/seed-1/scst", tmp_path / "trained"
    )
    base_vocabulary = json.loads((base_model / "vocabulary.json").read_text())
    workspace.set_param("finetune.model", str(base_model))
    workspace.set_param("download.demo.seed", 1)
    workspace.set_param("model.width", 16)
    assert "model.width: must be 32" in workspace.run("dvc", "repro", fails=True)
    workspace.set_param("model.width", 32)
    source = workspace.directory / "pipeline/datasets/demo.py"
    source.write_text(source.read_text().replace('"circle"', '"disc"'))
    workspace.run_repro("train_xe")
    assert workspace.read_json("data/vocab/vocabulary.json") == [*base_vocabulary, "disc"]
    training = workspace.read_json("data/models/seed-1/xe/model.json")["training"]
    assert [record["phase"] for record in training] == ["xe", "scst", "xe"]
    fine_tuned_curve = pd.read_csv(workspace.directory / "plots/xe-seed-1.csv")
    base_curve = pd.read_csv(baseline.directory / "plots/xe-seed-1.csv")
    assert fine_tuned_curve["epoch"][0] == 0
    assert fine_tuned_curve["loss"][1] < base_curve["loss"][0] / 1.5


def test_editing_a_fusion_retrains_only_if_the_model_uses_it(workspace):
    fusions = workspace.directory / "pipeline/models/fusions"
    shutil.copyfile(fusions / "sequential.py", fusions / "custom.py")
    workspace.run_repro("train_xe")
    assert "xe: resuming at epoch 5" in workspace.log  # the finished model does not use it
    workspace.set_param("model.fusion", "custom")
    assert workspace.run_repro("train_xe") == ["train_xe@1"]
    assert workspace.read_json("data/models/seed-1/xe/model.json")["model"]["fusion"] == "custom"
    with (fusions / "custom.py").open("a") as file:
        file.write("EDITED = True\n")
    assert workspace.run_repro("train_xe") == ["train_xe@1"]
    assert "resuming" not in workspace.log


def test_two_processes_match_one_and_a_killed_worker_fails_its_stage(baseline, workspace):
    workspace.env["DUALCAP_PROCESSES"] = "2"
    shutil.rmtree(workspace.directory / ".work")
    workspace.set_param(
        "predict.beam_size", 128
    )  # three batches, which two processes cannot share evenly
    assert workspace.run("python", "-m", "stages.regions").count("Extracting 36 of 36") == 1
    workspace.run("python", "-m", "stages.predict")
    distributed_outputs = workspace.read_outputs()
    command = ["python", "-m", "stages.train_xe"]
    workspace.set_param("xe.max_epochs", 40)
    options = {
        "cwd": workspace.directory,
        "env": workspace.env,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with psutil.Popen(command, **options) as stage:
        assert any("epoch 1," in line for line in stage.stderr)
        workers = stage.children()
        workers[-1].kill()
        assert "all workers were terminated" in stage.communicate(timeout=60)[1]
    assert stage.returncode == 1 and not any(worker.is_running() for worker in workers)
    Workspace(workspace.directory).run("python", "-m", "stages.predict")
    assert workspace.read_outputs() == distributed_outputs


def test_clean_keeps_locked_unfinished_referenced_and_unknown_files(workspace):
    scratch = workspace.directory / ".work"
    original_outputs = workspace.read_outputs()
    [xe], [scst], [grids] = (
        scratch.glob(f"{name}-*/") for name in ("train_xe", "train_scst", "grids")
    )
    (scst / "finished").unlink()
    for name in ("predict/stale.json", "evaluate/busy.json", "notes/user.txt"):
        (scratch / name).parent.mkdir()
        (scratch / name).write_bytes(bytes(10**6))
    (grids / "old.npz").touch()
    (scratch / "report").symlink_to(workspace.directory / "data")
    with FileLock(scratch / "evaluate.lock"):
        assert "Would free" in workspace.run("dualcap", "clean", "--dry-run") and xe.exists()
        assert "a running stage" in workspace.run("dualcap", "clean")
        assert not any(path.exists() for path in (xe, scratch / "predict", grids / "old.npz"))
        assert (scst / "checkpoint.pt").exists()
        shutil.rmtree(workspace.directory / "data/grids")  # as DVC does before it runs the stage
        workspace.run("dualcap", "clean")
        assert "Extracting 0 of" in workspace.run("python", "-m", "stages.grids")
        workspace.run("dualcap", "clean", "--all")
    remaining = sorted(path.name for path in scratch.glob("*/"))
    # The report links to the files in report-images.
    assert remaining == ["evaluate", "notes", "report", "report-images"]
    assert workspace.read_outputs() == original_outputs
