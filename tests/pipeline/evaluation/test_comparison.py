"""Comparison of two systems."""

from dataclasses import replace

import pytest

from pipeline.common.errors import DualcapError
from pipeline.evaluation.comparison import System, compare_systems
from pipeline.evaluation.scoring import build_signatures
from stages.cli.compare import format_comparison

from .samples import PYTHON_METRICS, REFERENCES, create_evaluation_set, create_system


def test_changes_list_gains_then_losses():
    a = create_system(["a red bird", "no", "hen"])
    b = create_system(["red", "two blue cats", "hen"])
    changes = compare_systems(a, b, top=5)["changes"]
    assert [(row["image_id"], row["difference"] > 0) for row in changes] == [("2", 1), ("1", 0)]


def test_changes_show_the_captions_of_the_seed_that_changed():
    a = create_system(["no", "cats", "hen"])
    b = create_system(["a red bird", "cats", "hen"])
    [change] = compare_systems(a, replace(b, tables=a.tables + b.tables), top=5)["changes"]
    assert (change["a"], change["b"]) == ("no", "a red bird")


def test_references_with_equal_tokens_are_comparable():
    reformatted = REFERENCES | {"1": ["A red  bird."]}
    comparison = compare_systems(create_system("abc"), create_system("abc", reformatted), top=5)
    assert comparison["images"] == 3
    expected, actual = (
        build_signatures(create_evaluation_set("a", references), PYTHON_METRICS, "ptb")
        for references in (REFERENCES, reformatted)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"captions": "a"}, "share 1 of their 3 and 1 images"),
        ({"captions": "ab", "references": REFERENCES | {"2": ["cats"]}}, "1 images have different"),
        ({"captions": "abc", "tokenizer": "unicode"}, "different tokenizers"),
    ],
)
def test_incomparable_systems_are_rejected(arguments, message):
    with pytest.raises(DualcapError, match=message):
        compare_systems(create_system("abc"), create_system(**arguments), top=5)


def test_different_held_out_sets_are_rescored_on_the_shared_images():
    captions_a = ["a red hen", "blue cats", "one hen"]
    captions_b = ["a red bird", "two cats", "green hen"]
    expected = compare_systems(create_system(captions_a), create_system(captions_b), top=5)
    references_a = {"0": ["a red hen"]} | REFERENCES | {"4": ["two blue birds"]}
    references_b = REFERENCES | {"4": ["two birds"], "5": ["one red cat"]}
    a = create_system(["a hen", *captions_a, "birds"], references_a)
    b = create_system([*captions_b, "birds", "a cat"], references_b)
    excluded = {"only_in_a": ["0"], "only_in_b": ["5"], "different_references": ["4"]}
    actual = compare_systems(a, b, top=5)
    assert actual == expected | {"excluded_images": excluded}
    for table_format in ("markdown", "latex"):
        text = format_comparison(actual | {"a": "a", "b": "b", "split": "val"}, table_format)
        assert "rescored on the 3 shared images with equal references" in text
        assert "With fewer than 100 images, intervals can cover less than 95%" in text


def test_stored_metric_with_a_missing_module_or_another_variant_is_skipped():
    current = create_system("abc")
    signatures = build_signatures(create_evaluation_set("abc"), PYTHON_METRICS, "ptb")
    signatures["rouge"] = signatures["rouge"].replace("beta:1.2", "beta:1.25")
    signatures["deleted"] = "deleted|tokenizer:ptb"
    stored = System.from_stored_tables("stored", current.tables, signatures, {})
    comparison = compare_systems(stored, current, top=0)
    assert list(comparison["scores"]) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "CIDEr"]
    assert comparison["not_in_both"] == []
    text = format_comparison(comparison | {"a": "a", "b": "b", "split": "val"}, "markdown")
    assert "rouge is not compared: it was scored as rouge|beta:1.25|" in text
    assert "this workspace has no pipeline/evaluation/metrics/deleted.py" in text
