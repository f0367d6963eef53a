"""Log training metrics to TensorBoard, without a device synchronization per step."""

import json
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.distributed import is_main_process
from .event_files import EventWriter

FLUSH_INTERVAL_SECONDS = 5


class _StepRecord(NamedTuple):
    step: int
    wall_time: float
    sample_count: int
    tensors: Mapping[str, Tensor]
    scalars: Mapping[str, float]


class MetricLogger:
    """Buffers each step's tensors on their device, and copies them to the host at intervals.

    It does nothing if `directory` is None, or outside the main process.
    """

    def __init__(self, directory: Path | None, resume: bool) -> None:
        self._writer = EventWriter(directory, resume) if directory and is_main_process() else None
        self._records: list[_StepRecord] = []
        self._has_logged_step = False
        self.start_interval()

    def start_interval(self) -> None:
        """Measure throughput from now, so that it excludes validation and checkpointing."""
        self._interval_start_time = time.perf_counter()

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Show `params` as JSON in TensorBoard's Text tab."""
        if self._writer:
            text = json.dumps(params, indent=2, ensure_ascii=False)
            self._writer.add_text("params", textwrap.indent(text, "    "))  # a Markdown code block
            self._writer.flush()

    def log_step(
        self,
        step: int,
        sample_count: int,
        tensors: Mapping[str, Tensor],
        scalars: Mapping[str, float],
    ) -> None:
        """Buffer the metrics of the optimizer step `step`. `tensors` are scalars on the device."""
        if not self._writer:
            return
        self._records.append(_StepRecord(step, time.time(), sample_count, tensors, scalars))
        is_due = time.perf_counter() - self._interval_start_time >= FLUSH_INTERVAL_SECONDS
        if is_due or not self._has_logged_step:  # start-up then lowers only one step's throughput
            self._has_logged_step = True
            self.flush()

    def log_validation(self, epoch: int, scalars: Mapping[str, float]) -> None:
        """Write validation metrics, with `epoch` as their step."""
        if self._writer:
            self._writer.add_scalars(_add_prefix("eval", scalars), epoch, time.time())
            self._writer.flush()

    def flush(self) -> None:
        """Write the buffered steps, with one device synchronization."""
        if not (self._writer and self._records):
            return
        records = self._records
        tensors = [tensor for record in records for tensor in record.tensors.values()]
        values = iter(torch.stack(tensors).tolist())
        # The host runs ahead of a GPU, so only an interval that ends in a synchronization is exact.
        seconds = time.perf_counter() - self._interval_start_time
        throughput = sum(record.sample_count for record in records) / seconds
        for record in records:
            scalars = {name: next(values) for name in record.tensors}
            scalars |= {**record.scalars, "samples_per_second": throughput}
            self._writer.add_scalars(_add_prefix("train", scalars), record.step, record.wall_time)
        self._writer.flush()
        self._records = []
        self.start_interval()


def _add_prefix(prefix: str, scalars: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in scalars.items()}
