"""The tiny preset's training curves against recorded values.

A failure means that the model, a loss, the schedule, the data order or a random draw changed. If
that was intended, copy the new values from plots/ after `dvc repro` with the tiny preset.
"""

import math
import shutil

import pandas as pd
import pytest
import torch

from stages.common import paths
from stages.common.scratch import SCRATCH_DIRECTORY

RECORDED_CURVES = {
    "xe": {
        "epoch": [1, 2, 3, 4],
        "loss": [3.2702, 2.1911, 1.5908, 1.2430],
        "val_CIDEr": [34.2982, 37.0272, 12.1632, 24.2782],
    },
    "scst": {"epoch": [0, 1], "reward": [math.nan, 97.0516], "val_CIDEr": [37.0272, 69.5726]},
}
RELATIVE_TOLERANCE = 5e-4  # covers other CPU kernels, and the curves' rounding to 4 decimals


@pytest.mark.parametrize("phase", RECORDED_CURVES)
def test_tiny_preset_reproduces_the_recorded_curve(cpu_workspace, phase):
    actual = pd.read_csv(cpu_workspace.directory / paths.get_curve_path(1, phase))
    expected = pd.DataFrame(RECORDED_CURVES[phase])
    pd.testing.assert_frame_equal(actual, expected, rtol=RELATIVE_TOLERANCE)


@pytest.fixture
def cpu_workspace(tiny_workspace, monkeypatch):
    """The tiny workspace, trained on the CPU: a GPU has other random draws."""
    if torch.cuda.is_available():
        monkeypatch.setenv("DUALCAP_DEVICE", "cpu")
        shutil.rmtree(tiny_workspace.directory / SCRATCH_DIRECTORY)  # cached shards and checkpoints
        tiny_workspace.run_stages("grids", "regions", "train_xe", "train_scst")
    return tiny_workspace
