"""The workloads by name. A module is imported only by the process that runs its workload."""

from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline.common.schema import Precision

WORKLOADS = {  # MODULE.NAME of a function create_NAME_workload, then its first argument, if any
    **{
        f"{prefix}{work}": (f"models.{work.replace('-', '_')}", model)
        for prefix, model in [("", "dlct"), ("dcct-", "dcct"), ("plain-", "plain")]
        for work in ("xe", "xe-single", "beam", "scst")
    },
    **{
        f"{preset}-{phase}-epoch": (f"models.{phase}_epoch", preset)
        for preset in ("dcct", "dcct-fast")
        for phase in ("xe", "scst")
    },
    "reward": ("data.reward",),
    "metrics": ("data.metrics",),
    "shards-write": ("data.shard_write",),
    "shards-read": ("data.shard_read",),
    "clip": ("extractors.clip",),
    "vinvl": ("extractors.vinvl",),
}


def run_benchmark(name: str, directory: Path, precision: Precision) -> dict[str, Any]:
    """Create and measure the workload `name`. This changes the process's global settings."""
    from pipeline.common.device import choose_device, configure_process

    from .timing import BenchmarkConfig, measure_workload

    configure_process()
    function_path, *arguments = WORKLOADS[name]
    module_name, _, workload_name = function_path.partition(".")
    module = import_module(f".{module_name}", __package__)
    create_workload = getattr(module, f"create_{workload_name}_workload")
    config = BenchmarkConfig(directory, choose_device(), precision)
    return measure_workload(create_workload(*arguments, config), config.device)
