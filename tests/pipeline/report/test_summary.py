"""The report's hyperparameters and notices, from the training records of real runs."""

import pytest
import torch

from pipeline.generation.ensemble import Ensemble
from pipeline.report.summary import build_training_table, list_unchanged_weights
from stages.common import paths


def load_ensembles(workspace):
    return {
        phase: Ensemble.from_directory(
            workspace.directory / paths.get_model_directory(1, phase), torch.device("cpu")
        )
        for phase in paths.PHASES
    }


def test_notice_names_only_the_seed_whose_scst_kept_epoch_0(tiny_template):
    ensembles = load_ensembles(tiny_template)
    assert list(list_unchanged_weights(ensembles)) == []
    [member] = load_ensembles(tiny_template)["scst"].members
    record = member.training[-1]
    record |= {"seed": 2, "best": record["history"][0]}
    ensembles["scst"].members = [*ensembles["scst"].members, member]
    assert list(list_unchanged_weights(ensembles)) == [
        "SCST kept the XE weights for seed 2: no epoch raised the validation CIDEr."
    ]
    kept_epochs = build_training_table(ensembles)["SCST"]["Kept epoch"]
    assert kept_epochs == "1 of 1 (seed 1), 0 of 1 (seed 2)"


@pytest.mark.slow
def test_scaled_batch_size_and_skipped_scst_are_stated(tiny_workspace):
    overrides = {"xe.batch_images": 48, "xe.min_epoch_steps": 2, "xe.learning_rate": 0.01}
    tiny_workspace.shorten_training(**overrides, **{"scst.max_epochs": 0})
    tiny_workspace.run_stages("train_xe", "train_scst")
    ensembles = load_ensembles(tiny_workspace)
    cells = build_training_table(ensembles)["XE"]
    assert cells["Batch size"] == "12 (48 before min_epoch_steps)"
    assert cells["Learning rate"] == "0.005 (0.01 before min_epoch_steps)"
    assert list(list_unchanged_weights(ensembles)) == [
        "SCST kept the XE weights: scst.max_epochs is 0."
    ]
