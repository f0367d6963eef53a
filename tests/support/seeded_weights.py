"""VinVL checkpoints with the real architecture and seeded random weights."""

import re
import zlib
from pathlib import Path

import numpy as np
import torch

VINVL_REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference" / "vinvl"


def get_vinvl_shapes(block_counts=(3, 8, 36)):
    shapes = {}
    for line in (VINVL_REFERENCE_DIRECTORY / "keys.txt").read_text().splitlines():
        name, shape = line.split()
        block = re.match(r"backbone\.body\.layer(\d)\.(\d+)", name)
        if not block or int(block[2]) < block_counts[int(block[1]) - 1]:
            shapes[name] = tuple(map(int, shape.split("x")))
    return shapes


def create_vinvl_state(block_counts):
    """Return the state dict that produced the reference outputs, without unused heads."""
    return {
        name: torch.from_numpy(_sample_weights(name, shape).astype(np.float32))
        for name, shape in get_vinvl_shapes(block_counts).items()
        if not re.search("^attribute|cell_anchors|predictor.bbox_pred", name)
    }


def _sample_weights(name, shape):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("running_var"):
        return rng.uniform(0.5, 1.5, shape)
    if len(shape) == 1 and name.endswith("weight"):
        return rng.uniform(0.5, 1.5, shape) * (0.3 if "bn3" in name else 1)
    if len(shape) == 1:
        return rng.normal(0, 0.1, shape)
    factors = {"stem": 1 / 60, "bbox_pred": 0.05, "cls_logits": 0.05, "cls_score": 0.8}
    factor = next((factor for part, factor in factors.items() if part in name), 1)
    return rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape) * factor
