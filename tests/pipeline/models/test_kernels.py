"""The CPU kernels against torch's own."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from pipeline.models import kernels


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_linear_matches_torch_in_outputs_and_gradients(monkeypatch):
    monkeypatch.setattr(kernels, "USE_ONEDNN", True)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(3, 5, 200), (170, 200), (170,)]]
    grad_output = torch.randn(3, 5, 170)
    actual = kernels.linear(*inputs)
    expected = functional.linear(*inputs)
    assert "OneDnn" in actual.grad_fn.next_functions[0][0].name()
    assert_close(
        [actual, *torch.autograd.grad(actual, inputs, grad_output)],
        [expected, *torch.autograd.grad(expected, inputs, grad_output)],
        rtol=1e-4,
        atol=1e-4,
    )


def test_dropout_drops_fraction_p_independently_and_preserves_the_mean():
    torch.manual_seed(0)
    first = kernels.dropout(torch.ones(999, 1001), 0.1)
    second = kernels.dropout(torch.ones(999, 1001), 0.1)
    assert float((first == 0).float().mean()) == pytest.approx(0.1, abs=0.002)
    assert float(first.mean()) == pytest.approx(1, abs=0.002)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.01, abs=0.001)


def test_dropout_gradient_uses_the_forward_mask():
    x = torch.ones(9, 7, requires_grad=True)
    output = kernels.dropout(x, 0.5)
    output.sum().backward()
    assert_close(x.grad, output)


@pytest.mark.parametrize("key_mask", [None, torch.arange(6) < 4, torch.linspace(-2, 2, 6)])
def test_attention_with_negligible_dropout_matches_torch(key_mask):
    inputs = torch.randn(3, 2, 2, 6, 8)
    is_causal = key_mask is None
    mask = None if is_causal else key_mask.expand(6, 6)
    actual = kernels.scaled_dot_product_attention(*inputs, mask, 1e-9, is_causal)
    assert_close(actual, functional.scaled_dot_product_attention(*inputs, mask, 0, is_causal))
