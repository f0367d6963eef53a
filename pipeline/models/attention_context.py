"""The decoder's cross-attention and causal self-attention, for training and for generation.

The decoder's hidden states are packed as [tokens, width], because about half of a padded batch is
padding. An `AttentionContext` maps each row to its image and caption, and owns the masks and the
KV cache, so the same fusion code serves teacher forcing and incremental decoding.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..common.device import copy_to_device
from .attention import Attention, Keys


class AttentionContext(ABC):
    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The number of images."""

    def attend_image(self, attention: Attention, x: Tensor, image: Keys) -> Tensor:
        """Apply cross-attention from `x` [tokens, width] to `image`. Return [tokens, width].

        All the captions of an image share one copy of its keys and values.
        """
        queries = attention.split_heads(self._unpack_rows(attention.query(x), self.batch_size))
        attended = attention.compute_attention(queries, image.keys, image.values, image.key_mask)
        return attention.output(self._pack_rows(attended))

    @abstractmethod
    def attend_words(self, attention: Attention, x: Tensor, source: Tensor) -> Tensor:
        """Apply causal attention from `x` to `source` within each caption: all [tokens, width]."""

    def _project_qkv(
        self, attention: Attention, x: Tensor, source: Tensor, group_count: int
    ) -> list[Tensor]:
        """Return the queries, keys and values, each [group_count, heads, length, head width]."""
        projections = (attention.query(x), attention.key(source), attention.value(source))
        return [attention.split_heads(self._unpack_rows(rows, group_count)) for rows in projections]

    @abstractmethod
    def _unpack_rows(self, rows: Tensor, group_count: int) -> Tensor:
        """Convert [tokens, width] to [group_count, length, width], by image or by caption."""

    def _pack_rows(self, groups: Tensor) -> Tensor:
        """Invert `_unpack_rows`."""
        return groups.flatten(0, 1)


class TeacherForcingContext(AttentionContext):
    """The context in which the rows are all the tokens of complete captions."""

    def __init__(
        self, valid_mask: Tensor, device: torch.device, pad_to_multiple_of: int = 1
    ) -> None:
        """`valid_mask` is [batch, captions, length], and false after each caption's end.

        The rows are the valid tokens in order, then padding up to `pad_to_multiple_of`. Causal
        masking keeps the valid tokens from attending to that padding.
        """
        self.token_count = int(valid_mask.sum())
        row_count = self.token_count + -self.token_count % pad_to_multiple_of
        valid_first = valid_mask.flatten().logical_not().argsort(stable=True)
        self.flat_indices = copy_to_device(valid_first[:row_count], device)
        """[rows]: each row's index into the flattened `valid_mask`."""
        self._valid_mask = copy_to_device(valid_mask, device)

    @property
    def batch_size(self) -> int:
        return self._valid_mask.shape[0]

    def attend_words(self, attention: Attention, x: Tensor, source: Tensor) -> Tensor:
        caption_count = self._valid_mask.shape[0] * self._valid_mask.shape[1]
        queries, keys, values = self._project_qkv(attention, x, source, caption_count)
        attended = attention.compute_attention(queries, keys, values, is_causal=True)
        return attention.output(self._pack_rows(attended))

    def _unpack_rows(self, rows: Tensor, group_count: int) -> Tensor:
        padded = rows.new_zeros(self._valid_mask.numel(), rows.shape[1])
        return padded.index_copy_(0, self.flat_indices, rows).unflatten(0, (group_count, -1))

    def _pack_rows(self, groups: Tensor) -> Tensor:
        return super()._pack_rows(groups).index_select(0, self.flat_indices)


class IncrementalContext(AttentionContext):
    """The context in which the rows are the latest token of each beam, with a KV cache.

    The cache is never reordered. `_beam_mask` [batch, beams, cached keys] marks the cached keys
    that belong to each beam's prefix.
    """

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self._beam_mask = torch.zeros(batch_size, 1, 0, dtype=torch.bool, device=device)
        self._kv_cache: dict[Attention, tuple[Tensor, Tensor]] = {}
        """Keys and values, each [batch, heads, cached keys, head width]."""

    @property
    def batch_size(self) -> int:
        return self._beam_mask.shape[0]

    def begin_step(self, num_beams: int) -> None:
        """Extend the mask by the one key that each beam adds in this step."""
        identity = torch.eye(num_beams, dtype=torch.bool, device=self._beam_mask.device)
        prefix_mask = self._beam_mask.expand(-1, num_beams, -1)
        self._beam_mask = torch.cat([prefix_mask, identity.expand(self.batch_size, -1, -1)], dim=2)

    def attend_words(self, attention: Attention, x: Tensor, source: Tensor) -> Tensor:
        queries, keys, values = self._project_qkv(attention, x, source, self.batch_size)
        if attention in self._kv_cache:
            past_keys, past_values = self._kv_cache[attention]
            keys = torch.cat([past_keys, keys], dim=2)
            values = torch.cat([past_values, values], dim=2)
        self._kv_cache[attention] = (keys, values)
        attended = attention.compute_attention(queries, keys, values, self._beam_mask[:, None])
        return attention.output(self._pack_rows(attended))

    def reorder_cache(self, beam_indices: Tensor) -> None:
        """Continue from the last step's beams at `beam_indices` [batch, beams]."""
        indices = beam_indices[..., None].expand(-1, -1, self._beam_mask.shape[2])
        self._beam_mask = self._beam_mask.gather(1, indices)

    def batch_select_indices(self, indices: Tensor) -> None:
        """Keep only the images at the batch `indices`."""
        self._beam_mask = self._beam_mask[indices]
        self._kv_cache = {
            attention: (keys[indices], values[indices])
            for attention, (keys, values) in self._kv_cache.items()
        }

    def _unpack_rows(self, rows: Tensor, group_count: int) -> Tensor:
        return rows.unflatten(0, (group_count, -1))
