"""Multi-head attention, in separate steps so that callers can cache or modify the projections."""

from typing import NamedTuple, Self

from torch import Tensor, nn

from .kernels import Linear, scaled_dot_product_attention
from .layers import Stream
from .params import ModelParams


class Keys(NamedTuple):
    """A stream's keys and values, projected by one `Attention`."""

    keys: Tensor  # [batch, heads, tokens, head width]
    values: Tensor  # [batch, heads, tokens, head width]
    key_mask: Tensor  # [batch, 1, 1, tokens]: true for the keys that can be attended to
    sources: Tensor | None = None  # as in Stream

    def select_images(self, indices: Tensor) -> Self:
        """Return the entries at the batch `indices`, without `sources`."""
        tensors = (self.keys, self.values, self.key_mask)
        return type(self)(*(tensor.index_select(0, indices) for tensor in tensors))


class Attention(nn.Module):
    """The projections of multi-head attention. `Block` and `AttentionContext` apply them."""

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self.heads = params.heads
        self.dropout = params.dropout
        self.query = Linear(params.width, params.width)
        self.key = Linear(params.width, params.width)
        self.value = Linear(params.width, params.width)
        self.output = Linear(params.width, params.width)

    def split_heads(self, x: Tensor) -> Tensor:
        """Reshape [batch, tokens, width] to [batch, heads, tokens, head width]."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def read(self, stream: Stream) -> Keys:
        """Project `stream` to keys and values. Its positions are added for the keys only."""
        # The result of a fully masked row depends on the kernel. An image with no valid token
        # therefore attends to its padding, whose values are zero.
        key_mask = stream.valid_mask | ~stream.valid_mask.any(dim=1, keepdim=True)
        values = self.value(stream.tokens) * stream.valid_mask[..., None]
        keys = self.split_heads(self.key(stream.add_positions()))
        return Keys(keys, self.split_heads(values), key_mask[:, None, None], stream.sources)

    def compute_attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Return the concatenated heads [batch, queries, width], before the `output` projection.

        The inputs are [batch, heads, tokens, head width]. `mask` broadcasts to [batch, heads,
        queries, keys], and is either boolean (true to attend) or added to the logits.
        """
        dropout_p = self.dropout if self.training else 0.0
        heads = scaled_dot_product_attention(queries, keys, values, mask, dropout_p, is_causal)
        return heads.transpose(1, 2).flatten(2)
