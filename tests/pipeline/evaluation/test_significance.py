"""Confidence intervals and paired tests."""

import json
from collections import defaultdict

import numpy as np
import pytest

from pipeline.evaluation import significance
from pipeline.evaluation.scoring import EvaluationSet, compute_corpus_scores, compute_statistics
from pipeline.evaluation.significance import compute_intervals, run_paired_test

from .samples import PYTHON_METRICS, create_evaluation_set


@pytest.fixture(scope="module")
def human_statistics(real_data):
    """The statistics of each COCO image's first two captions, against its other captions."""
    captions = defaultdict(list)
    for row in json.loads((real_data / "coco/captions_val2017.json").read_text())["annotations"]:
        captions[str(row["image_id"])].append(row["caption"])
    references = {image_id: texts[2:] for image_id, texts in captions.items()}
    evaluation_sets = [
        EvaluationSet({image_id: texts[index] for image_id, texts in captions.items()}, references)
        for index in (0, 1)
    ]
    return compute_statistics(evaluation_sets, PYTHON_METRICS, "ptb")


def select_rows(statistics, indices):
    return {name: rows[indices] for name, rows in statistics.items()}


@pytest.mark.slow
def test_false_positive_rate_is_5_percent_on_1000_images(human_statistics, monkeypatch):
    monkeypatch.setattr(significance, "PERMUTATION_COUNT", 400)
    rng = np.random.default_rng(0)
    expected = compute_corpus_scores(human_statistics[0])
    is_significant = []
    is_covered = []
    for _ in range(600):
        indices = rng.integers(5000, size=1000)
        swap_mask = rng.random((1000, 1)) < 0.5
        a, b = (select_rows(statistics, indices) for statistics in human_statistics)
        shuffled_a, shuffled_b = (
            {name: np.where(mask, a[name], b[name]) for name in a}
            for mask in (swap_mask, ~swap_mask)
        )
        results = run_paired_test([shuffled_a], [shuffled_b]).values()
        is_significant.append([result.p < 0.05 for result in results])
        intervals = compute_intervals([a]).items()
        is_covered.append([low < expected[key] < high for key, (low, high) in intervals])
    np.testing.assert_allclose(np.mean(is_significant, axis=0), 0.05, atol=0.025)
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.035)


@pytest.mark.slow
def test_intervals_cover_95_percent_on_100_images(human_statistics, monkeypatch):
    monkeypatch.setattr(significance, "PERMUTATION_COUNT", 0)
    expected_a, expected_b = map(compute_corpus_scores, human_statistics)
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(2000):
        indices = rng.integers(5000, size=100)
        a, b = (select_rows(statistics, indices) for statistics in human_statistics)
        intervals = compute_intervals([a]).items()
        differences = run_paired_test([a], [b]).items()
        is_covered.append(
            [low < expected_a[key] < high for key, (low, high) in intervals]
            + [row.low < expected_b[key] - expected_a[key] < row.high for key, row in differences]
        )
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.02)


@pytest.mark.parametrize("captions", [["a red bird"], ["a red bird", "no", "no"], ["x", "y", "z"]])
def test_intervals_contain_the_score_and_stay_in_its_range(captions):
    [statistics] = compute_statistics([create_evaluation_set(captions)], PYTHON_METRICS, "ptb")
    intervals = compute_intervals([statistics])
    for key, score in compute_corpus_scores(statistics).items():
        low, high = intervals[key]
        assert 0 <= low <= score <= high <= (1000 if key == "CIDEr" else 100)


def test_paired_test_detects_a_small_consistent_gain():
    scores = np.random.default_rng(0).exponential(0.8, size=200)
    baseline = np.column_stack([scores, np.ones(200)])
    [result] = run_paired_test([{"cider": baseline}], [{"cider": baseline * [1.01, 1]}]).values()
    assert result.p < 0.001
    assert 0 < result.low < result.b - result.a < result.high < 1.5
