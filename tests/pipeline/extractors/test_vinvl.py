import functools

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import nms

from pipeline.common.errors import DualcapError
from pipeline.extractors.common.batching import extract_features
from pipeline.extractors.common.factory import copy_local_weights
from pipeline.extractors.common.params import RegionParams
from pipeline.extractors.common.pixels import convert_to_bgr
from pipeline.extractors.common.restore import restore_extractor
from pipeline.extractors.vinvl.boxes import filter_detections, generate_proposals
from pipeline.extractors.vinvl.extractor import PIXEL_MEAN_BGR, RegionExtractor, convert_detections
from pipeline.extractors.vinvl.network import HEAD_PREFIX, load_network
from tests.support.seeded_weights import (
    VINVL_REFERENCE_DIRECTORY,
    create_vinvl_state,
    get_vinvl_shapes,
)


@pytest.fixture(scope="module")
def save_checkpoint(tmp_path_factory):
    @functools.cache
    def save_once(*blocks):
        path = tmp_path_factory.mktemp("vinvl") / "seeded.pth"
        torch.save(create_vinvl_state(blocks), path)
        return path

    return save_once


def create_vinvl_extractor(path, max_regions=100, **params):
    return RegionExtractor(
        RegionParams(
            extractor="vinvl", local_weights=str(path), max_regions=max_regions, vinvl=params
        )
    )


@pytest.mark.slow
@pytest.mark.reference
@pytest.mark.parametrize("filter_id", [1, 2])
@pytest.mark.parametrize(
    "case", sorted(VINVL_REFERENCE_DIRECTORY.glob("*.npz")), ids=lambda path: path.name
)
def test_outputs_equal_those_of_the_official_code(save_checkpoint, case, filter_id):
    recorded = np.load(case)
    original_image = Image.open(case.with_suffix(".png")).convert("RGB")
    path = save_checkpoint(*recorded["blocks"])
    extractor = create_vinvl_extractor(path, filter=filter_id, proposals=int(recorded["proposals"]))
    image = extractor.preprocess(original_image)
    [pixels] = convert_to_bgr(image, PIXEL_MEAN_BGR, torch.device("cpu"))
    assert list(pixels.shape) == recorded["input_shape"].tolist()
    np.testing.assert_allclose(pixels[:, ::40, ::40], recorded["input_sample"], atol=1e-4)

    detections = extractor.detect_regions(image)
    arrays = convert_detections(detections, image.size)
    assert detections.labels.tolist() == recorded[f"filter{filter_id}_labels"].tolist()
    for name, actual, tolerance in [
        ("boxes", arrays["boxes"] * np.tile(original_image.size, 2), 1e-3),
        ("scores", arrays["scores"], 2e-5),
        ("features", arrays["features"][:, ::16], 2e-4),
    ]:
        np.testing.assert_allclose(
            actual, recorded[f"filter{filter_id}_{name}"], atol=tolerance, rtol=0
        )


@pytest.mark.slow
def test_extractor_handles_any_aspect_ratio_and_applies_max_regions(save_checkpoint):
    extractor = create_vinvl_extractor(save_checkpoint(1, 1, 2), max_regions=3, proposals=8)
    sizes = {(480, 640): (600, 800), (500, 500): (600, 600), (700, 100): (1001, 143)}
    assert {size: extractor.preprocess(Image.new("RGB", size)).size for size in sizes} == sizes
    [arrays] = extract_features(extractor, [Image.new("RGB", (9000, 2))], lambda image: image)
    assert arrays["features"].shape == (3, 2048)


@pytest.mark.slow
def test_restore_extractor_loads_the_converted_checkpoint(save_checkpoint, tmp_path):
    extractor = create_vinvl_extractor(save_checkpoint(1, 1, 2), max_regions=3, proposals=8)
    stored_keys = "extractor weights filter short_side proposals weights_sha256 blocks max_regions"
    assert list(extractor.feature_config.to_dict()) == stored_keys.split()
    (tmp_path / "weights").mkdir()
    copy_local_weights(extractor.params, tmp_path / "weights/regions")
    restored = restore_extractor(tmp_path, "regions", extractor.feature_config)
    assert restored.params.local_weights == str(tmp_path / "weights/regions/model.safetensors")
    assert restored.params.vinvl == extractor.params.vinvl


def create_constant_state(blocks):
    """Return a state dict of views of the scalar 1, so that its file is small."""
    return {key: torch.ones(()).expand(shape) for key, shape in get_vinvl_shapes(blocks).items()}


