"""The `detectron2` extractor with seeded random weights, compared with DefaultPredictor."""

import pickle
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.common.errors import DualcapError
from pipeline.common.files import write_json
from pipeline.extractors.common.factory import create_extractor
from pipeline.extractors.common.params import GridParams, RegionParams
from pipeline.extractors.detectron2.config import load_config, resolve_weights_url
from pipeline.extractors.detectron2.params import Params
from stages.cli.presets import resolve_params
from tests.support.mini_coco import save_coco_image, use_coco
from tests.support.workspaces import STAGES, Workspace

pytestmark = [
    pytest.mark.detectron2,
    pytest.mark.skipif(not find_spec("detectron2"), reason="no detectron2: see docs/features.md"),
]

C4, FPN = (f"COCO-Detection/faster_rcnn_R_50_{variant}_1x.yaml" for variant in ("C4", "FPN"))
FAST_OPTIONS = ["INPUT.MIN_SIZE_TEST=192", "MODEL.RPN.POST_NMS_TOPK_TEST=40"]


@pytest.fixture(autouse=True)
def ignore_warnings():
    warnings.simplefilter("ignore")


@pytest.fixture(scope="module")
def image(real_data):
    return Image.open(sorted((real_data / "coco/photos").iterdir())[0]).convert("RGB")


def load_cpu_config(name, options=FAST_OPTIONS):
    config = load_config(Params(config=name, options=options), "regions")
    config.MODEL.DEVICE = "cpu"
    return config


def create_seeded_state_dict(name, logit_scale=1.0):
    """Return weights that keep activations near 1. `logit_scale` scales the class logits."""
    from detectron2.modeling import build_model

    torch.manual_seed(0)
    state = build_model(load_cpu_config(name)).state_dict()
    stem_scale = 1 if name == "X-101" else 1 / 60
    scales = {"stem": stem_scale, "conv3": 0.1, "cls_score": logit_scale, "bbox_pred": 0.3}
    scales |= {"anchor_deltas": 0.05, "objectness": 0.1}
    for key, tensor in state.items():
        if tensor.ndim > 1:
            scale = next((scale for part, scale in scales.items() if part in key), 1)
            tensor.normal_(0, scale * (2 / tensor[0].numel()) ** 0.5)
    return state


def save_in_release_format(name, state, directory):
    """Save pickled arrays as the model zoo does, or for X-101 a legacy torch file."""
    state = state | {"proposal_generator.anchor_generator.cell_anchors.0": torch.ones(15, 4)}
    if name == "X-101":
        state["roi_heads.attribute_predictor.attr_score.bias"] = torch.ones(400)
        checkpoint = {"model": state, "iteration": 89999}
        torch.save(checkpoint, directory / "X-101.pth", _use_new_zipfile_serialization=False)
        return directory / "X-101.pth"
    arrays = {key: tensor.numpy() for key, tensor in state.items()}
    (directory / "model_final.pkl").write_bytes(
        pickle.dumps({"model": arrays, "__author__": "test"})
    )
    return directory / "model_final.pkl"


def create_params(schema, name, weights, **values):
    detectron2 = {"config": name, "options": FAST_OPTIONS} | values.pop("detectron2", {})
    return schema(
        extractor="detectron2", local_weights=str(weights), detectron2=detectron2, **values
    )


@pytest.mark.parametrize(
    ("name", "logit_scale", "is_confident"),
    [(C4, 3, True), (C4, 0.1, False), ("X-101", 3, True), (FPN, 1, True)],
)
def test_regions_equal_those_of_default_predictor(tmp_path, image, name, logit_scale, is_confident):
    from detectron2.engine import DefaultPredictor

    weights = save_in_release_format(name, create_seeded_state_dict(name, logit_scale), tmp_path)
    extractor = create_extractor(create_params(RegionParams, name, weights, max_regions=100))
    [actual] = extractor.extract([extractor.preprocess(image)])

    config = load_cpu_config(name)
    config.MODEL.WEIGHTS = str(weights)
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.2 if is_confident else 0.0
    predictor = DefaultPredictor(config)
    hook_outputs = []
    heads = predictor.model.roi_heads
    last_module = heads.res5 if name == C4 else heads.box_pooler
    last_module.register_forward_hook(lambda *call: hook_outputs.append(call[2].mean((2, 3))))
    heads.box_predictor.register_forward_hook(
        lambda *call: hook_outputs.append(call[2][0].softmax(1))
    )
    expected = predictor(np.array(image)[..., ::-1])["instances"][: None if is_confident else 10]
    assert len(expected) > 10 if is_confident else expected.scores.max() < 0.2
    np.testing.assert_allclose(actual["scores"], expected.scores, atol=1e-4)
    boxes = actual["boxes"] * np.tile(image.size, 2)
    np.testing.assert_allclose(boxes, expected.pred_boxes.tensor, atol=1e-2)
    features, class_probabilities = hook_outputs
    score_errors = (class_probabilities[:, expected.pred_classes] - expected.scores).abs()
    proposal_indices = score_errors.argmin(dim=0)
    np.testing.assert_allclose(actual["features"], features[proposal_indices], atol=1e-3)
    assert features.shape[1] == (256 if name == FPN else 2048)


