"""Faster CPU versions of linear, dropout and attention. Other devices use torch's own."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

# torch sends fp32 matmuls to MKL, which does not use AVX-512 on AMD CPUs: half of oneDNN's speed.
USE_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
MIN_ONEDNN_WEIGHT_COUNT = 2**15  # below this, oneDNN's setup costs more than it saves
DROPOUT_RESOLUTION = 2**16  # one uint16 is drawn per element


def _use_cpu_kernel(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `x @ weight.T + bias`, like `functional.linear`."""
    if (
        _use_cpu_kernel(x)
        and USE_ONEDNN
        and x.dtype == torch.float32
        and x.numel() > 0
        and weight.numel() >= MIN_ONEDNN_WEIGHT_COUNT
        and not torch.is_autocast_enabled("cpu")
    ):
        rows = _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
        return rows.view(*x.shape[:-1], -1)
    return functional.linear(x, weight, bias)


def _run_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _run_onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x_grad, needs_weight_grad, needs_bias_grad = ctx.needs_input_grad
        grad_output = grad_output.contiguous()
        return (
            _run_onednn_linear(grad_output, weight.T) if needs_x_grad else None,
            _run_onednn_linear(grad_output.T, x.T) if needs_weight_grad else None,
            grad_output.sum(dim=0) if needs_bias_grad else None,
        )


class Linear(nn.Linear):
    """`nn.Linear` with this module's `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def dropout(x: Tensor, p: float) -> Tensor:
    """Apply dropout. On a CPU, the mask comes from NumPy's SFC64 generator, seeded by torch's."""
    if not (p and _use_cpu_kernel(x)):
        return functional.dropout(x, p)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(math.ceil(x.numel() / 4)).view(np.uint16)[: x.numel()]
    threshold = min(round(p * DROPOUT_RESOLUTION), DROPOUT_RESOLUTION - 1)
    keep_mask = (draws >= threshold).reshape(x.shape)
    scale = np.float32(DROPOUT_RESOLUTION / (DROPOUT_RESOLUTION - threshold))
    return _MaskAndScale.apply(x, keep_mask, scale)


class _MaskAndScale(torch.autograd.Function):
    """`x * keep_mask * scale`, which saves 1 byte per element for the backward pass, not 4."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep_mask: NDArray[np.bool_], scale: np.float32) -> Tensor:
        ctx.keep_mask = keep_mask
        ctx.scale = scale
        return torch.from_numpy(keep_mask * scale).mul_(x)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return torch.from_numpy(ctx.keep_mask * ctx.scale).mul_(grad_output), None, None


class Dropout(nn.Dropout):
    """`nn.Dropout` with this module's `dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


def scaled_dot_product_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
) -> Tensor:
    """Compute `functional.scaled_dot_product_attention`. Each query needs an unmasked key."""
    if not (dropout_p and _use_cpu_kernel(queries)):  # torch's fused CPU kernel has no dropout
        return functional.scaled_dot_product_attention(
            queries, keys, values, mask, dropout_p, is_causal
        )
    logits = (queries @ keys.mT).float().mul_(queries.shape[-1] ** -0.5)
    if is_causal:
        mask = torch.ones(logits.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        logits += torch.where(mask, 0, -torch.inf) if mask.dtype == torch.bool else mask
    return dropout(logits.softmax(dim=-1), dropout_p) @ values
