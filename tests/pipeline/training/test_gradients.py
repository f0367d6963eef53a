"""A step's gradient under bf16, accumulation, clipping and data parallelism."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from pipeline.common import distributed
from tests.support.imports import ROOT
from tests.support.models import DETERMINISTIC_PARAMS, create_toy_model
from tests.support.training import (
    DEVICES,
    PAPER_ROWS,
    collect_deterministic_gradients,
    collect_gradients,
    create_trainer,
)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row", PAPER_ROWS)
def test_bf16_preserves_the_loss_within_1_percent_and_the_gradient_direction(tmp_path, row, device):
    def collect(precision):
        return collect_deterministic_gradients(
            tmp_path / precision, row, "xe", precision=precision, device=device
        )

    fp32_history, fp32_gradients = collect("fp32")
    bf16_history, bf16_gradients = collect("bf16")
    assert bf16_history[0]["loss"] == pytest.approx(fp32_history[0]["loss"], rel=0.01)
    assert not torch.equal(bf16_gradients, fp32_gradients)
    assert functional.cosine_similarity(bf16_gradients, fp32_gradients).min() > 0.98


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_scst_gives_every_weight_a_gradient(tmp_path, device):
    trainer = create_trainer(tmp_path / "checkpoint", "scst", precision="bf16", device=device)
    trainer.model.train()
    trainer.forward_backward(range(8), seed=0)
    assert all(weight.grad is not None for weight in trainer.model.parameters())
    assert trainer.model.decoder.output.weight.grad.any()


@pytest.mark.parametrize("phase", ["xe", "scst"])
def test_accumulation_matches_the_full_batch_gradient(tmp_path, phase):
    def collect(accumulation):
        return collect_deterministic_gradients(
            tmp_path / str(accumulation),
            "dlct-full",
            phase,
            accumulation=accumulation,
            batch_images=5,
        )

    assert_close(collect(2), collect(1), rtol=1e-3, atol=1e-4)


def test_clip_norm_limits_the_gradient_norm(tmp_path):
    _, gradients = collect_gradients(create_trainer(tmp_path / "checkpoint", clip_norm=0.01))
    assert gradients.norm(dim=1).tolist() == pytest.approx([0.01] * 9, rel=1e-3)


def collect_gradients_and_buffers(directory):
    """Use batches of 7 images and of 1, so that the ranks' shards are uneven and one is empty."""
    options = {"batch_images": 7, "accumulation": 2, "max_epochs": 1}
    results = []
    for row, phase in itertools.product(PAPER_ROWS, ("xe", "scst")):
        model = create_toy_model(row, **DETERMINISTIC_PARAMS)
        trainer = create_trainer(directory / f"{row}-{phase}", phase, model=model, **options)
        results.append((collect_gradients(trainer), list(model.buffers())))
    return results


@pytest.mark.slow
def test_two_ranks_match_a_single_process(tmp_path):
    output_directory = tmp_path / "distributed"
    output_directory.mkdir()
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, __file__, output_directory],
        check=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    expected = collect_gradients_and_buffers(tmp_path)
    for rank in (0, 1):
        assert_close(torch.load(output_directory / f"{rank}.pt"), expected, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":  # the script that test_two_ranks_match_a_single_process launches
    with distributed.init_process_group():
        directory = Path(sys.argv[1])
        results = collect_gradients_and_buffers(directory)
        torch.save(results, directory / f"{distributed.get_rank()}.pt")
