"""A user's metric as one file in pipeline/evaluation/metrics."""

import importlib
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from pipeline.common import extensions
from pipeline.common.errors import DualcapError
from pipeline.evaluation import metrics
from pipeline.evaluation.comparison import compare_systems
from pipeline.evaluation.metrics.registry import load_metric_class
from pipeline.evaluation.scoring import compute_statistics
from tests.support.workspaces import Workspace

from .samples import create_evaluation_set, create_system

METRIC_PATH = "pipeline/evaluation/metrics/brevity.py"
METRIC_SOURCE = '''\
from ...common.schema import BaseParams
from .base import MeanMetric


class Params(BaseParams):
    max_words: int = 8
    """The length of the longest caption that counts as short."""


class Metric(MeanMetric):
    score_keys = ("Short",)

    def score_captions(self, context):
        return [len(tokens) <= self.params.max_words for tokens in context.caption_tokens]
'''


@pytest.fixture
def install_metric(tmp_path, monkeypatch):
    """A function that makes this process find `source` as the metric `brevity`."""

    def install_source(source=METRIC_SOURCE):
        library = shutil.copytree(extensions.LIBRARY_DIRECTORY, tmp_path / "pipeline")
        (tmp_path / METRIC_PATH).write_text(source)
        monkeypatch.setattr(extensions, "LIBRARY_DIRECTORY", library)
        monkeypatch.setattr(
            metrics, "__path__", [*metrics.__path__, f"{library}/evaluation/metrics"]
        )
        importlib.invalidate_caches()

    yield install_source
    sys.modules.pop(f"{metrics.__name__}.brevity", None)
    load_metric_class.cache_clear()


def test_user_metric_works_in_evaluate_report_and_score(tiny_workspace, install_metric):
    install_metric()
    tiny_workspace.set_param("evaluate.metrics", ["brevity", "cider"])
    tiny_workspace.set_param("evaluate.brevity.max_words", 1000)
    tiny_workspace.run_stages("evaluate", "report")
    stored = tiny_workspace.read_json("metrics/val.json")
    assert list(stored["scst"]) == ["CIDEr", "Short"]
    assert stored["scst"]["Short"] == 100
    assert stored["intervals"]["scst"]["Short"] == [100, 100]
    assert stored["signatures"]["brevity"].startswith("brevity|max_words:1000|tokenizer:ptb|")
    table = pd.read_parquet(tiny_workspace.directory / "data/scores/val.parquet")
    assert set(table["Short"]) == {100}
    assert "<th>Short</th>" in (tiny_workspace.directory / "data/report.html").read_text()

    tiny_workspace.set_param("evaluate.brevity.max_words", 0)
    files = ["data/catalog/captions.parquet", "data/predictions/scst-seed-1-val.json"]
    result = tiny_workspace.run_dualcap("score", *files, "--metrics", "brevity", "--json")
    scores = json.loads(result.stdout)
    assert scores["Short"] == 0
    assert scores["signatures"]["brevity"] == stored["signatures"]["brevity"].replace(":1000", ":0")

    tiny_workspace.set_param("evaluate.brevity.max_words", "many")
    message = "evaluate.brevity.max_words: Input should be a valid integer"
    assert message in tiny_workspace.run_stages("evaluate", fails=True)
    assert (
        message
        in tiny_workspace.run_dualcap("score", *files, "--metrics", "Short", fails=True).output
    )


def test_user_metric_is_compared_only_with_equal_params(install_metric):
    install_metric()

    def create_scored_system(captions, max_words):
        params = {"brevity": {"max_words": max_words}}
        return create_system(captions, metrics=["brevity", "cider"], metric_params=params)

    a = create_scored_system(["a bird", "two blue cats", "one green hen"], max_words=2)
    b = create_scored_system(["a bird", "two cats", "hen"], max_words=2)
    result = compare_systems(a, b, top=0)["scores"]["Short"]
    assert (result["a"], result["b"]) == pytest.approx((100 / 3, 100))
    comparison = compare_systems(a, create_scored_system("abc", max_words=3), top=0)
    assert list(comparison["scores"]) == ["CIDEr"]
    assert "max_words:2 and brevity|max_words:3" in comparison["skipped_metrics"]["brevity"]


