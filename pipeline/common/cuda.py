"""Checks that the installed torch build supports this machine's GPUs."""

from functools import cache

import torch

from .errors import DualcapError

# From torch.cuda.PYTORCH_RELEASES_CODE_CC: cu126 has kernels for 5.0-9.0, and CUDA 13 for 7.5-12.0.
CUDA_12_BUILD = "cu126"
CUDA_13_BUILD = "cu130"
MIN_CUDA_13_CAPABILITY = (7, 5)


@cache
def run_test_kernels(device: torch.device) -> None:
    """Run a cuBLAS and a cuDNN kernel. torch.cuda.is_available() does not check that any runs."""
    try:
        ones = torch.ones(1, 1, 8, 8, device=device)
        torch.nn.functional.conv2d(ones @ ones, ones).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        capability = torch.cuda.get_device_capability(device)
        major, minor = capability
        build = CUDA_13_BUILD if capability >= MIN_CUDA_13_CAPABILITY else CUDA_12_BUILD
        has_kernels = any(
            architecture.removeprefix("sm_")[:-1] == str(major) and int(architecture[-1]) <= minor
            for architecture in torch.cuda.get_arch_list()
            if architecture[-1].isdigit()
        )
        remedy = "Check `nvidia-smi`" if has_kernels else _format_install_hint(build)
        raise DualcapError(
            f"torch {torch.__version__} cannot run a kernel on {device} "
            f"({torch.cuda.get_device_name(device)}, compute capability {major}.{minor}): "
            f"{_get_first_sentence(error)}. {remedy}, or set DUALCAP_DEVICE=cpu."
        ) from None


def describe_cuda_failure() -> str:
    """Return why CUDA is unavailable, with the remedy."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} has no CUDA. {_format_install_hint(CUDA_12_BUILD)}"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if "too old" in str(error):
            return (
                f"the NVIDIA driver is too old for torch's CUDA {torch.version.cuda}. "
                f"{_format_install_hint(CUDA_12_BUILD)}, or update the driver"
            )
        return f"torch finds no usable GPU ({_get_first_sentence(error)}). Check `nvidia-smi`"
    return "torch finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"


def _format_install_hint(build: str) -> str:
    version = torch.__version__.partition("+")[0]
    return f"Install the wheel torch=={version}+{build} and its torchvision from PyTorch's index"


def _get_first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
