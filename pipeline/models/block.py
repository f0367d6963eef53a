"""The Transformer encoder layer that all encoders use."""

import torch
from torch import Tensor, nn

from .attention import Attention
from .layers import AddAttended, FeedForward, Stream
from .params import ModelParams


class Block(nn.Module):
    """Attention, then a feed-forward network.

    With positions and a bias, this is DLCT's comprehensive relation attention (Eq. 6-10).
    """

    def __init__(self, params: ModelParams) -> None:
        super().__init__()
        self.attention = Attention(params)
        self.add = AddAttended(params)
        self.feed_forward = FeedForward(params)

    def forward(
        self, stream: Stream, source: Stream | None = None, bias: Tensor | None = None
    ) -> Stream:
        """Attend from `stream` to `source` (by default itself). Return `stream` with new tokens.

        `bias` [batch, heads or 1, queries, keys] is added to the attention logits.
        """
        attention = self.attention
        query_input = stream.add_positions()
        keys, values, key_mask, _ = attention.read(stream if source is None else source)
        mask = key_mask if bias is None else torch.where(key_mask, bias, -torch.inf)
        queries = attention.split_heads(attention.query(query_input))
        queries = self.transform_queries(queries, keys, stream.valid_mask)
        attended = attention.output(attention.compute_attention(queries, keys, values, mask))
        tokens = self.feed_forward(self.add(stream.tokens, attended, query_input))
        return stream._replace(tokens=tokens)

    def transform_queries(self, queries: Tensor, keys: Tensor, valid_mask: Tensor) -> Tensor:
        """Return `queries` [batch, heads, tokens, head width]. A subclass may modify them."""
        return queries
