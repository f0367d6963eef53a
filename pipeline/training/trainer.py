"""The training loop of XE and SCST: optimizer steps, validation, early stopping and resumption."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..common import distributed
from ..common.batch_statistics import synchronize_statistics
from ..common.errors import DualcapError
from ..common.precision import create_autocast_context
from ..common.progress import TimeEstimator, format_duration, log, track_progress
from ..common.schema import Precision
from ..models.caption_model import CaptionModel
from .checkpoint import VALIDATION_METRIC, Components, TrainState, load_checkpoint, save_checkpoint
from .compilation import EAGER, CompiledFunctions, CompiledRunner, should_compile
from .ema import create_ema_model
from .metric_logger import MetricLogger
from .objective import Objective
from .params import TrainerParams

CHECKPOINT_INTERVAL_SECONDS = 180
COMPILED_WARMUP_STEPS = 50
"""Time estimates ignore this many compiled steps, in which new shapes cause recompilations."""


class Trainer:
    """Trains a model on an objective, and resumes from `checkpoint_path` if that file exists.

    Every random draw is a function of the seed, the epoch and the step, so resumption is exact.
    """

    def __init__(
        self,
        model: CaptionModel,
        objective: Objective[Any],
        params: TrainerParams,
        *,
        validate: Callable[[CaptionModel], float],
        checkpoint_path: Path,
        seed: int,
        precision: Precision = "fp32",
        is_pretrained: bool = False,
        compute_validation_loss: Callable[[CaptionModel], float] | None = None,
        log_directory: Path | None = None,
    ) -> None:
        """With `is_pretrained`, the initial weights are validated as epoch 0, and can be kept.

        `log_directory` is the TensorBoard run. The validation loss is only logged.
        """
        self.model = model
        self.objective = objective
        self.params = params
        self.device = next(model.parameters()).device
        beta1, beta2 = params.adam_betas
        self.optimizer = torch.optim.Adam(model.parameters(), betas=(beta1, beta2), fused=True)
        self.compiled_runner: CompiledRunner | None = None
        self._validate = validate
        self._compute_validation_loss = compute_validation_loss
        self._seed = seed
        self._loss_module = _LossModule(model, objective, precision)

        self._components: Components = {"model": model, "optimizer": self.optimizer}
        self._ema_model = None
        if params.average_decay:
            self._ema_model = create_ema_model(model, params.average_decay)
            self._components = {**self._components, "ema_model": self._ema_model}
        state, self._checkpoint_path = load_checkpoint(
            checkpoint_path, self._components, params.max_epochs
        )
        if state:
            log(f"{objective.name}: resuming at epoch {state.epoch}, step {state.step + 1}")
        self.state = state or TrainState(epoch=0 if is_pretrained else 1)
        self._last_checkpoint_time = time.monotonic()

        if log_directory and self._checkpoint_path != checkpoint_path:
            log_directory /= self._checkpoint_path.stem  # preserves the longer run's log
        self.metric_logger = MetricLogger(log_directory, resume=state is not None)
        self._step_estimator = TimeEstimator()
        self._steps_per_epoch = 0
        self._validation_seconds = 0.0

    def run(self) -> TrainState:
        """Train until `max_epochs` or early stopping, then load the best epoch's weights."""
        state = self.state
        while state.epoch <= self.params.max_epochs and not self._should_stop_early():
            start_time = time.monotonic()
            record: dict[str, float] = {"epoch": state.epoch}
            if state.epoch > 0:
                record[self.objective.metric_name] = round(self.train_epoch(), 4)
            validation_start_time = time.monotonic()
            validation_metrics = self._validate_epoch(record)
            state.epoch += 1
            state.step = 0
            state.metric_sum = 0.0
            self._save_checkpoint()
            self._validation_seconds = time.monotonic() - validation_start_time
            self._log_epoch_summary(record | validation_metrics, time.monotonic() - start_time)
        self.model.load_state_dict(state.best_weights)
        best_epoch = state.best_record["epoch"]
        log(f"{self.objective.name}: keeping epoch {best_epoch}, the best on validation")
        return state

    def train_epoch(self) -> float:
        """Run the current epoch's remaining steps. Return the mean metric of all its steps."""
        state = self.state
        rng = np.random.default_rng([self._seed, state.epoch])
        examples = self.objective.build_epoch_examples(rng)
        shuffled = [examples[index] for index in rng.permutation(len(examples))]
        batches = _split_into_chunks(shuffled, self.params.batch_images)
        step_seeds = rng.integers(2**32, size=len(batches)).tolist()
        self.model.train()
        self.configure_compilation(len(batches))

        label = f"{self.objective.name} epoch {state.epoch}/{self.params.max_epochs}"
        steps = range(state.step, len(batches))
        self._steps_per_epoch = len(batches)
        self.metric_logger.start_interval()
        for step in track_progress(steps, label, self._step_estimator, self._estimate_seconds_left):
            if step + 1 < len(batches):
                self._prefetch_features(batches[step + 1])
            learning_rate = self.params.compute_learning_rate(
                state.epoch, (step + 1) / len(batches)
            )
            metric, grad_norm = self.train_step(batches[step], learning_rate, step_seeds[step])
            state.step = step + 1
            state.metric_sum = state.metric_sum + metric
            global_step = (state.epoch - 1) * len(batches) + state.step
            self.metric_logger.log_step(
                global_step,
                sample_count=len(batches[step]),
                tensors={self.objective.metric_name: metric, "grad_norm": grad_norm},
                scalars={"learning_rate": learning_rate, "epoch": global_step / len(batches)},
            )
            if time.monotonic() - self._last_checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS:
                self.metric_logger.flush()  # a resumed run does not repeat the checkpoint's steps
                self._save_checkpoint()
                self.metric_logger.start_interval()
        self.metric_logger.flush()
        return float(state.metric_sum) / len(batches)

    def configure_compilation(self, steps_per_epoch: int) -> None:
        """Compile the following steps if `should_compile` holds for epochs of this length."""
        if not self.compiled_runner and should_compile(self.device, steps_per_epoch):
            self.compiled_runner = CompiledRunner(self.model, self.params.accumulation)
            self._step_estimator.warmup_count = COMPILED_WARMUP_STEPS

    def train_step(
        self, batch: Sequence[Any], learning_rate: float, seed: int
    ) -> tuple[Tensor, Tensor]:
        """Take one optimizer step. Return the metric, and the gradient's norm before clipping."""
        # An epoch's last, partial batch would trigger a recompilation.
        if self.compiled_runner and len(batch) == self.params.batch_images:
            metric = self.compiled_runner.run_step(partial(self.forward_backward, batch, seed))
        else:
            metric = self.forward_backward(batch, seed)
        parameters = self.optimizer.param_groups[0]["params"]
        grad_norm = nn.utils.get_total_norm(
            [parameter.grad for parameter in parameters if parameter.grad is not None]
        )
        if self.params.clip_norm:
            nn.utils.clip_grads_with_norm_(parameters, self.params.clip_norm, grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self._ema_model:
            self._ema_model.update_parameters(self.model)
        return metric, grad_norm

    def forward_backward(
        self, batch: Sequence[Any], seed: int, compiled: CompiledFunctions = EAGER
    ) -> Tensor:
        """Set the gradients of `batch`, over all microbatches and ranks. Return its metric."""
        self.optimizer.zero_grad()
        torch.manual_seed(seed + distributed.get_rank())
        world_size = distributed.get_world_size()
        loss_module = self._ddp_module if world_size > 1 else self._loss_module
        term_count = self.objective.count_loss_terms(batch)
        microbatches = self._split_microbatches(batch)
        batch_metric = torch.zeros((), dtype=torch.float64, device=self.device)
        for index, microbatch in enumerate(microbatches):
            weight = self.objective.count_loss_terms(microbatch) / term_count if microbatch else 0.0
            defers_all_reduce = world_size > 1 and index < len(microbatches) - 1
            with self._ddp_module.no_sync() if defers_all_reduce else nullcontext():
                # A rank with no examples runs a zero-weight placeholder, to join the collectives.
                with synchronize_statistics(is_placeholder=not microbatch):
                    loss, metric = loss_module(microbatch or batch[:1], compiled)
                # DDP averages the ranks' gradients, so `world_size` turns that into their sum.
                (loss * (weight * world_size)).backward()
            batch_metric += metric.double() * weight
        if world_size > 1:
            torch.distributed.all_reduce(batch_metric)
        return batch_metric

    @cached_property
    def _ddp_module(self) -> DistributedDataParallel:
        return DistributedDataParallel(self._loss_module, find_unused_parameters=True)

    def _split_microbatches(self, batch: Sequence[Any]) -> list[Sequence[Any]]:
        """Return this rank's shard of each microbatch. The split is independent of world size."""
        microbatches = _split_into_chunks(batch, math.ceil(len(batch) / self.params.accumulation))
        return [distributed.shard_by_rank(microbatch) for microbatch in microbatches]

    def _prefetch_features(self, batch: Sequence[Any]) -> None:
        for microbatch in filter(None, self._split_microbatches(batch)):
            self.objective.feature_loader.prefetch(self.objective.get_image_ids(microbatch))

    def _validate_epoch(self, record: dict[str, float]) -> dict[str, float]:
        """Add the validation score to `record`, append it to the history, and track the best.

        Return the validation metrics, including those that the history omits.
        """
        eval_model = cast(CaptionModel, self._ema_model.module) if self._ema_model else self.model
        if distributed.get_world_size() > 1:  # an extension may have unsynchronized buffers
            for buffer in eval_model.buffers():
                torch.distributed.broadcast(buffer, 0)
        record[VALIDATION_METRIC] = round(self._validate(eval_model), 4)
        self.state.history.append(record)
        if self.state.best_record is record:
            self.state.best_weights = {
                key: tensor.to("cpu", copy=True) for key, tensor in eval_model.state_dict().items()
            }
        metrics = {"CIDEr": record[VALIDATION_METRIC]}
        if self._compute_validation_loss:
            metrics["loss"] = self._compute_validation_loss(eval_model)
        self.metric_logger.log_validation(self.state.epoch, metrics)
        return {f"val_{name}": value for name, value in metrics.items()}

    def _estimate_seconds_left(self) -> float | None:
        """Return the time until the end of `max_epochs`, or None if it is not yet known."""
        epoch_count = self.params.max_epochs - self.state.epoch + 1
        step_count = epoch_count * self._steps_per_epoch - self.state.step
        step_seconds = self._step_estimator.estimate_seconds(step_count)
        if step_seconds is None or not self._steps_per_epoch:
            return None
        return step_seconds + epoch_count * self._validation_seconds

    def _log_epoch_summary(self, metrics: dict[str, float], seconds: float) -> None:
        summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        timing = f"{seconds:.0f} s"
        seconds_left = self._estimate_seconds_left()
        if seconds_left and not self._should_stop_early():
            timing += f", {format_duration(seconds_left)} left"
        log(f"{self.objective.name}: {summary} ({timing})")

    def _should_stop_early(self) -> bool:
        if not self.state.history:
            return False
        epochs_since_best = self.state.history[-1]["epoch"] - self.state.best_record["epoch"]
        return epochs_since_best >= self.params.patience

    def _save_checkpoint(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            section = self.objective.name
            raise DualcapError(
                f"Training diverged to NaN. Lower {section}.learning_rate, or set "
                f"{section}.clip_norm. The last finite checkpoint is kept."
            )
        platform = _describe_platform(self.device)
        if platform not in self.state.platforms:
            self.state.platforms.append(platform)
        if distributed.is_main_process():
            save_checkpoint(self._checkpoint_path, self.state, self._components)
        self._last_checkpoint_time = time.monotonic()


class _LossModule(nn.Module):
    """An objective's loss as a module, so that DistributedDataParallel (DDP) can wrap it."""

    def __init__(
        self, model: CaptionModel, objective: Objective[Any], precision: Precision
    ) -> None:
        super().__init__()
        self.model = model
        self._objective = objective
        self._precision = precision

    def forward(self, batch: Sequence[Any], compiled: CompiledFunctions) -> tuple[Tensor, Tensor]:
        with create_autocast_context(self._precision, self._objective.feature_loader.device):
            return self._objective.compute_loss(self.model, batch, compiled)


def _split_into_chunks(items: Sequence[Any], chunk_size: int) -> list[Sequence[Any]]:
    return [items[start : start + chunk_size] for start in range(0, len(items), chunk_size)]


def _describe_platform(device: torch.device) -> dict[str, str]:
    world_size = distributed.get_world_size()
    return {
        "device": f"{device.type} x {world_size}" if world_size > 1 else device.type,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }
