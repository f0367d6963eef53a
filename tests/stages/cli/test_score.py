"""`dualcap score`."""

import json

import pandas as pd
import pytest

from tests.support.in_process import InProcessWorkspace


@pytest.fixture
def workspace(tmp_path):
    rows = [("1", "val", "A red ball."), ("2", "val", "Two cats, asleep!"), ("3", "train", "Rain.")]
    table = pd.DataFrame(rows, columns=["image_id", "split", "caption"])
    table.to_parquet(tmp_path / "references.parquet")
    results = [{"image_id": 1, "caption": "rain"}, {"image_id": 2, "caption": "two cats asleep"}]
    (tmp_path / "results.json").write_text(json.dumps(results))
    return InProcessWorkspace(tmp_path)


def run_score(workspace, *options, fails=False):
    return workspace.run_dualcap(
        "score", "references.parquet", "results.json", *options, fails=fails
    )


def test_score_reads_a_catalog_and_writes_per_image_scores(workspace):
    options = ["--training", "references.parquet", "--per-image", "scores.parquet", "--json"]
    scores = json.loads(run_score(workspace, "--metrics", "ROUGE-L", *options).stdout)
    assert scores["ROUGE-L"] == 50
    assert scores["wording"]["novel_percent"] == 50  # only the train split counts as seen
    table = pd.read_parquet(workspace.directory / "scores.parquet")
    columns = ["image_id", "caption", "references", "ROUGE-L", "rouge_counts", "tokenizer"]
    assert list(table) == columns
    assert table["ROUGE-L"].tolist() == [0, 100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--metrics", "bleu,wer"],
            "takes some of bleu,cider,clipscore,meteor,rouge,spice, not 'bleu,wer'",
        ),
        (["--metrics", ","], "--metrics takes some of"),
        (
            ["--metrics", "clipscore"],
            "clipscore needs the images: pass their directory as --images",
        ),
        (["--metrics", "bleu", "--images", "."], "None of the metrics bleu reads --images"),
        (["--metrics", "clipscore", "--images", "."], "2 of the 2 images are not in"),
        (["--per-image", "scores.csv"], "must name a .parquet file"),
        (["--per-image", "references.parquet"], "would overwrite references.parquet"),
    ],
)
def test_invalid_option_is_rejected(workspace, options, message):
    assert message in run_score(workspace, *options, fails=True).output
