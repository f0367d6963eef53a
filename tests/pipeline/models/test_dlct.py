"""DLCT against outputs recorded from the official code, and edge cases that they omit."""

import math
import re
import zlib

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pipeline.common.errors import DualcapError
from pipeline.features.config import FeatureConfig
from pipeline.models import geometry
from pipeline.models.attention_context import TeacherForcingContext
from pipeline.models.caption_model import CaptionModel
from pipeline.models.layers import Stream, join
from pipeline.models.params import ModelParams
from stages.cli.presets import read_preset, resolve_params
from tests.support.imports import ROOT
from tests.support.models import FEATURE_CONFIGS, create_toy_features, create_toy_model

PRESET = resolve_params(read_preset("dlct"))["model"]
OFFICIAL_KEY_SUBSTITUTIONS = [  # applied in order to our state dict's keys
    (r"^inputs\.(\w+)s\.0", r"encoder.fc_\1"),
    (r"^inputs\.regions\.3", "encoder.layer_norm_region"),
    (r"^inputs\.grids\.3", "encoder.layer_nrom_grid"),
    (r"^encoder\.box_position", "box_embedding"),
    (r"layers\.(\d+)\.within\.(\w+)s", r"layers_\2.\1"),
    (r"layers\.(\d+)\.across\.regions", r"region2grid.\1"),
    (r"layers\.(\d+)\.across\.grids", r"grid2region.\1"),
    (r"feed_forward\.expand", "pwff.fc1"),
    (r"feed_forward\.reduce", "pwff.fc2"),
    (r"feed_forward\.add\.norm", "pwff.layer_norm"),
    (r"^(encoder.*)\.add\.norm", r"\1.lnorm"),
    (r"fusion\.add\.norm", "lnorm2"),
    (r"add\.norm", "lnorm1"),
    (r"^(encoder.*\d)\.(attention|add)", r"\1.mhatt.\2"),
    (r"(\d)\.(attention|add)", r"\1.self_att.\2"),
    (r"fusion\.", "enc_att."),
    (r"add\.inner\.norm", "layer_norm"),
    (r"attention\.(\w)\w+", r"attention.fc_\1"),
    (r"^decoder\.embedding", "decoder.word_emb"),
    (r"^decoder\.output", "decoder.fc"),
]


