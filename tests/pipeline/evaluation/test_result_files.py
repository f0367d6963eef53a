"""Reading results files, and matching their ids to the references. Inputs are in tests/cases."""

import json

import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.evaluation.results import read_references, read_results
from stages.cli.score import format_scores, score_file
from tests.support.cases import CASE_DIRECTORY, CASES, load_expected


def score_case(name):
    paths = [CASE_DIRECTORY / name / file for file in CASES[name]["score"]]
    return score_file(*paths, ["bleu", "rouge"], "ptb", None, None)


@pytest.mark.parametrize("name", [name for name in CASES if "references" in load_expected(name)])
def test_score_case_pairs_results_with_references(name):
    references, results = (CASE_DIRECTORY / name / file for file in CASES[name]["score"])
    evaluation_set = read_results(results, read_references(references))
    expected = load_expected(name)
    # `evaluation_set` is keyed by the references' ids, and expected.json by the results' ids.
    assert [
        (text, evaluation_set.references[key]) for key, text in evaluation_set.captions.items()
    ] == [(text, expected["references"][key]) for key, text in expected["results"].items()]


def test_null_results_are_listed():
    with pytest.raises(DualcapError, match=r"2 captions are null.*:\n  2\n  3$"):
        score_case("null-predictions-score")


@pytest.mark.parametrize("image_count", [99, 100])
def test_intervals_below_100_images_have_a_caveat(image_count):
    text = format_scores(score_case("empty-results-score") | {"images": image_count})
    assert ("can cover less than 95%" in text) == (image_count < 100)


def test_results_without_words_are_reported():
    assert "2 results have no words" in format_scores(score_case("empty-results-score"))


def match_results(directory, references, names, key="image_id"):
    rows = [{key: name, "caption": str(index)} for index, name in enumerate(names)]
    (directory / "results.json").write_text(json.dumps(rows))
    captions = read_results(directory / "results.json", references).captions
    return sorted(captions, key=captions.get)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([1, 2.0], ["1", "2"]),
        (["0003.jpg", "0001.jpg"], ["1", "2"]),
        (["0003", "0001"], ["1", "2"]),
        (["/home/me/images/0003.jpg", "/home/me/images/0001.jpg"], ["1", "2"]),
        (["../images/0001.jpg"], ["2"]),
    ],
)
@pytest.mark.parametrize("key", ["image_id", "image"], ids=["coco", "caption --json"])
def test_results_match_images_by_id_or_file(tmp_path, names, expected, key):
    references = read_references(CASE_DIRECTORY / "coco-filename-key/annotations.json")
    assert match_results(tmp_path, references, names, key) == expected


def test_results_match_the_id_column_of_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("image_id,file_name,caption\n1,2.jpg,A dog\n2,1.jpg,A cat")
    references = read_references(tmp_path / "a.csv")
    assert match_results(tmp_path, references, [1, 2]) == ["2.jpg", "1.jpg"]


def test_results_match_the_files_of_a_catalog(tmp_path):
    table = pd.DataFrame({"image_id": ["1", "2"], "file": ["2.jpg", "1.jpg"], "caption": "A dog"})
    table[["image_id", "caption"]].to_parquet(tmp_path / "captions.parquet")
    table[["image_id", "file"]].to_parquet(tmp_path / "images.parquet")
    references = read_references(tmp_path / "captions.parquet")
    assert match_results(tmp_path, references, ["images/1.jpg"], "image") == ["2"]


@pytest.mark.parametrize(
    ("ids", "names", "message"),
    [
        (["cats/1.jpg", "dogs/1.jpg"], [1], "1 ids match several images"),
        (["1.jpg"], ["cats/1.jpg", "dogs/1.jpg"], "2 ids are not in the references"),
        (["cats/1.jpg"], ["dogs/1.jpg"], "1 ids are not in the references"),
    ],
)
def test_ambiguous_result_ids_are_rejected(tmp_path, ids, names, message):
    with pytest.raises(DualcapError, match=message):
        match_results(tmp_path, {key: ["A dog"] for key in ids}, names)


def test_image_with_only_rejected_references_is_not_scored(tmp_path):
    (tmp_path / "a.csv").write_text("id,caption,is_rejected\n1,A dog,False\n2,asdf,True")
    assert match_results(tmp_path, read_references(tmp_path / "a.csv"), [1, 2]) == ["1"]


@pytest.mark.parametrize(
    "metadata", [{"captions": ["A dog", "A cat"]}, {"image": {"width": 1}}, {"is_val": True}]
)
def test_other_keys_of_coco_results_are_ignored(tmp_path, metadata):
    path = tmp_path / "results.json"
    path.write_text(json.dumps([{"image_id": 1, "caption": "A fox"} | metadata]))
    assert read_results(path, {"1": ["A dog"]}).captions == {"1": "A fox"}
