"""`python -m benchmarks`. See docs/speed.md."""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from pipeline.common.errors import DualcapError
from pipeline.common.progress import log
from pipeline.common.schema import Precision
from stages.common.command import run_command

from .registry import WORKLOADS, run_benchmark


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"By default all: {', '.join(WORKLOADS)}.")
    ] = None,
    bf16: Annotated[bool, typer.Option("--bf16", help="Train and extract in bf16.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure throughput and peak memory at the papers' model size, on synthetic data.

    Example: OMP_NUM_THREADS=1 python -m benchmarks xe beam --json
    """
    for name in names or []:
        if name not in WORKLOADS:
            raise DualcapError(f"Unknown benchmark {name!r}. Choose from: {', '.join(WORKLOADS)}.")
    precision: Precision = "bf16" if bf16 else "fp32"
    results = {}
    with TemporaryDirectory() as directory:
        for name in names or WORKLOADS:
            # A new process, so that the peak memory is this workload's alone.
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                future = executor.submit(run_benchmark, name, Path(directory), precision)
                results[name] = future.result()
            line = _format_result(name, results[name])
            if as_json:
                log(line)
            else:
                print(line, flush=True)
    if as_json:
        print(json.dumps(results, indent=2))


def _format_result(name: str, result: dict[str, Any]) -> str:
    line = f"{name:<16}{result['per_second']:>10.2f} {result['unit'] + '/s':<11}"
    line += f"{result['peak_mib']:>6.0f} MiB"
    if "share_of_matmul" in result:
        line += f"{result['share_of_matmul']:>7.0%} of {result['matmul_gflops']:.0f} GFLOPS"
    return line


if __name__ == "__main__":
    run_command(main)
