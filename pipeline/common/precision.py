"""Mixed-precision computation."""

import torch

from .schema import Precision


def create_autocast_context(precision: Precision, device: torch.device) -> torch.autocast:
    """Return a context that runs matrix products in `precision`. The weights stay in fp32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Without them, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())
