"""Sums over a batch that is split among processes, for synchronized BatchNorm."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from . import distributed

_local_weight: int | None = None  # None outside `synchronize_statistics`


@contextmanager
def synchronize_statistics(is_placeholder: bool) -> Iterator[None]:
    """Make `sum_over_processes` collective. Every process must run the same forward and backward.

    A process with no examples runs a placeholder batch, which adds nothing to the sums.
    """
    global _local_weight
    if distributed.get_world_size() > 1:
        _local_weight = 0 if is_placeholder else 1
    try:
        yield
    finally:
        _local_weight = None


def sum_over_processes(local_sum: Tensor) -> Tensor:
    """Return the differentiable sum over processes; outside the context, `local_sum` itself."""
    if _local_weight is None:
        return local_sum
    return _AllReduceSum.apply(local_sum * _local_weight)


class _AllReduceSum(torch.autograd.Function):
    """torch.distributed.nn's is deprecated, and nn.SyncBatchNorm needs a GPU and has no mask."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.apply(gradient)