def test_context_has_ids_and_raw_text_for_each_system(install_metric, monkeypatch):
    install_metric()
    contexts = []

    def record_context(_, context):
        contexts.append(context)
        return [0] * len(context.captions)

    metric_class = load_metric_class("brevity")
    monkeypatch.setattr(metric_class, "score_captions", record_context)
    evaluation_sets = [create_evaluation_set([text], {"7": ["A Hen!"]}) for text in ("Hi.", "No")]
    compute_statistics(evaluation_sets, ["brevity"], "ptb")
    monkeypatch.setattr(metric_class, "depends_on_other_images", True)
    compute_statistics(evaluation_sets, ["brevity"], "ptb")
    assert [context.captions for context in contexts] == [("Hi.", "No"), ("Hi.",), ("No",)]
    assert contexts[0].image_ids == ("7", "7")
    assert contexts[1].references == (["A Hen!"],)
    assert contexts[1].reference_tokens == [[("a", "hen")]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('("Short",)', '"Short"', "set score_keys to a tuple"),
        ('"Short"', '"CIDEr"', "'CIDEr' of the metric brevity is already in use"),
        ('"Short"', '"caption"', "'caption' of the metric brevity is already in use"),
        ('"Short",', '"Short", "Long"', r"expected scores of shape \(3, 2\), got \(3, 1\)"),
        ("caption_tokens]", "caption_tokens[1:]]", r"shape \(3, 1\), got \(2, 1\)"),
        ("<= self.params.max_words", "* 2", r"from 0 to its max_score \(100\):\n  1: \[200"),
        ("<= self.params.max_words", "* -1", "from 0 to its max_score"),
        ("<= self.params.max_words", "* float('nan')", r"1: \[nan\]"),
    ],
)
def test_invalid_metric_is_rejected_with_the_cause(install_metric, old, new, message):
    install_metric(METRIC_SOURCE.replace(old, new))
    with pytest.raises(DualcapError, match=message):
        compute_statistics([create_evaluation_set("abc")], ["cider", "brevity"], "ptb")


def test_evaluate_stage_imports_no_torch(tiny_workspace):
    script = "import sys, stages.evaluate as stage; stage.main(); sys.exit('torch' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=tiny_workspace.directory)
    assert result.returncode == 0


@pytest.mark.slow
def test_user_metric_runs_in_dvc_and_compare_survives_its_removal(tmp_path):
    workspace = Workspace(tmp_path / "workspace").init("--preset", "tiny")
    workspace.run_repro("evaluate")
    workspace.commit()
    base_branch = workspace.run("git", "branch", "--show-current").strip()
    workspace.run("git", "switch", "--create", "extended")
    (workspace.directory / METRIC_PATH).write_text(METRIC_SOURCE)
    workspace.set_param("evaluate.metrics", ["cider", "brevity"])
    workspace.set_param("evaluate.brevity.max_words", 1000)
    assert "evaluate" in workspace.run_repro("evaluate")
    workspace.commit()

    # A results file is scored with the revision's params, not with those in params.yaml.
    workspace.set_param("evaluate.brevity.max_words", 0)
    results = "data/predictions/scst-seed-1-val.json"
    comparison = json.loads(
        workspace.read_stdout("dualcap", "compare", results, "extended", "--json")
    )
    assert (comparison["scores"]["Short"]["a"], comparison["scores"]["Short"]["b"]) == (100, 100)

    workspace.run("git", "switch", "--discard-changes", base_branch)
    output = workspace.run("dualcap", "compare", base_branch, "extended")
    assert f"brevity is not compared: this workspace has no {METRIC_PATH}" in output
    assert "| CIDEr" in output
