"""Small models and synthetic features."""

import pytest
import torch

from pipeline.features.config import FeatureConfig
from pipeline.models.caption_model import CaptionModel
from pipeline.models.layers import Stream
from pipeline.models.params import ModelParams
from pipeline.text.vocabulary import PAD
from stages.cli.ablation_file import read_ablation
from stages.cli.presets import resolve_params

FEATURE_CONFIGS = {
    "regions": FeatureConfig(extractor="toy", width=10, boxes=True),
    "grids": FeatureConfig(extractor="toy", width=12, grid=[4, 4]),
}
TOY_PARAMS = {"width": 16, "heads": 2, "feed_forward_width": 24, "dcfe": {"sampling_factor": 2}}
DETERMINISTIC_PARAMS = {"dropout": 0.0, "dcfe": {"sampling_factor": 50}}  # every key is sampled


def list_ablation_rows():
    """Yield the name and the params of each row of both papers' ablation tables."""
    for paper in ("dcct", "dlct"):
        ablation = read_ablation(paper)
        for name, row in ablation.rows.items():
            yield f"{paper}-{name}", resolve_params(ablation.params, row.params)


ABLATION_ROWS = dict(list_ablation_rows())


def mark_slow_except(fast_cases, cases=ABLATION_ROWS):
    """Return `cases` as pytest params, of which all but `fast_cases` are marked slow."""
    assert set(fast_cases) <= set(cases)
    return [
        pytest.param(case, marks=[] if case in fast_cases else [pytest.mark.slow]) for case in cases
    ]


def create_toy_model(
    row="dcct-full", vocabulary_size=15, seed=0, feature_configs=FEATURE_CONFIGS, **overrides
):
    """Return a small model in eval mode, with the architecture of an ablation row."""
    torch.manual_seed(seed)
    row_params = ABLATION_ROWS[row]
    active_configs = {
        name: config
        for name, config in feature_configs.items()
        if row_params[name]["extractor"] != "none"
    }
    params = ModelParams(**row_params["model"] | TOY_PARAMS | overrides)
    model = CaptionModel(params, active_configs, vocabulary_size)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if "norm" in name:  # so that no normalization layer has its default affine transform
                tensor.add_(torch.rand_like(tensor) * 0.4 - 0.2)
    return model.eval()


def create_toy_boxes(*shape, generator=None):
    return torch.rand(*shape, 2, 2, generator=generator).sort(dim=-2).values.flatten(-2)


def create_toy_features(region_counts, cell_count=16, seed=0):
    """Return one image per region count. The padding is noise, which only the mask identifies."""
    generator = torch.Generator().manual_seed(seed)
    batch_size = len(region_counts)
    max_regions = max(1, *region_counts)
    grid_shape = (batch_size, cell_count, FEATURE_CONFIGS["grids"].width)
    region_shape = (batch_size, max_regions, FEATURE_CONFIGS["regions"].width)
    return {
        "grids": Stream(
            torch.randn(grid_shape, generator=generator),
            torch.ones(batch_size, cell_count, dtype=torch.bool),
        ),
        "regions": Stream(
            torch.randn(region_shape, generator=generator),
            torch.arange(max_regions) < torch.tensor(region_counts)[:, None],
            create_toy_boxes(batch_size, max_regions, generator=generator),
        ),
    }


def map_tensors(features, transform):
    return {
        name: Stream(*(transform(tensor) for tensor in stream if tensor is not None))
        for name, stream in features.items()
    }


def select_images(features, indices):
    return map_tensors(features, lambda tensor: tensor[indices])


class ToyFeatureLoader:
    """An in-memory `FeatureLoader` whose image ids are "0", "1" and so on."""

    def __init__(self, image_count, device="cpu"):
        self.device = torch.device(device)
        self.features = create_toy_features([index % 7 for index in range(image_count)])

    def prefetch(self, image_ids):
        pass

    def load_batch(self, image_ids):
        batch = select_images(self.features, [int(image_id) for image_id in image_ids])
        return map_tensors(batch, lambda tensor: tensor.to(self.device))


def compute_log_likelihood(model, memory, captions):
    """Return each caption's log-probability under teacher forcing: [batch, captions]."""
    valid_mask = captions != PAD
    log_probs = model.decoder.teacher_force(memory, captions)
    target_log_probs = log_probs.gather(1, captions[valid_mask][:, None])
    return torch.zeros(valid_mask.shape).masked_scatter(valid_mask, target_log_probs).sum(dim=-1)
