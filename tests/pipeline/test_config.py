"""Validation, defaults and merging of params."""

import re

import pytest

from pipeline.common.errors import DualcapError
from pipeline.config import PipelineParams, fill_defaults, merge_params, parse_params


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": {"widht": 8}}, "model.widht: no such param. Did you mean width?"),
        ({"model": {"dcfe": {"sampling_factor": 0}}}, "model.dcfe.sampling_factor: Input should"),
        ({"model": {"dlct": {"link": "none"}}}, "model.dlct.link: no such param. Did you mean"),
        ({"modle": {}}, "modle: no such param. Did you mean model?"),
        ({"download": {"demo": {"zz": 1}}}, "download.demo.zz: no such param. Valid keys: seed"),
        ({"model": {"heads": 5}}, "model.width (96) must be a multiple of model.heads (5)"),
        ({"model": {"fusion": "pfca"}}, "model.fusion: 'pfca' is not one of: "),
        ({"model": {"dropout": 1}}, "model.dropout: Input should be less than 1, not 1"),
        ({"model": None}, "model: "),
        ({"predict": {"beam_size": 0}}, "predict.beam_size: "),
        ({"predict": {"beam_size": True}}, "predict.beam_size: "),
        ({"scst": {"beam_size": 1}}, "scst.beam_size: "),
        ({"scst": {"learning_rate": "fast"}}, "scst.learning_rate: "),
        ({"scst": {"learning_rate": float("nan")}}, "scst.learning_rate: "),
        ({"xe": {"rate_factors": []}}, "xe.rate_factors: "),
        ({"xe": {"warmup_epochs": 99}}, "xe: warmup_epochs (99.0) is more than max_epochs"),
        ({"seeds": [1, 1]}, "seeds: a seed is listed twice"),
        ({"xe": {"cosine_epochs": 2}}, "xe: the rate would be zero after cosine_epochs"),
        ({"xe": {"accumulation": 9}}, "xe: accumulation splits batch_images"),
        ({"predict": {"top_k": 5}}, "predict: top_k and top_p need method `sample`"),
        ({"grids": {"extractor": "none"}}, "model.fusion: pcfa fuses grids with regions"),
        ({"grids": {"extractor": "none"}, "regions": {"extractor": "none"}}, "must not be `none`"),
        (
            {"grids": {"resize": "crop"}, "model": {"encoder": "dlct"}},
            "grids.resize: DLCT cannot align cropped",
        ),
        ({"grids": {"extractor": "none"}, "model": {"encoder": "dlct"}}, "model.dlct.links: "),
        (
            {"predict": {"max_words": 101}, "evaluate": {"metrics": ["cider", "spice"]}},
            "predict.max_words: spice scores up to 100 words",
        ),
        ({"grids": {"detectron2": {"weights": "https://u:p@h.invalid/w"}}}, "would reach git"),
        ({"grids": {"detectron2": {"weights": "https://u:p/q@h.invalid/w"}}}, "would reach git"),
        ({"grids": {"extractor": "seeded", "precision": "bf16"}}, "has no bf16"),
        ({"seeds": []}, "seeds: "),
        ({"catalog": {"val_share": 0.95}}, "no images to train on"),
        ({"download": {"source": "folder"}}, "needs download.images"),
        ({"download": {"images": "photos"}}, "would ignore the paths"),
    ],
)
def test_invalid_param_is_refused_by_name(values, message):
    with pytest.raises(DualcapError, match=re.escape(message)):
        parse_params(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": {"widht": 8}}, "model.widht: no such param. Did you mean width?"),
        ({"model": {"dcef": {}}}, "model.dcef: no such param. Did you mean dcfe?"),
        ({"model": {"base": {}}}, "model.base: no such param"),
        ({"grids": {"resise": "crop"}}, "grids.resise: no such param. Did you mean resize?"),
        ({"scst": {"metod": "beam"}}, "scst.metod: no such param. Did you mean method?"),
        ({"evaluate": {"metric": []}}, "evaluate.metric: no such param. Did you mean metrics?"),
    ],
)
def test_misspelled_key_is_refused_when_extensions_are_skipped(values, message):
    with pytest.raises(DualcapError, match=re.escape(message)):
        parse_params(values, skip_extensions=True)


def test_omitted_key_takes_its_default():
    defaults = PipelineParams().model_dump()
    values = PipelineParams().model_dump(exclude={"model": {"width", "dcfe"}, "xe": {"patience"}})
    assert parse_params(values) == PipelineParams()
    assert fill_defaults(values) == fill_defaults({}) == defaults


def test_fill_defaults_does_not_merge_into_a_mapping_param():
    assert fill_defaults({"scst": {"reward": {"custom": 1.0}}})["scst"]["reward"] == {"custom": 1.0}


def test_fill_defaults_keeps_values_that_this_release_would_refuse():
    values = fill_defaults({"xe": {"removed": 1, "patience": -1}, "model": None})
    assert values["xe"] == PipelineParams().xe.model_dump() | {"removed": 1, "patience": -1}
    assert values["model"] is None


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"x": 1, "y": 2}, {"y": 3}, {"x": 1, "y": 3}),
        ({"x": 1}, {}, {"x": 1}),
        ([1, 2, 3], [4], [4]),
        ([1, 2], [], []),
        (5, None, None),
        ({"x": 1}, None, None),
        (None, {"x": 1}, {"x": 1}),
        (None, {}, {}),
        ("a", "/data/${broken/*[x]", "/data/${broken/*[x]"),
        ({"a/b*": 1}, {"a.b": 2}, {"a/b*": 1, "a.b": 2}),
    ],
)
def test_merge_params_merges_mappings_and_replaces_other_values(first, second, expected):
    layers = [{"section": {"key": value}} for value in (first, second)]
    original = repr(layers)
    assert merge_params(*layers) == {"section": {"key": expected}}
    assert repr(layers) == original
