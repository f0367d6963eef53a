import json
import re
from contextlib import nullcontext

import pytest

from pipeline.common.errors import DualcapError
from pipeline.config import PipelineParams
from stages.check import check_params

DEFAULT_MODEL = PipelineParams().model.model_dump()
CLIP = {"extractor": "clip"}
DETR = {"extractor": "detr"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": DEFAULT_MODEL | {"dropout": 0.3, "dlct": {"links": "none"}}}, None),
        ({"model": {"dcfe": {"sampling_factor": 1}}}, "model.dcfe: must be {'sampling_factor': 1,"),
        ({"model": {}}, "'convolution': 'tokens'}, as in finetune.model"),
        ({"model": {"encoder": "custom"}}, "needs the encoder 'custom'"),
        (
            {"features": {"grids": CLIP, "regions": DETR | {"max_regions": 20}}},
            "max_regions: must be 20",
        ),
        ({"features": {"grids": CLIP | {"precision": "bf16"}}}, "grids.precision: must be bf16"),
        ({"features": {"grids": CLIP}}, "regions.extractor: must be none"),
        ({"features": {"grids": CLIP | {"pool_size": 7}}}, "pool_size: must be 7"),
        ({"tokenizer": "unicode"}, "tokenizer: must be unicode"),
        ({"tokenizer": "unicode"}, "To train from scratch, set finetune.model to presets/unused"),
        ({"model": None}, "is not a model that this code can read"),
    ],
)
def test_params_must_match_the_base_model(tmp_path, change, message):
    manifest = {"model": DEFAULT_MODEL, "features": {"grids": CLIP, "regions": DETR}} | change
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(DualcapError, match=re.escape(message)) if message else nullcontext():
        assert check_params({"finetune": {"model": str(tmp_path)}})


def test_missing_base_model_is_refused():
    with pytest.raises(DualcapError, match=r"finetune\.model: missing is not a model"):
        check_params({"finetune": {"model": "missing"}})
