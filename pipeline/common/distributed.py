"""Distributing work among torchrun's processes. Outside `init_process_group`, there is one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

from .errors import DualcapError

T = TypeVar("T")

PROCESS_GROUP_TIMEOUT = timedelta(days=7)
"""A process may extract for hours longer than the others. torchrun detects a dead one at once."""

_distributed: Any = None  # torch.distributed, which most stages never import


@contextmanager
def init_process_group() -> Iterator[None]:
    """Join the process group within the block, if torchrun started several processes."""
    global _distributed
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    _distributed = import_module("torch.distributed")
    uses_gpu = (
        import_module("torch").cuda.is_available() and os.environ.get("DUALCAP_DEVICE") != "cpu"
    )
    _distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if uses_gpu else "gloo", timeout=PROCESS_GROUP_TIMEOUT
    )
    yield
    barrier()
    _distributed.destroy_process_group()
    _distributed = None


def get_requested_process_count() -> int:
    """Return DUALCAP_PROCESSES, the number of processes to start on this machine."""
    value = os.environ.get("DUALCAP_PROCESSES") or "1"
    if not (value.isascii() and value.isdigit() and int(value)):
        raise DualcapError(f"DUALCAP_PROCESSES must be a positive integer, not {value!r}.")
    return int(value)


def get_world_size() -> int:
    return _distributed.get_world_size() if _distributed else 1


def get_rank() -> int:
    return _distributed.get_rank() if _distributed else 0


def is_main_process() -> bool:
    """Return whether this is rank 0, which alone logs, holds locks and writes outputs."""
    return get_rank() == 0


def shard_by_rank(items: Sequence[T]) -> Sequence[T]:
    """Return every `world_size`-th item, starting at this process's rank."""
    return items[get_rank() :: get_world_size()]


def all_gather_ordered(shard: Sequence[T]) -> list[T]:
    """Return all processes' results, in the order that their items had before `shard_by_rank`."""
    world_size = get_world_size()
    shards = [shard] * world_size
    if _distributed:
        _distributed.all_gather_object(shards, shard)
    item_count = sum(map(len, shards))
    return [shards[index % world_size][index // world_size] for index in range(item_count)]


def barrier() -> None:
    """Wait until every process has called this function."""
    all_gather_ordered([])