@pytest.mark.slow
def test_load_network_reads_the_published_checkpoint_format(tmp_path):
    state = {f"module.{key}": tensor for key, tensor in create_constant_state((3, 8, 36)).items()}
    checkpoint = {"model": state, "optimizer": {"state": {}}, "iteration": 60000}
    torch.save(checkpoint, tmp_path / "full.pth", _use_new_zipfile_serialization=False)
    network, blocks = load_network(tmp_path / "full.pth")
    assert blocks == [3, 8, 36]
    # With epsilon 0, fusing a BatchNorm whose tensors are all 1 leaves the weights unchanged.
    assert all(
        weight.unique().tolist() in ([0], [1]) for weight in network.body.layer3[35].parameters()
    )


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("backbone.body.layer3.1.bn2.running_var", None, "missing: .*layer3.1.bn2.running_var"),
        ("rpn.head.conv.bias", None, "missing: rpn.head.conv.bias"),
        (f"{HEAD_PREFIX}3.conv1.weight", torch.ones(1), "from a deeper network: .*layer4.3.conv1"),
        ("roi_heads.box.predictor.cls_score.bias", torch.ones(1849), r"is \[1849\], not \[1595\]"),
    ],
)
def test_load_network_rejects_a_mismatched_key(tmp_path, key, tensor, message):
    state = create_constant_state((1, 1, 2)) | {key: tensor}
    torch.save(
        {name: value for name, value in state.items() if value is not None},
        tmp_path / "mismatched.pth",
    )
    with pytest.raises(DualcapError, match=message):
        load_network(tmp_path / "mismatched.pth")


def test_load_network_ignores_extra_keys(tmp_path):
    extra = {"attribute.more.weight": torch.ones(1), "relation.predictor.0.bias": torch.ones(3)}
    torch.save(create_constant_state((1, 1, 2)) | extra, tmp_path / "extra.pth")
    assert load_network(tmp_path / "extra.pth")[1] == [1, 1, 2]


def test_generate_proposals_clamps_the_scale_and_keeps_empty_boxes():
    logits = torch.full((1, 1, 15), -9.0)
    deltas = torch.zeros(1, 1, 15, 4)
    logits[0, 0, :3] = torch.tensor([3.0, 2, 1])
    deltas[0, 0, 1, 2:] = 50
    deltas[0, 0, 2, 0] = -9
    first, clamped, outside = generate_proposals(logits, deltas, (9000, 9000), 3).tolist()
    assert first == [0, 0, 30, 19]
    assert clamped == pytest.approx([0, 0, 7 + 92 * 62.5 / 2, 7 + 48 * 62.5 / 2])
    assert outside == [0, 0, 0, 55]


def test_generate_proposals_decodes_only_the_top_6000_anchors():
    logits = torch.linspace(3, -3, 9000).view(20, 30, 15)
    deltas = torch.zeros(20, 30, 15, 4)
    deltas[..., 2:] = -9  # so small that none suppresses another
    assert len(generate_proposals(logits, deltas, (480, 320), 9000)) == 6000


def create_disjoint_boxes(box_count):
    return torch.tensor([[20.0 * index, 0, 20 * index + 9, 9] for index in range(box_count)])


@pytest.mark.parametrize("filter_id", [1, 2])
@pytest.mark.parametrize(("confident_count", "expected_count"), [(0, 10), (30, 30), (120, 100)])
def test_filter_detections_keeps_10_to_100_foreground_regions(
    filter_id, confident_count, expected_count
):
    probabilities = torch.tensor([[0.5, 0.1, 0.4]] * confident_count + [[0.9, 0.03, 0.07]] * 15)
    _, scores, labels = filter_detections(
        create_disjoint_boxes(len(probabilities)), probabilities.log(), filter_id
    )
    assert scores.tolist() == pytest.approx([0.4 if confident_count else 0.07] * expected_count)
    assert labels.tolist() == [2] * expected_count


def test_filter_2_drops_low_scores_and_inverted_boxes():
    probabilities = torch.tensor([[0.9981, 0.0019], [0.9979, 0.0021], [0.5, 0.5]])
    boxes = create_disjoint_boxes(3)
    boxes[2, 2] = boxes[2, 0] - 0.5
    assert filter_detections(boxes, probabilities.log(), 2)[0].tolist() == [1]


@pytest.mark.parametrize("seed", range(3))
def test_filter_1_equals_nms_within_each_class(seed):
    torch.manual_seed(seed)
    boxes = (torch.rand(80, 2, 2) * 100).sort(dim=1).values.flatten(1)
    boxes[:5, 2:] = boxes[:5, :2]
    logits = torch.randn(80, 6) * 3
    scores = torch.zeros(80, 6)
    for label, column in list(enumerate(logits.softmax(1).T))[1:]:
        kept_indices = nms(boxes, column, 0.3)
        scores[kept_indices, label] = column[kept_indices]
    kept, actual_scores, labels = filter_detections(boxes, logits, 1)
    assert kept.tolist() == scores.amax(1).argsort(descending=True)[: len(kept)].tolist()
    assert torch.equal(actual_scores, scores[kept, labels])
    assert len(kept) == (scores.amax(1) >= 0.2).sum()
