"""Reading results and reference files."""

import json

import pytest

from pipeline.common.errors import DualcapError
from pipeline.evaluation.results import read_references, read_results
from pipeline.evaluation.scoring import build_signatures, compute_corpus_scores, compute_statistics

from .samples import PYTHON_METRICS

REFERENCES = {"1": ["A dog's\r\nred ball."], "2": ["Two cats, both asleep!"], "3": ["Rain."]}


def write_and_read_results(directory, *pairs):
    rows = [{"image_id": image_id, "caption": caption} for image_id, caption in pairs]
    (directory / "results.json").write_text(json.dumps(rows))
    return read_results(directory / "results.json", REFERENCES)


def test_subset_with_integer_and_string_ids_is_scored_on_its_own_references(tmp_path):
    subset = write_and_read_results(
        tmp_path, ("2", "two cats both asleep."), (1, "a DOG'S red ball")
    )
    scores = compute_corpus_scores(*compute_statistics([subset], PYTHON_METRICS, "ptb"))
    assert (scores["BLEU-4"], scores["CIDEr"]) == pytest.approx((100, 1000))
    original, unscored_image_edited, scored_image_edited = (
        build_signatures(subset._replace(references=REFERENCES | edit), PYTHON_METRICS, "ptb")
        for edit in ({}, {"3": ["new"]}, {"2": ["new"]})
    )
    assert original == unscored_image_edited != scored_image_edited


def test_file_with_only_empty_references_is_rejected(tmp_path):
    (tmp_path / "references.csv").write_text("image_id,caption\n1,\n2, \n")
    with pytest.raises(DualcapError, match="contains no captions"):
        read_references(tmp_path / "references.csv")


def test_duplicate_and_unknown_ids_are_listed(tmp_path):
    with pytest.raises(DualcapError, match=r"more than one caption:\n  1\n2 ids.*\n  8\n  x$"):
        write_and_read_results(tmp_path, (1, "a"), ("1", "b"), (8, "c"), ("x", "d"))
