import csv
import io
import os
import signal
import subprocess
from unittest.mock import patch

import pytest

from stages.cli.ablate import build_overrides
from stages.cli.presets import resolve_params
from stages.cli.runs import Run
from stages.cli.tables import Table, render_table
from tests.pipeline.evaluation.samples import create_system
from tests.support.in_process import InProcessWorkspace


@pytest.fixture
def workspace(tmp_path):
    return InProcessWorkspace(tmp_path / "new").init("--preset", "tiny")


def run_rows(workspace, *rows):
    """Return the table's rows and the log."""
    command = ["dualcap", "ablate", "dcct", "--format", "csv", *(f"--row={row}" for row in rows)]
    process = subprocess.run(
        command, cwd=workspace.directory, env=workspace.env, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return list(csv.DictReader(io.StringIO(process.stdout))), process.stderr


@pytest.mark.slow
def test_rows_run_as_experiments_and_reuse_features_and_finished_rows(workspace):
    with subprocess.Popen(
        ["dualcap", "ablate", "dcct", "--row=base-grids"],
        stderr=subprocess.PIPE,
        cwd=workspace.directory,
        env=workspace.env,
        start_new_session=True,
        # Tests that were started in the background ignore SIGINT, and their children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as interrupted:
        assert any(b"xe: epoch 1" in line for line in interrupted.stderr)
        os.killpg(interrupted.pid, signal.SIGINT)  # as Ctrl-C does
        assert b"Traceback" not in interrupted.stderr.read()
    assert interrupted.returncode
    assert not list(workspace.directory.glob(".dvc/tmp/exps/standalone/tmp*"))

    [first_row], log = run_rows(workspace, "base-grids")
    assert "xe: resuming" in log
    assert first_row["Model"] == "Base (grids)"
    assert first_row["Paper's CIDEr (COCO)"] == "122.6"
    assert 0 < float(first_row["BLEU-1 (val, XE)"]) <= 100
    assert not list(workspace.directory.glob(".work/regions-*"))  # the row has no regions

    rows, log = run_rows(workspace, "base-grids", "dcfe-sequential")
    assert rows[0].items() >= first_row.items()
    assert rows[0]["CIDEr (val, XE) p"] == "" and 0 < float(rows[1]["CIDEr (val, XE) p"]) <= 1
    assert rows[1]["CIDEr (val, XE)"] != first_row["CIDEr (val, XE)"]
    expected_runs = {"grids": 0, "regions": 1, "train_xe@1": 1}
    assert {
        stage: log.count(f"Running stage '{stage}'") for stage in expected_runs
    } == expected_runs
    assert len(workspace.run("dvc", "exp", "list", "--name-only").split()) == 2
    assert workspace.run("git", "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("arguments", "overrides", "message"),
    [
        (["dlcx"], {}, "There are: dcct, dlct"),
        (["dcct", "--row", "ful"], {}, "no row 'ful'"),
        (["dlct"], {"grids.extractor": "clip", "grids.resize": "crop"}, "cropped cells"),
        (["dlct"], {"scst.max_epochs": 0}, "after SCST"),
        (["dcct"], {"regions.extractor": "none", "model.fusion": "cascade"}, "needs regions"),
    ],
)
def test_invalid_table_is_refused_before_any_row_runs(workspace, arguments, overrides, message):
    for name, value in overrides.items():
        workspace.set_param(name, value)
    assert message in workspace.run_dualcap("ablate", *arguments, fails=True).output
    assert not (workspace.directory / ".work").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rows: {}", "rows: Dictionary should have at least 1 item"),
        ("phase: xe", "rows: Field required"),
        ("rows: [a, b]", "rows: Input should be a valid dictionary"),
        ("rows: {a: 1}", "rows.a: must be a mapping with the keys label, params, paper"),
        ("rows: {a: {model: {width: 8}}}", "rows.a: no such key 'model'. There are: label, params"),
        ("{phase: rl, rows: {a: }}", "phase: Input should be 'xe' or 'scst'"),
        ("rows: {a: {paper: [1]}}", "rows.a.paper has 1 scores, but paper_columns has 0 names"),
        ("rows: {a: , b: {params: {model.widht: 8}}}", "model.widht: no such param. Did you mean"),
        ("rows: {a: {params: {scst.reward: {clip: 1}}}}", "scst.reward omits cider"),
        ("rows: {a: , b: {params: {model: 8}}}", "With row b, params.yaml is invalid"),
        ("rows: {a: , b: {params: {seeds.first: 8}}}", "With row b, params.yaml is invalid"),
        ("rows: {a: , b: {params: {tokenizer: unicode}}}", "The rows differ in `tokenizer`"),
        ("rows: {a: , a: }", "is not valid YAML"),
    ],
)
def test_invalid_ablation_file_is_refused_before_any_row_runs(
    tiny_template, tmp_path, content, message
):
    path = tmp_path / "own.yaml"
    path.write_text(content)
    with patch("stages.cli.ablate._run_experiment", side_effect=AssertionError):
        assert message in tiny_template.run_dualcap("ablate", path, fails=True).output


def test_own_ablation_file_needs_only_rows_and_cites_no_paper(tiny_workspace, monkeypatch):
    tiny_workspace.set_param("regions.extractor", "none")
    tiny_workspace.set_param("model.fusion", "cascade")
    (tiny_workspace.directory / "plots/my sweep.yml").write_text(
        "rows:\n  as is:\n  1e-3: {label: Low & slow, params: {xe.learning_rate: 1e-3}}\n"
    )
    experiments = {}

    def record_experiment(name, commit, overrides):
        experiments[name] = overrides
        return name

    monkeypatch.setattr("stages.cli.ablate._run_experiment", record_experiment)
    monkeypatch.setattr(
        "stages.cli.ablate.load_revision_run", lambda name, split: Run(create_system("abc"))
    )
    output = tiny_workspace.run_dualcap(
        "ablate", "my sweep.yml", cwd=tiny_workspace.directory / "plots"
    ).stdout
    assert experiments == {"my-sweep-as-is": [], "my-sweep-0-001": ["++xe.learning_rate=0.001"]}
    assert "| as is " in output and "| Low & slow " in output and "CIDEr (val, SCST)" in output
    assert "paper" not in output.lower()


def test_overrides_skip_a_section_that_neither_side_has():
    values = resolve_params()
    del values["model"]["dlct"]
    assert build_overrides(values, values) == []


def test_override_of_a_mapping_sets_every_entry():
    """params.yaml may omit the mapping, and one entry alone would then replace its default."""
    current = resolve_params({})
    values = resolve_params(current, {"scst": {"reward": {"clip": 2.0}}})
    assert build_overrides(values, current) == ["++scst.reward.cider=1.0", "++scst.reward.clip=2.0"]


def test_table_renders_as_markdown_and_latex():
    table = Table("A note.", [{"Model": "A & B_1", "CIDEr": 61.26}])
    assert "| A & B_1 |    61.3 |\n\nA note." in render_table(table, "markdown")
    assert r"A \& B\_1 &    61.3 \\" in render_table(table, "latex")
