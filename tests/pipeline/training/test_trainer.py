"""The training loop: learning, resumption, early stopping, the schedule and the EMA."""

import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pipeline.common.errors import DualcapError
from pipeline.training import trainer as trainer_module
from tests.support.models import create_toy_model, mark_slow_except
from tests.support.training import DEVICES, PAPER_ROWS, create_trainer


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "checkpoint.pt"


def train_to_completion(trainer):
    """Return the history, the best weights, and the optimizer's state after the last step."""
    history = trainer.run().history
    return history, trainer.model.state_dict(), trainer.optimizer.state_dict()["state"]


def record_batches(trainer, interrupt_at=None):
    """Return a list that receives each step's batch. Step `interrupt_at` is interrupted."""
    batches = []
    compute_loss = trainer.objective.compute_loss

    def record_batch(model, batch, compiled):
        if len(batches) == interrupt_at:
            raise KeyboardInterrupt
        batches.append(batch)
        return compute_loss(model, batch, compiled)

    trainer.objective.compute_loss = record_batch
    return batches


class ScriptedValidator:
    """Returns the given scores in order, and records the weights that it validates."""

    def __init__(self, scores):
        self.scores = iter(scores)
        self.state_dicts = []

    def __call__(self, model):
        self.state_dicts.append({key: value.clone() for key, value in model.state_dict().items()})
        return next(self.scores)


