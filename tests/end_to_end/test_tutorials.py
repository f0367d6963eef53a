"""The commands of docs/tutorials.md, as written, on the demo's scenes."""

import json
import random
import re
import shutil

import pandas as pd
import pytest

from pipeline.datasets.demo import draw_scene, generate_demo_dataset
from pipeline.datasets.params import DemoParams
from tests.support.feature_files import write_feature_file
from tests.support.imports import ROOT
from tests.support.workspaces import Workspace

pytestmark = pytest.mark.tutorial
on_second_worker = pytest.mark.xdist_group("tutorials")  # the first runs the group "demo"
TUTORIALS = re.split(r"\n## \d\. ", (ROOT / "docs/tutorials.md").read_text())
SET_ONE_EPOCH = "perl -pi -e 's/  max_epochs: .*/  max_epochs: 1/' params.yaml\n"


@pytest.fixture
def shared_demo_cache(demo, tmp_path_factory, monkeypatch):
    """Make new workspaces use the demo's DVC cache, so that its stages are restored."""
    config_directory = tmp_path_factory.mktemp("dvc-config")
    (config_directory / "config").write_text(f"[cache]\ndir = {demo.directory / '.dvc/cache'}\n")
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(config_directory))


@pytest.fixture
def run_tutorial(tmp_path):
    def run_code_blocks(number, before_repro=""):
        workspace = Workspace(tmp_path)
        text = TUTORIALS[number].replace("\ndvc repro\n", f"\n{before_repro}dvc repro\n")
        blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        scripts = (block.replace("--preset dcct", "--preset demo") for block in blocks)
        # `bash -e` ignores a failure on the left of &&.
        return "".join(
            workspace.run("bash", "-ec", script.replace(" && ", "\n")) for script in scripts
        )

    return run_code_blocks