def draw_official_weight(name, shape):
    """Return the seeded weight that the outputs were recorded with, by its official key."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("bias"):
        values = rng.normal(0, 0.1, shape) + 4 * ("WGs" in name)
    elif len(shape) == 1:
        values = rng.uniform(0.5, 1.5, shape)
    else:
        values = rng.normal(0, shape[1] ** -0.5, shape)
    if "word_emb" in name:
        values = rng.normal(0, 1, shape)
    return torch.tensor(values, dtype=torch.float32)


def create_reference_weight(name, shape):
    """Return the official code's weight for one of our state dict's keys."""
    if name.startswith("encoder.relation"):
        heads = (f"encoder.WGs.{head}.{name.split('.')[-1]}" for head in range(shape[0]))
        return torch.cat([draw_official_weight(head, (1, *shape[1:])) for head in heads])
    for pattern, replacement in OFFICIAL_KEY_SUBSTITUTIONS:
        name = re.sub(pattern, replacement, name)
    return draw_official_weight(name, tuple(shape))


def create_feature_configs(width, side=7):
    return {
        "regions": FeatureConfig(extractor="toy", width=width),
        "grids": FeatureConfig(extractor="toy", width=width, grid=[side, side]),
    }


def run_encoder(model, features):
    """Return the streams that the encoder outputs during `model.encode`."""
    outputs = []
    with model.encoder.register_forward_hook(lambda _, __, output: outputs.append(output)):
        model.encode(features)
    return outputs[0]


@pytest.mark.reference
@pytest.mark.parametrize(
    "path",
    sorted((ROOT / "tests/reference/dlct").glob("*.npz")),
    ids=lambda path: path.name,
)
def test_dlct_matches_the_official_outputs(path):
    case = {name: torch.tensor(array) for name, array in np.load(path).items()}
    layer_count = int(case["layers"])
    batch_size, cell_count, width = case["grid"].shape
    side = math.isqrt(cell_count)
    size = {"encoder_layers": layer_count, "decoder_layers": layer_count, "feed_forward_width": 64}
    vocabulary_size = case["log_probs"].shape[-1]
    model = CaptionModel(
        ModelParams(**PRESET | size), create_feature_configs(width, side), vocabulary_size
    )
    shapes = {key: weight.shape for key, weight in model.state_dict().items()}
    model.load_state_dict({key: create_reference_weight(key, shapes[key]) for key in shapes})

    valid_mask = torch.arange(case["regions"].shape[1]) < case["region_count"][:, None]
    regions = Stream(case["regions"], valid_mask, case["boxes"])
    grids = Stream(case["grid"], valid_mask.new_ones(batch_size, cell_count))
    streams = run_encoder(model.eval(), {"regions": regions, "grids": grids})
    memory = model.decoder.precompute_memory(streams)
    length = case["tokens"].shape[1]
    positions = torch.arange(1, length + 1).repeat(batch_size)
    context = TeacherForcingContext(valid_mask.new_ones(batch_size, 1, length), valid_mask.device)
    log_probs = model.decoder(case["tokens"].flatten(), positions, memory, context)

    alignment = geometry.compute_alignment(case["boxes"], side, side)
    assert torch.equal(alignment[valid_mask], case["alignment"][valid_mask])
    nodes = join(streams.values())
    expected = case["encoder_output"][nodes.valid_mask]
    assert_close(nodes.tokens[nodes.valid_mask][:, ::8], expected, rtol=0, atol=1e-3)
    assert_close(log_probs, case["log_probs"].flatten(0, 1), rtol=0, atol=1e-3)


def test_preset_has_the_official_parameter_count():
    with torch.device("meta"):
        model = CaptionModel(ModelParams(**PRESET), create_feature_configs(2048), 10_201)
    assert (
        sum(weight.numel() for weight in model.parameters() if weight.requires_grad) == 63_008_264
    )


@pytest.mark.parametrize("side", [7, 9, 14])
def test_box_edge_on_a_cell_boundary_aligns_with_the_next_cell(side):
    extra_boxes = torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])
    boxes = torch.cat([geometry.compute_cell_boxes(side, side), extra_boxes])
    *cell_masks, image_mask, corner_mask = geometry.compute_alignment(boxes[None], side, side)[0]
    for index, actual in enumerate(cell_masks):
        row, column = divmod(index, side)
        expected = torch.zeros(side, side, dtype=torch.bool)
        expected[row : row + 2, column : column + 2] = True
        assert torch.equal(actual, expected.flatten())
    assert image_mask.all()
    assert corner_mask.nonzero().tolist() == [[side * side - 1]]


def test_geometry_supports_a_non_square_grid():
    assert_close(geometry.compute_cell_boxes(2, 4)[6], torch.tensor([0.5, 0.5, 0.75, 1]))
    alignment = geometry.compute_alignment(torch.tensor([[[0.3, 0.6, 0.6, 0.9]]]), 2, 4)
    assert alignment[0, 0].nonzero()[:, 0].tolist() == [5, 6]


def test_box_relations_without_offset_match_equation_4():
    boxes = torch.tensor([[[0, 0, 0.2, 0.4], [0.5, 0.1, 0.9, 0.3]]])
    actual = geometry.embed_box_relations(boxes, size_offset=0)
    relations = [math.log(0.6 / 0.2), math.log(1e-3), math.log(0.2 / 0.4), math.log(0.4 / 0.2)]
    angles = torch.tensor([100 * x / 1000 ** (k / 8) for x in relations for k in range(8)])
    assert_close(actual[0, 0, 1], torch.cat([angles.sin(), angles.cos()]), rtol=0, atol=1e-3)


def test_negative_relation_weight_is_clamped():
    model = create_toy_model("dlct-full")
    model.encoder.relation.weight.data.zero_()
    model.encoder.relation.bias.data = torch.tensor([-3.0, 2.0])
    self_biases = []
    model.encoder.layers[0].register_forward_pre_hook(lambda _, args: self_biases.append(args[1]))
    model.encode(create_toy_features([3]))
    assert_close(self_biases[0]["regions"][0, :, 0, 1], torch.tensor([1e-6, 2]).log())


@pytest.mark.parametrize(
    ("row", "expected_cells"),
    [
        ("dlct-full", [1, 2, 5, 6]),
        ("dlct-no-cra", [1, 2, 5, 6]),
        ("dlct-complete", list(range(16))),
        ("dlct-joint", list(range(16))),
        ("dlct-no-lcca", []),
        ("dcct-base-cascade", []),
    ],
)
def test_region_with_zero_features_affects_exactly_its_linked_cells(row, expected_cells):
    model = create_toy_model(row, encoder_layers=1)
    features = create_toy_features([1])
    features["regions"].tokens.zero_()
    features["regions"].boxes[0, 0] = torch.tensor([0.3, 0.1, 0.6, 0.4])
    with_region = run_encoder(model, features)["grids"].tokens[0]
    features["regions"].valid_mask.zero_()
    without_region = run_encoder(model, features)["grids"].tokens[0]
    is_affected = (with_region - without_region).abs().amax(1) > 1e-5
    assert is_affected.nonzero()[:, 0].tolist() == expected_cells


@pytest.mark.parametrize(
    ("row", "is_equivariant"),
    [("dlct-grids", True), ("dlct-grids-pe", False), ("dlct-grids-cra", False)],
)
def test_encoder_is_permutation_equivariant_only_without_positions(row, is_equivariant):
    model = create_toy_model(row)
    grids = create_toy_features([1])["grids"]
    output = run_encoder(model, {"grids": grids})["grids"].tokens
    flipped = run_encoder(model, {"grids": grids._replace(tokens=grids.tokens.flip(1))})["grids"]
    assert torch.allclose(output, flipped.tokens.flip(1), atol=1e-5) == is_equivariant


@pytest.mark.parametrize("row", ["dlct-full", "dlct-regions-pe", "dlct-no-cra"])
def test_geometry_rejects_regions_without_boxes(row):
    feature_configs = FEATURE_CONFIGS | {"regions": FEATURE_CONFIGS["regions"].replace(boxes=False)}
    with pytest.raises(DualcapError, match="need boxes"):
        create_toy_model(row, feature_configs=feature_configs)