def assert_identical(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_xe_halves_the_loss_and_scst_raises_the_reward(tmp_path, device):
    options = {"patience": 99, "device": device, "batch_images": 4}
    xe = create_trainer(tmp_path / "xe", max_epochs=25, learning_rate=0.02, **options)
    history = xe.run().history
    assert history[-1]["loss"] < history[0]["loss"] / 2
    scst = create_trainer(
        tmp_path / "scst", "scst", model=xe.model, max_epochs=20, learning_rate=3e-4, **options
    )
    rewards = [record["reward"] for record in scst.run().history[1:]]
    assert np.mean(rewards[-5:]) > 1.1 * np.mean(rewards[:5])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row", mark_slow_except(PAPER_ROWS))
def test_ablation_row_learns_in_xe_and_is_updated_by_scst(tmp_path, row, device):
    # Increasing validation scores make each phase keep its last epoch.
    options = {"device": device, "validate": ScriptedValidator(itertools.count())}
    model = create_toy_model(row)
    schedule = {"learning_rate": 0.02, "max_epochs": 10, "batch_images": 4}
    history = create_trainer(tmp_path / "xe", model=model, **schedule, **options).run().history
    assert history[-1]["loss"] < 0.7 * history[0]["loss"]
    xe_weights = model.decoder.output.weight.clone()
    scst = create_trainer(tmp_path / "scst", "scst", model=model, max_epochs=1, **options)
    assert 0 < scst.run().history[-1]["reward"] <= 1000  # 100 times CIDEr-D's range
    assert not torch.equal(model.decoder.output.weight, xe_weights)


@pytest.mark.parametrize("phase", ["xe", "scst"])
@pytest.mark.parametrize("options", [{}, {"average_decay": 0.7, "clip_norm": 0.1}])
@pytest.mark.slow
def test_resumed_run_is_identical_to_an_uninterrupted_run(tmp_path, monkeypatch, phase, options):
    expected = train_to_completion(create_trainer(tmp_path / "uninterrupted", phase, **options))
    for interrupt_at in (1, 3, 5):
        path = tmp_path / f"interrupted-{interrupt_at}"
        interrupted = create_trainer(path, phase, **options)
        record_batches(interrupted, interrupt_at)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(trainer_module, "CHECKPOINT_INTERVAL_SECONDS", 0)
            interrupted.run()
        resumed = create_trainer(path, phase, model=create_toy_model(seed=5), **options)
        batches = record_batches(resumed)
        assert_identical(train_to_completion(resumed), expected)
        assert len(batches) == 9 - interrupt_at


@pytest.mark.parametrize(("first_epochs", "remaining_steps"), [(2, 3), (3, 0), (4, 9)])
@pytest.mark.slow
def test_changed_max_epochs_is_identical_to_a_fresh_run(
    tmp_path, checkpoint_path, first_epochs, remaining_steps
):
    create_trainer(checkpoint_path, max_epochs=first_epochs).run()
    resumed = create_trainer(checkpoint_path, max_epochs=3)
    batches = record_batches(resumed)
    expected = train_to_completion(create_trainer(tmp_path / "fresh", max_epochs=3))
    assert_identical(train_to_completion(resumed), expected)
    assert len(batches) == remaining_steps
    # A shorter run preserves a longer run's checkpoint.
    longest = max(first_epochs, 3)
    assert len(create_trainer(checkpoint_path, max_epochs=longest).state.history) == longest


def test_early_stopping_keeps_the_best_epoch_and_persists_on_resume(checkpoint_path):
    validator = ScriptedValidator([1.0, 0.5, 3.0, 2.0, 3.0])
    for epochs in (9, 20):
        trainer = create_trainer(checkpoint_path, validate=validator, max_epochs=epochs, patience=2)
        assert trainer.run().best_record["epoch"] == 3
        assert len(validator.state_dicts) == 5
        assert_identical(trainer.model.state_dict(), validator.state_dicts[2])


def test_initial_tie_keeps_and_reports_its_last_epoch(checkpoint_path):
    validator = ScriptedValidator([5.0, 5.0, 4.0])
    trainer = create_trainer(checkpoint_path, validate=validator)
    assert trainer.run().best_record["epoch"] == 2
    assert_identical(trainer.model.state_dict(), validator.state_dicts[1])


def test_constant_score_disables_early_stopping_and_keeps_the_last_epoch(checkpoint_path):
    validator = ScriptedValidator([0.0] * 4)
    trainer = create_trainer(checkpoint_path, validate=validator, max_epochs=4, patience=2)
    assert trainer.run().best_record["epoch"] == 4
    assert_identical(trainer.model.state_dict(), validator.state_dicts[3])


def test_scst_keeps_the_initial_weights_if_every_epoch_is_worse(checkpoint_path):
    trainer = create_trainer(checkpoint_path, "scst", ScriptedValidator([5.0, 4.0, 3.0, 2.0]))
    trainer.run()
    assert_identical(trainer.model.state_dict(), create_toy_model().state_dict())


def test_corrupt_checkpoint_raises_an_error_with_its_path(checkpoint_path):
    create_trainer(checkpoint_path, max_epochs=1).run()
    weights = torch.load(checkpoint_path)["model"]["decoder.output.weight"].numpy().tobytes()
    checkpoint_path.write_bytes(checkpoint_path.read_bytes().replace(weights, weights[::-1]))
    with pytest.raises(DualcapError, match=r"checkpoint\.pt is damaged"):
        create_trainer(checkpoint_path)


def test_data_order_differs_per_epoch_and_random_state_per_step(checkpoint_path):
    trainer = create_trainer(checkpoint_path)
    batches = record_batches(trainer)
    draws = []
    trainer.model.encoder.register_forward_hook(
        lambda module, *_: draws.append(float(torch.rand(()))) if module.training else None
    )
    trainer.run()
    image_ids = [trainer.objective.get_image_ids(batch) for batch in batches]
    assert image_ids[:3] != image_ids[3:6] != image_ids[6:]
    assert len(set(draws)) == len(draws) == 9


def test_optimizer_learning_rate_follows_the_schedule(checkpoint_path):
    trainer = create_trainer(
        checkpoint_path, learning_rate=0.06, warmup_epochs=1, rate_factors=[1, 0.5]
    )
    learning_rates = []
    trainer.optimizer.register_step_pre_hook(
        lambda optimizer, *_: learning_rates.append(optimizer.param_groups[0]["lr"])
    )
    trainer.run()
    assert learning_rates == pytest.approx([0.02, 0.04, 0.06] + [0.03] * 6)


def test_divergence_raises_an_error_and_preserves_the_checkpoint(checkpoint_path):
    create_trainer(checkpoint_path, max_epochs=1).run()
    expected = checkpoint_path.read_bytes()
    trainer = create_trainer(checkpoint_path)
    trainer.model.decoder.output.weight.data[0, 0] = torch.nan
    with pytest.raises(DualcapError, match=r"xe\.learning_rate"):
        trainer.run()
    assert checkpoint_path.read_bytes() == expected


def test_ema_weights_are_validated_and_kept(checkpoint_path):
    validator = ScriptedValidator(itertools.count())
    trainer = create_trainer(checkpoint_path, validate=validator, average_decay=0.3)
    weight = trainer.model.decoder.output.weight
    weights_by_step = []
    trainer.optimizer.register_step_post_hook(lambda *_: weights_by_step.append(weight.clone()))
    trainer.run()
    expected = weights_by_step[0]
    for update_count, step_weight in enumerate(weights_by_step[1:], 1):
        expected = step_weight.lerp(expected, min(0.3, update_count / (update_count + 9)))
    assert_close(validator.state_dicts[-1]["decoder.output.weight"], expected)
    assert_close(weight.data, expected)
