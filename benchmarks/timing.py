"""Measure a workload's throughput and peak memory, and compare it with the device's matmul rate."""

import math
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.common.schema import Precision
from pipeline.models import kernels

MIN_SECONDS = 4
MIN_ROUNDS = 3
CUDA_WARMUP_ROUNDS = 5
"""Enough to compile and to record CUDA graphs."""
MATMUL_SIZE_BY_DEVICE = {"cpu": 1024, "cuda": 8192}


class BenchmarkConfig(NamedTuple):
    directory: Path
    """A temporary directory that all workloads share."""
    device: torch.device
    precision: Precision


class Workload(NamedTuple):
    run: Callable[[], object]
    item_count: int
    """The number of `unit`s that one call of `run` processes."""
    unit: str = "images"
    flop_count_function: Callable[[], object] | None = None
    """The same computation, uncompiled, on which to count floating-point operations."""
    single_round: bool = False
    """If true, time one round only."""


def measure_workload(workload: Workload, device: torch.device) -> dict[str, Any]:
    """Run `workload` repeatedly, and return its row of `python -m benchmarks --json`."""
    seconds = _measure_median_seconds(workload.run, device, single_round=workload.single_round)
    result = {
        "per_second": workload.item_count / seconds,
        "unit": workload.unit,
        "peak_mib": _get_peak_bytes(device) / 2**20,
    }
    if workload.flop_count_function:
        matmul_flops_per_second = _measure_matmul_rate(device)
        flop_count = _count_flops(workload.flop_count_function)
        result["gflop_each"] = flop_count / workload.item_count / 1e9
        result["matmul_gflops"] = matmul_flops_per_second / 1e9
        result["share_of_matmul"] = flop_count / seconds / matmul_flops_per_second
    return result


def _measure_matmul_rate(device: torch.device) -> float:
    size = MATMUL_SIZE_BY_DEVICE[device.type]
    matrix = torch.randn(size, size, device=device)
    seconds = _measure_median_seconds(lambda: kernels.linear(matrix, matrix), device, 0.5)
    return 2 * size**3 / seconds


def _count_flops(function: Callable[[], object]) -> int:
    formulas = {}
    if torch.backends.mkldnn.is_available():  # torch's counter has no formulas for oneDNN
        operators = (torch.ops.aten.mkldnn_convolution, torch.ops.mkldnn._linear_pointwise)
        formulas = dict.fromkeys(operators, _count_onednn_flops)
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        function()
    return counter.get_total_flops()


def _count_onednn_flops(
    _input_shape: object, weight_shape: torch.Size, *_: object, out_shape: torch.Size
) -> int:
    return 2 * math.prod(out_shape) * math.prod(weight_shape[1:])


def _measure_median_seconds(
    function: Callable[[], object],
    device: torch.device,
    min_seconds: float = MIN_SECONDS,
    single_round: bool = False,
) -> float:
    """Warm up, then return the median duration of the calls that fill `min_seconds`."""

    def time_round() -> float:
        start = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    for _ in range(CUDA_WARMUP_ROUNDS if device.type == "cuda" and not single_round else 1):
        time_round()
    durations = [time_round()]
    while not single_round and (len(durations) < MIN_ROUNDS or sum(durations) < min_seconds):
        durations.append(time_round())
    return statistics.median(durations)


def _get_peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
