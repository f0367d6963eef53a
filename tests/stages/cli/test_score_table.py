"""`dualcap table` on results files, and its score columns. test_dvc.py covers revisions."""

import csv
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from stages.cli.runs import Run
from stages.cli.score_table import tabulate_scores
from tests.pipeline.evaluation.samples import REFERENCES, create_system
from tests.support.in_process import InProcessWorkspace

IMAGE_COUNT = 20
REFERENCE_OPTION = ("--references", "references.json")


@pytest.fixture
def workspace(tmp_path):
    """A directory with references, and results files that are correct for some of the images."""

    def write_captions(name, correct_count, image_ids=range(IMAGE_COUNT)):
        rows = [
            {
                "image_id": index,
                "caption": f"a bird{index} on tree{index}" if index < correct_count else "a dog",
            }
            for index in image_ids
        ]
        (tmp_path / name).write_text(json.dumps(rows))

    write_captions("references.json", IMAGE_COUNT)
    write_captions("base.json", 4)
    write_captions("similar.json", 5)
    write_captions("lr=0.1.json", 18)
    write_captions("first-half.json", 4, range(10))
    write_captions("second-half.json", 18, range(10, IMAGE_COUNT))
    return InProcessWorkspace(tmp_path)


def read_csv_table(workspace, *arguments):
    result = workspace.run_dualcap("table", *arguments, *REFERENCE_OPTION, "--format", "csv")
    return list(csv.DictReader(result.stdout.splitlines())), result.output


def test_scores_and_p_values_equal_those_of_compare(workspace):
    rows, _ = read_csv_table(workspace, "base.json", "similar.json", "lr=0.1.json")
    assert [row["Model"] for row in rows] == ["base.json", "similar.json", "lr=0.1.json"]
    assert "Excluded images" not in rows[0]
    for row in rows[1:]:
        arguments = ["base.json", row["Model"], *REFERENCE_OPTION, "--json"]
        expected = json.loads(workspace.run_dualcap("compare", *arguments).stdout)["scores"]
        for key, result in expected.items():
            actual = (float(rows[0][key]), float(row[key]), float(row[f"{key} p"]))
            assert actual == (result["a"], result["b"], result["p"])


def test_rows_are_named_and_only_the_significant_one_is_marked(workspace):
    files = ["base.json", "similar.json", "lr=0.1.json"]
    names = ["--name=Base", "--name=Similar", "--name=Ours"]
    output = workspace.run_dualcap(
        "table", *files, *names, *REFERENCE_OPTION, "--scores", "cider, BLEU-4"
    ).stdout
    header, _, *rows = (re.findall(r"[^| ]+", line) for line in output.splitlines()[:5])
    assert header == ["Model", "CIDEr", "BLEU-4"]
    assert [row[:2] for row in rows] == [
        ["Base", "200.0"],
        ["Similar", "250.0"],
        ["Ours", "**900.0**‡"],
    ]


def test_single_row_has_no_bold_score_and_no_legend(workspace):
    output = workspace.run_dualcap("table", "base.json", *REFERENCE_OPTION).stdout
    assert "**" not in output and output.endswith("\n\nScores on 20 images.\n")


def test_different_held_out_sets_are_rescored_and_shown_in_a_column(workspace):
    rows, output = read_csv_table(workspace, "base.json", "lr=0.1.json", "first-half.json")
    assert [row["Excluded images"] for row in rows] == ["10", "10", "0"]
    assert rows[0]["CIDEr"] == rows[2]["CIDEr"]
    assert "Scores on 10 images. The held-out sets differ" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["first-half.json", "second-half.json"], "share 0 of their 20, 10 and 10 images"),
        (["similar.json", "--name", "a"], "once for each of the 2 rows, not 1 times"),
        (["--scores", "SPICE"], "BLEU-4,ROUGE-L,CIDEr, not 'SPICE'"),
        (["--split", "test"], "--split is for revisions"),
        (["--images", "."], "reads --images"),
        (["--metrics", "clipscore"], "pass their directory as --images"),
        (["missing.json"], "missing.json is not a results file"),
    ],
)
def test_invalid_arguments_are_rejected(workspace, arguments, message):
    result = workspace.run_dualcap("table", "base.json", *arguments, *REFERENCE_OPTION, fails=True)
    assert message in result.output


def test_row_has_the_mean_and_sample_deviation_of_its_seeds():
    seeds = [create_system(captions) for captions in (["a red bird", "b", "c"], ["a", "b", "hen"])]
    seed_scores = [seed.tables[0]["CIDEr"].mean() for seed in seeds]
    both = replace(seeds[0], tables=seeds[0].tables + seeds[1].tables)
    scores = tabulate_scores([Run(seeds[0]), Run(both)])
    single, cell = (cells["CIDEr"] for cells in scores.cells)
    expected = (np.mean(seed_scores), np.std(seed_scores, ddof=1))
    assert (cell.mean, cell.std) == pytest.approx(expected)
    assert single.std is None and "standard deviation over 2 seeds" in scores.note


def test_image_whose_references_differ_in_any_row_is_excluded_from_all():
    changed = create_system("abc", REFERENCES | {"3": ["a goat"]})
    scores = tabulate_scores([Run(create_system("abc")), Run(create_system("abc")), Run(changed)])
    assert scores.details == [{"Excluded images": 1}] * 3


def test_different_image_files_are_shown_in_a_column():
    runs = [
        Run(create_system("abc"), SimpleNamespace(read_split_hash=hashes.get), "val")
        for hashes in ({"val": "sha256:1"}, {"val": "sha256:2"})
    ]
    scores = tabulate_scores(runs)
    assert scores.details == [{"Split hash": "sha256:1"}, {"Split hash": "sha256:2"}]
    assert "differ in their image files" in scores.note


def test_metric_that_a_row_lacks_is_omitted_with_a_note():
    systems = [create_system("abc"), create_system("abc"), create_system("abc", metrics=["cider"])]
    scores = tabulate_scores(list(map(Run, systems)))
    assert list(scores.cells[0]) == ["CIDEr"]
    assert "Only some runs have bleu, rouge." in scores.note
