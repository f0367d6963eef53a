"""What the trainer writes to TensorBoard, and its estimate of the time left."""

import shutil
import time

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from pipeline.common import progress
from pipeline.generation.params import BeamParams
from pipeline.training import metric_logger, validation
from pipeline.training import trainer as trainer_module
from pipeline.training.metric_logger import MetricLogger
from tests.support.event_files import read_scalars, read_steps
from tests.support.training import CORPUS, collect_gradients, create_trainer

HOST_READS = {"item", "tolist", "numpy", "cpu", "__float__", "__int__", "__bool__", "__format__"}


class HostReadCounter(TorchFunctionMode):
    """Counts the tensor methods that synchronize a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in HOST_READS
        return function(*args, **(kwargs or {}))


def create_logging_trainer(directory, phase="xe", **options):
    directory.mkdir(exist_ok=True)
    return create_trainer(
        directory / "checkpoint.pt", phase, log_directory=directory / "run", **options
    )


def read_deterministic_scalars(directory):
    scalars = read_scalars(directory / "run")
    scalars["train/samples_per_second"] = read_steps(directory / "run", "train/samples_per_second")
    return scalars


@pytest.mark.parametrize(("phase", "metric"), [("xe", "loss"), ("scst", "reward")])
def test_logged_values_are_those_of_training(tmp_path, phase, metric):
    trainer = create_logging_trainer(tmp_path, phase, max_epochs=2)
    history, gradients = collect_gradients(trainer)
    scalars = read_scalars(tmp_path / "run")
    values = {tag: [value for _, value in points] for tag, points in scalars.items()}
    for name in (metric, "learning_rate", "grad_norm", "samples_per_second", "epoch"):
        assert [step for step, _ in scalars[f"train/{name}"]] == [1, 2, 3, 4, 5, 6]
    assert values["train/grad_norm"] == pytest.approx(gradients.norm(dim=1).tolist(), rel=1e-4)
    assert sum(values[f"train/{metric}"][3:]) / 3 == pytest.approx(history[-1][metric], abs=1e-4)
    expected_rate = trainer.params.compute_learning_rate(1, 1 / 3)
    assert values["train/learning_rate"][0] == pytest.approx(expected_rate)
    expected_scores = {record["epoch"]: record["val_CIDEr"] for record in history}
    assert dict(scalars["eval/CIDEr"]) == pytest.approx(expected_scores)
    assert dict(scalars["eval/loss"]).keys() == expected_scores.keys()


def test_logging_changes_neither_weights_nor_history(tmp_path):
    options = {"max_epochs": 2, "average_decay": 0.7}
    expected = create_trainer(tmp_path / "unlogged.pt", **options).run()
    actual = create_logging_trainer(tmp_path, **options).run()
    assert actual.history == expected.history
    assert_close(actual.best_weights, expected.best_weights, rtol=0, atol=0)


def test_validation_loss_is_the_mean_over_all_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "LOSS_BATCH_SIZE", 3)
    monkeypatch.setattr(validation, "LOSS_CAPTIONS_PER_IMAGE", 2)
    trainer = create_trainer(tmp_path / "checkpoint.pt")
    objective = trainer.objective
    validator = validation.Validator(BeamParams(), CORPUS, objective.feature_loader)
    actual = validator.compute_loss(trainer.model.train())
    examples = objective.build_epoch_examples(np.random.default_rng(0))
    _, expected = objective.compute_loss(trainer.model.eval(), examples)
    assert actual == pytest.approx(expected.item(), rel=1e-5)


@pytest.fixture(scope="module")
def uninterrupted_scalars(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    create_logging_trainer(directory, max_epochs=2).run()
    return read_deterministic_scalars(directory)


@pytest.mark.parametrize(
    ("interrupted_step", "interval_module", "interval_name", "truncated_bytes"),
    [
        pytest.param(3, metric_logger, "FLUSH_INTERVAL_SECONDS", 0, id="no checkpoint"),
        pytest.param(6, metric_logger, "FLUSH_INTERVAL_SECONDS", 0, id="log ahead of checkpoint"),
        pytest.param(6, metric_logger, "FLUSH_INTERVAL_SECONDS", 7, id="truncated record"),
        pytest.param(6, trainer_module, "CHECKPOINT_INTERVAL_SECONDS", 0, id="within an epoch"),
    ],
)
def test_resumed_run_has_each_step_once(
    tmp_path,
    monkeypatch,
    uninterrupted_scalars,
    interrupted_step,
    interval_module,
    interval_name,
    truncated_bytes,
):
    trainer = create_logging_trainer(tmp_path, max_epochs=2)

    def interrupt(*_):
        if (trainer.state.epoch - 1) * 3 + trainer.state.step + 1 == interrupted_step:
            raise KeyboardInterrupt

    trainer.optimizer.register_step_pre_hook(interrupt)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(interval_module, interval_name, 0)
        trainer.run()
    assert read_steps(tmp_path / "run", "train/loss") == list(range(1, interrupted_step))
    [event_file] = (tmp_path / "run").iterdir()
    event_file.write_bytes(event_file.read_bytes()[: -truncated_bytes or None])
    create_logging_trainer(tmp_path, max_epochs=2).run()
    assert read_deterministic_scalars(tmp_path) == uninterrupted_scalars


@pytest.mark.slow
def test_shorter_run_preserves_the_log_of_a_longer_run(tmp_path):
    for max_epochs in (2, 1):
        create_logging_trainer(tmp_path, max_epochs=max_epochs).run()
    assert read_steps(tmp_path / "run", "eval/CIDEr") == [1, 2]
    assert read_steps(tmp_path / "run/checkpoint-shorter", "eval/CIDEr") == [1]


@pytest.mark.parametrize("clip_norm", [None, pytest.param(0.1, marks=pytest.mark.slow)])
def test_steps_add_no_synchronization(tmp_path, monkeypatch, clip_norm):
    monkeypatch.setattr(metric_logger, "FLUSH_INTERVAL_SECONDS", 3600)
    counts = {}
    for batch_images in (1, 4):  # 8 steps, and 2
        trainer = create_logging_trainer(
            tmp_path / str(batch_images), batch_images=batch_images, clip_norm=clip_norm
        )
        examples = trainer.objective.build_epoch_examples(np.random.default_rng(0))
        trainer.model.train()
        with HostReadCounter() as model_counter:  # the model reads CPU tensors, such as captions
            trainer.forward_backward(examples, seed=0)
        with HostReadCounter() as counter:
            trainer.train_epoch()
        counts[batch_images] = counter.count - model_counter.count * trainer.state.step
    assert counts == {1: 3, 4: 3}  # after the first step, after the last, and the epoch's mean


def test_throughput_is_the_mean_of_an_interval_without_the_first_step(tmp_path, monkeypatch):
    now = 0
    monkeypatch.setattr(time, "perf_counter", lambda: now)
    logger = MetricLogger(tmp_path, resume=False)
    for step, seconds in enumerate([4, 1, 4, 1], 1):
        now += seconds
        logger.log_step(step, 10, {"loss": torch.ones(())}, {})
    assert read_scalars(tmp_path)["train/samples_per_second"] == [(1, 2.5), (2, 4), (3, 4)]


def test_only_the_main_process_writes_or_deletes(tmp_path, monkeypatch):
    MetricLogger(tmp_path / "run", resume=False).log_validation(7, {"CIDEr": 1})
    monkeypatch.setattr(metric_logger, "is_main_process", lambda: False)
    create_logging_trainer(tmp_path, max_epochs=1).run()
    assert read_scalars(tmp_path / "run") == {"eval/CIDEr": [(7, 1)]}


def test_running_tensorboard_follows_a_restarted_run(tmp_path):
    accumulator = EventAccumulator(str(tmp_path), tensor_size_guidance={"scalars": 0})
    for epochs in ([1, 2, 3], [1, 2]):
        logger = MetricLogger(tmp_path, resume=False)
        for epoch in epochs:
            logger.log_validation(epoch, {"CIDEr": 1})
        assert [event.step for event in accumulator.Reload().Tensors("eval/CIDEr")] == epochs
        assert read_steps(tmp_path, "eval/CIDEr") == epochs


def test_logging_continues_after_the_run_is_deleted(tmp_path):
    logger = MetricLogger(tmp_path / "run", resume=False)
    logger.log_validation(1, {"CIDEr": 1})
    shutil.rmtree(tmp_path / "run")
    logger.log_validation(2, {"CIDEr": 3})
    assert read_scalars(tmp_path / "run") == {"eval/CIDEr": [(2, 3)]}


def test_time_left_covers_all_epochs_and_ignores_start_up(tmp_path, monkeypatch, capsys):
    elapsed = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(elapsed))
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    trainer = create_trainer(tmp_path / "checkpoint.pt", validate=lambda _: elapsed.append(5) or 0)
    trainer.optimizer.register_step_pre_hook(lambda *_: elapsed.append(10 if elapsed else 1000))
    trainer.run()
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == ["xe epoch 1/3: 1/3", "xe epoch 1/3: 2/3, 0:00:10 left, 0:01:10 in total"]
    assert lines[3].endswith("(1025 s, 0:01:10 left)")
    assert lines[4] == "xe epoch 2/3: 1/3, 0:00:20 left, 0:01:00 in total"
    assert lines[-2].endswith("(35 s)")