def test_x101_grids_equal_res5_without_dilation(tmp_path, image):
    from detectron2.engine import DefaultPredictor

    weights = save_in_release_format("X-101", create_seeded_state_dict("X-101"), tmp_path)
    extractor = create_extractor(create_params(GridParams, "X-101", weights))
    [actual] = extractor.extract([extractor.preprocess(image)])
    config = load_cpu_config("X-101", [*FAST_OPTIONS, "MODEL.RESNETS.RES5_DILATION=1"])
    config.MODEL.WEIGHTS = str(weights)
    predictor = DefaultPredictor(config)
    feature_maps = []
    predictor.model.backbone.register_forward_hook(
        lambda *call: feature_maps.append(call[2]["res5"][0])
    )
    predictor(np.array(image)[..., ::-1])
    assert min(feature_maps[0].shape[1:]) == 192 / 32
    expected = torch.nn.AdaptiveAvgPool2d(7)(feature_maps[0]).permute(1, 2, 0).reshape(49, 2048)
    np.testing.assert_allclose(actual["features"], expected, atol=1e-3)


def test_checkpoint_with_a_missing_key_is_rejected(tmp_path):
    state = create_seeded_state_dict(C4)
    del state["backbone.stem.conv1.norm.running_var"]
    weights = save_in_release_format(C4, state, tmp_path)
    with pytest.raises(DualcapError, match=r"missing: backbone\.stem\.conv1\.norm\.running_var"):
        create_extractor(create_params(RegionParams, C4, weights))


def test_configs_are_loaded_validated_and_mapped_to_weights(tmp_path):
    assert "/model_final_" in resolve_weights_url(Params(config=C4), "regions")
    (tmp_path / "in").mkdir()
    (tmp_path / "base.yaml").write_text("MODEL: {RESNETS: {DEPTH: 101}}")
    (tmp_path / "in/custom.yaml").write_text("_BASE_: ../base.yaml")
    custom = Params(config="in/custom.yaml", config_folder=str(tmp_path))
    assert load_config(custom, "regions").MODEL.RESNETS.DEPTH == 101
    with pytest.raises(DualcapError, match="no weights exist"):
        resolve_weights_url(custom, "regions")
    for invalid_values, message in [
        ({"config": "custom.yaml", "config_folder": str(tmp_path / "in")}, "each _BASE_"),
        ({"config": "no.yaml"}, "not available in Model Zoo"),
        ({"config": "COCO-Detection/retinanet_R_50_FPN_1x.yaml"}, "not a Faster R-CNN"),
        ({"options": ["MODEL.ATTRIBUTE_ON=True"]}, "ATTRIBUTE_ON"),
    ]:
        with pytest.raises(DualcapError, match=message):
            load_config(Params(**invalid_values), "regions")


def test_finetuning_requires_the_same_network(tmp_path):
    options = {"extractor": "detectron2", "detectron2": {"config": C4, "options": FAST_OPTIONS}}
    options["local_weights"] = str(
        save_in_release_format(C4, create_seeded_state_dict(C4), tmp_path)
    )
    features = {
        "grids": create_extractor(GridParams(**options)).feature_config.to_dict(),
        "regions": create_extractor(RegionParams(**options)).feature_config.to_dict(),
    }
    write_json(tmp_path / "model.json", {"model": resolve_params()["model"], "features": features})
    matching_values = {"grids": options, "regions": options, "finetune": {"model": str(tmp_path)}}
    resolve_params(matching_values)
    with pytest.raises(DualcapError, match=r"regions\.detectron2: .* has .*TOPK_TEST=40\n"):
        resolve_params(matching_values, {"regions": {"detectron2": {"options": FAST_OPTIONS[:1]}}})


def test_dlct_preset_runs_from_download_to_captions(server, tmp_path):
    workspace = Workspace(tmp_path / "new").init("--preset", "dlct")
    use_coco(workspace, server)
    weights = save_in_release_format("X-101", create_seeded_state_dict("X-101", 3), tmp_path)
    server.files["X-101.pth"] = weights.read_bytes()
    for stream in ("grids", "regions"):
        workspace.set_param(f"{stream}.detectron2.weights", f"{server.url}/X-101.pth")
        workspace.set_param(f"{stream}.detectron2.options", FAST_OPTIONS)
    workspace.shorten_training()
    assert "X-101.pth is reachable" in workspace.run("dualcap", "doctor")
    assert workspace.run_repro() == STAGES
    features = workspace.read_json("data/models/seed-1/scst/model.json")["features"]
    assert (features["grids"]["grid"], features["regions"]["width"]) == ([7, 7], 2048)
    assert "CIDEr" in workspace.read_json("metrics/test.json")["scst"]
    [first, *_] = workspace.read_json("data/predictions/scst-seed-1-test.json")
    image = save_coco_image(first["image_id"], tmp_path)
    actual = workspace.read_stdout(
        "dualcap", "caption", image, "--model", "data/captioners/scst-seed-1"
    )
    assert actual == f"{image}\t{first['caption']}\n"