@pytest.fixture
def image_ids(tmp_path):
    """Write 100 numbered images, and captions.csv as a spreadsheet exports it. Return the ids."""
    table = generate_demo_dataset(
        DemoParams(train_images=80, val_images=10, test_images=10), tmp_path / "photos"
    )
    names = {file: f"{number}.png" for number, file in enumerate(table["file"].unique())}
    for file, name in names.items():
        (tmp_path / "photos" / file).rename(tmp_path / "photos" / name)
    sheet = pd.DataFrame({"photo": table["file"].map(names), "caption": table["caption"]})
    sheet.to_csv(
        tmp_path / "captions.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )
    return range(len(names))


@on_second_worker
def test_custom_dataset_tutorial_captions_a_new_image(run_tutorial, image_ids, tmp_path):
    scene = draw_scene(random.Random(-1))
    scene.image.save(tmp_path / "new.jpg")
    [caption] = re.findall(r"new\.jpg\t(.+)", run_tutorial(3))
    assert re.search(r"shapes|circle|diamond|triangle|star", caption), caption
    # `small` from scratch, which has too few steps to learn these 80 images, scores about 60.
    assert Workspace(tmp_path / "birds").read_json("metrics/test.json")["scst"]["CIDEr"] > 100


@on_second_worker
def test_imported_features_tutorial_trains_on_each_file(run_tutorial, image_ids, tmp_path):
    write_feature_file(tmp_path / "features.tsv", "vinvl", image_ids)
    write_feature_file(tmp_path / "dlct.hdf5", "dlct", image_ids)
    run_tutorial(4)
    for name, streams in [("held", ["regions"]), ("both", ["regions", "grids"])]:
        model = Workspace(tmp_path / name).read_json("data/models/seed-1/scst/model.json")
        extractors = {stream: config["extractor"] for stream, config in model["features"].items()}
        assert extractors == dict.fromkeys(streams, "import")


@on_second_worker
def test_reproduction_tutorial_prints_the_test_scores(run_tutorial, shared_demo_cache):
    assert re.search(r"test scst .*\d\d\d\.\d", run_tutorial(1))


@on_second_worker
def test_branch_tutorial_retrains_without_extracting_and_compares(run_tutorial, shared_demo_cache):
    branch_output = run_tutorial(2).partition("Switched to a new branch")[2]
    assert re.findall(r"Running stage '(.+)'", branch_output)[0] == "train_xe@1"
    assert re.search(r"model\.width +\| +96 +\| +128", branch_output)


@on_second_worker
def test_data_versioning_tutorial_restores_the_data_of_each_branch(
    run_tutorial, image_ids, tmp_path
):
    params = DemoParams(seed=1, train_images=26, val_images=2, test_images=2)
    rows = generate_demo_dataset(params, tmp_path / "more-photos")[["file", "caption"]]
    rows.to_csv(tmp_path / "more-captions.csv", index=False, header=False)
    on_branch, _, on_main = run_tutorial(6).partition("Switched to branch 'main'")
    assert "Extracting 30 of 130 distinct images" in on_branch
    assert "Running stage" not in on_main
    assert re.search(r"images added +\| +30 ", on_main)
    assert re.search(r"captions added +\| +150 ", on_main)
    assert re.search(r"rescored on the \d+ shared images .* 0 only in A, [1-9]", on_main)
    assert re.search(r"split\.hash +sha256:\w+ +sha256:", on_main)
    workspace = Workspace(tmp_path / "versions")
    assert workspace.run("git", "status", "--porcelain") == ""
    raw = workspace.directory / "data/raw"
    assert len(list((raw / "photos").iterdir())) == len(image_ids)
    assert (raw / "captions.csv").read_bytes() == (tmp_path / "captions.csv").read_bytes()


@pytest.mark.xdist_group("demo")
def test_fusion_tutorial_compares_three_seeds(run_tutorial, shared_demo_cache):
    output = run_tutorial(5, SET_ONE_EPOCH)  # it trains six models
    assert re.search(r'model\.fusion +\| +"pcfa" +\| +"gated"', output)
    assert "B's SD over 3 seeds" in output


@on_second_worker
def test_sweep_tutorial_ends_in_a_latex_table_and_a_second_evaluation(tmp_path, skip_or_fail):
    if not shutil.which("pdflatex"):
        skip_or_fail("pdflatex is not on the PATH")
    params_by_prefix = {
        "": DemoParams(train_images=24, val_images=6, test_images=6),
        "other-": DemoParams(seed=1, train_images=4, val_images=2, test_images=2),
    }
    for prefix, params in params_by_prefix.items():
        rows = generate_demo_dataset(params, tmp_path / f"{prefix}photos")[["file", "caption"]]
        rows.to_csv(tmp_path / f"{prefix}captions.csv", index=False)
    # The blocks share a working directory. With --inspect, TensorBoard reads the logs and exits.
    script = "".join(re.findall(r"```sh\n(.*?)```", TUTORIALS[7], re.DOTALL))
    script = script.replace("--preset small", "--preset tiny").replace(" && ", "\n")
    script = script.replace("tensorboard --logdir", "tensorboard --inspect --logdir")
    shell = Workspace(tmp_path)
    shell.env["DUALCAP_CACHE"] = str(tmp_path / "cache")
    output = shell.run("bash", "-ec", script)
    workspace = Workspace(tmp_path / "sweep")

    assert output.count("Running stage 'grids'") == 1
    logged_runs = re.findall(r"tags are in \S+/(lr-\d)_xe[^=]+ train/loss\n", output)
    assert sorted(logged_runs) == ["lr-1", "lr-2", "lr-3"]
    assert re.search(r"\[lr-2\] +[\d.]+ +0\.0015 *\n", output)  # from `dvc exp show`
    assert re.search(r"\| Model +\| xe.learning_rate +\| +BLEU-1 ", output)

    table = (workspace.directory / "table.tex").read_text()
    rows = re.findall(r"^ (Low|Medium|High) +& ([\d.]+) .*&\D*([\d.]+)", table, re.MULTILINE)
    expected = [("Low", "0.0005"), ("Medium", "0.0015"), ("High", "0.005")]
    assert [row[:2] for row in rows] == expected
    assert rows[1][2] == f"{workspace.read_json('metrics/test.json')['scst']['CIDEr']:.1f}"
    assert rf"\textbf{{{max(float(row[2]) for row in rows)}}}" in table
    assert (workspace.directory / "paper.pdf").read_bytes().startswith(b"%PDF")

    results = json.loads((tmp_path / "other-results.json").read_text())
    assert len(results) == 2 and all(row["caption"] for row in results)
    assert re.search(r"on 2 images.*\| CIDEr +\| +\d", output, re.DOTALL)
