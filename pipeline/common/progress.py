"""Progress: a bar on a terminal, plain lines in a log."""

import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from .distributed import is_main_process

LOG_INTERVAL_SECONDS = 30
MIN_MEASURED_SECONDS = 1
WARMUP_FRACTION = 0.25

T = TypeVar("T")
ProgressCallback = Callable[[int, str], None]
"""Receives the number of completed items and the formatted time left, which may be empty."""


class TimeEstimator:
    """Extrapolates from the durations of completed items, without start-up costs.

    It ignores the first `warmup_count` items, and those that start in the first `WARMUP_FRACTION`
    of the elapsed time. If one item computes a whole batch and the following ones take no time,
    the measurement therefore starts at a batch boundary.
    """

    def __init__(self, warmup_count: int = 1) -> None:
        self.warmup_count = warmup_count
        self._elapsed_seconds = [0.0]  # by the number of completed items

    def record_item(self, seconds: float) -> None:
        self._elapsed_seconds.append(self._elapsed_seconds[-1] + seconds)

    def estimate_seconds(self, item_count: int) -> float | None:
        """Return the duration of `item_count` more items, or None if too little was measured."""
        if item_count == 0:
            return 0.0
        elapsed = self._elapsed_seconds
        last_index = len(elapsed) - 1
        first_index = max(self.warmup_count, bisect_left(elapsed, WARMUP_FRACTION * elapsed[-1]))
        if first_index >= last_index or elapsed[-1] - elapsed[first_index] < MIN_MEASURED_SECONDS:
            return None
        return item_count * (elapsed[-1] - elapsed[first_index]) / (last_index - first_index)


def log(message: str) -> None:
    """Print `message` to stderr, from the main process only."""
    if is_main_process():
        print(message, file=sys.stderr, flush=True)


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def track_progress(
    items: Sequence[T],
    label: str,
    estimator: TimeEstimator | None = None,
    estimate_total_seconds: Callable[[], float | None] = lambda: None,
) -> Iterator[T]:
    """Yield the items, showing how many are done and the time left.

    If they are part of a longer job, its loops share one `estimator`, and `estimate_total_seconds`
    returns the whole job's time left.
    """
    estimator = estimator or TimeEstimator()
    open_display = _open_bar if sys.stderr.isatty() and is_main_process() else _open_log_lines
    with open_display(label, len(items)) as show_progress:
        for done_count, item in enumerate(items, 1):
            start_time = time.monotonic()
            yield item
            estimator.record_item(time.monotonic() - start_time)
            seconds = estimator.estimate_seconds(len(items) - done_count)
            show_progress(done_count, _format_time_left(seconds, estimate_total_seconds()))


def _format_time_left(seconds: float | None, total_seconds: float | None) -> str:
    if seconds is None:
        return ""
    suffix = "" if total_seconds is None else f", {format_duration(total_seconds)} in total"
    return f"{format_duration(seconds)} left{suffix}"


@contextmanager
def _open_bar(label: str, item_count: int) -> Iterator[ProgressCallback]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[time_left]}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(label, total=item_count, time_left="")
        yield lambda count, time_left: bar.update(task, completed=count, time_left=time_left)


@contextmanager
def _open_log_lines(label: str, item_count: int) -> Iterator[ProgressCallback]:
    last_log_time = time.monotonic()

    def log_progress(done_count: int, time_left: str) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            log(f"{label}: {done_count}/{item_count}" + (f", {time_left}" if time_left else ""))

    yield log_progress
