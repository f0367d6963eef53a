"""Device selection. The device is not a param: it changes only rounding and random draws."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from . import distributed
from .cuda import describe_cuda_failure, run_test_kernels
from .errors import DualcapError

ONEDNN_CACHE_VARIABLES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
ONEDNN_CACHE_CAPACITY = 128
"""oneDNN caches a kernel for each input shape. Its default of 1,024 can take gigabytes."""

_selected_device: ContextVar[str | None] = ContextVar("selected_device", default=None)


def choose_device() -> torch.device:
    """Return the device that `select_device` or DUALCAP_DEVICE names, or else a GPU or the CPU."""
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["cuda", *gpu_names, "cpu"] if torch.cuda.is_available() else ["cpu"]
    selected_name = _selected_device.get()
    name = selected_name or os.environ.get("DUALCAP_DEVICE") or choices[0]
    if name not in choices:
        setting = "device" if selected_name else "DUALCAP_DEVICE"
        message = f"{setting} is {name!r}; this machine has {', '.join(choices)}"
        if name.startswith("cuda") and "cuda" not in choices:
            message += f": {describe_cuda_failure()}"
        raise DualcapError(f"{message}.")
    if distributed.get_world_size() > 1 and name != "cpu":
        require_gpu_per_process(int(os.environ["LOCAL_WORLD_SIZE"]))
        name = gpu_names[int(os.environ["LOCAL_RANK"])]
    device = torch.device(name)
    if device.type == "cuda":
        run_test_kernels(device)
    return device


@contextmanager
def select_device(device: str | torch.device | None) -> Iterator[None]:
    """Make `choose_device` return `device` within the block, in this thread. None has no effect."""
    token = _selected_device.set(_selected_device.get() if device is None else str(device))
    try:
        yield
    finally:
        _selected_device.reset(token)


def configure_process() -> None:
    """Set torch's global state for a stage or a command. Library code must not call this."""
    torch.backends.cudnn.allow_tf32 = False  # see `disable_tf32`
    for variable in ONEDNN_CACHE_VARIABLES:
        os.environ.setdefault(variable, str(ONEDNN_CACHE_CAPACITY))
    if distributed.get_world_size() > 1:
        device = choose_device()
        if device.type == "cuda":
            torch.cuda.set_device(device)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Run cuDNN's convolutions in full fp32 within the block, and restore the caller's setting.

    cuDNN's default, TF32, rounds enough for a caption to depend on the other images in its batch.
    """
    # Reading `cudnn.allow_tf32` raises if the caller has set a precision for one operator.
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        # The outer scope first: restoring `conv` would stop it from inheriting later settings.
        for scope in (cudnn, cudnn.conv):
            if cudnn.conv.fp32_precision == "tf32":
                stack.callback(setattr, scope, "fp32_precision", scope.fp32_precision)
                scope.fp32_precision = "ieee"
        yield


def require_gpu_per_process(process_count: int) -> None:
    """Raise DualcapError unless each of this machine's processes can have its own GPU."""
    gpu_count = torch.cuda.device_count()
    if process_count > gpu_count:
        raise DualcapError(
            f"{process_count} processes need a GPU each, and this machine has {gpu_count}. Set "
            f"DUALCAP_PROCESSES to {gpu_count} or less."
        )
    name = os.environ.get("DUALCAP_DEVICE") or "cuda"
    if name != "cuda":
        raise DualcapError(
            f"DUALCAP_DEVICE is {name!r}, but {process_count} processes need a GPU each. Unset it, "
            "and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device`, without synchronizing with the device."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
