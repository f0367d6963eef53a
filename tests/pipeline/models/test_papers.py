"""The presets of the two papers, at full size."""

import math

import numpy as np
import pytest
import torch

from pipeline.config import PipelineParams
from pipeline.features.config import FeatureConfig
from pipeline.models.caption_model import CaptionModel
from pipeline.models.layers import Stream
from pipeline.text.corpus import Corpus
from pipeline.training.scst import SelfCritical
from pipeline.training.trainer import Trainer
from pipeline.training.xe import CrossEntropy
from stages.cli.presets import read_preset, resolve_params
from tests.support.models import create_toy_boxes

VOCABULARY_SIZE = 10_201


def load_preset(name):
    return PipelineParams(**resolve_params(read_preset(name)))


class RandomFeatureLoader:
    """Random features of the papers' shapes, for up to 2 images."""

    device = torch.device("cpu")

    def __init__(self, grid_side, grid_width):
        self.cell_count = grid_side**2
        self.grid_width = grid_width
        self.feature_configs = {
            "regions": FeatureConfig(extractor="toy", width=2048),
            "grids": FeatureConfig(extractor="toy", width=grid_width, grid=[grid_side, grid_side]),
        }

    def load_batch(self, image_ids):
        batch_size = len(image_ids)
        region_mask = torch.arange(50) < torch.tensor([50, 10])[:batch_size, None]
        boxes = create_toy_boxes(batch_size, 50)
        grids = torch.rand(batch_size, self.cell_count, self.grid_width)
        return {
            "regions": Stream(torch.rand(batch_size, 50, 2048), region_mask, boxes),
            "grids": Stream(grids, region_mask.new_ones(batch_size, self.cell_count)),
        }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "grid_side", "grid_width"), [("dcct", 9, 2560), ("dlct", 7, 2048)]
)
def test_full_size_preset_takes_an_xe_step_and_an_scst_step(tmp_path, name, grid_side, grid_width):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    preset = load_preset(name)
    feature_loader = RandomFeatureLoader(grid_side, grid_width)
    model = CaptionModel(preset.model, feature_loader.feature_configs, VOCABULARY_SIZE)
    corpus = Corpus.from_dict(
        {key: [rng.integers(4, VOCABULARY_SIZE, 11).tolist()] for key in "01"}
    )

    def draw_rewards(_, token_ids):  # an untrained model's CIDEr-D would be 0 for every caption
        return torch.from_numpy(rng.random(token_ids.shape[:2]))

    xe = CrossEntropy(preset.xe, corpus, feature_loader)
    scst = SelfCritical(preset.scst, corpus.image_ids, feature_loader, draw_rewards)
    checkpoint_path = tmp_path / "checkpoint.pt"
    for objective, params in [(xe, preset.xe), (scst, preset.scst)]:
        initial_weight = model.decoder.output.weight.clone()
        params = params.model_copy(update={"max_epochs": 1})
        state = Trainer(
            model, objective, params, validate=lambda _: 0, checkpoint_path=checkpoint_path, seed=1
        ).run()
        checkpoint_path.unlink()
        assert math.isfinite(state.best_record[objective.metric_name])
        # Adam's first update has the magnitude of the learning rate.
        max_update = (model.decoder.output.weight - initial_weight).abs().max().item()
        assert max_update == pytest.approx(params.compute_learning_rate(1, 1), rel=0.01)


@pytest.mark.parametrize("name", ["dcct", "dlct"])
def test_xe_schedule_matches_dcct_equation_30(name):
    params = load_preset(name).xe
    epochs = (1, 2, 3, 4, 10, 11, 12, 13, 40)
    actual = [params.compute_learning_rate(epoch, 0.01) for epoch in epochs]
    assert actual == pytest.approx([2.5e-5, 5e-5, 7.5e-5, 1e-4, 1e-4, 2e-5, 2e-5, 4e-6, 4e-6])


@pytest.mark.parametrize(("name", "expected"), [("dcct", [5e-6, 5e-6]), ("dlct", [5e-6, 5e-7])])
def test_scst_schedule_decays_after_epoch_11_only_for_dlct(name, expected):
    params = load_preset(name).scst
    assert [params.compute_learning_rate(epoch, 1) for epoch in (11, 12)] == pytest.approx(expected)
