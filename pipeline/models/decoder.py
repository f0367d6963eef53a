"""The Transformer decoder, and its state during incremental decoding."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..common.device import copy_to_device
from ..features.config import FeatureConfigs
from ..text.vocabulary import BOS, PAD
from .attention import Attention, Keys
from .attention_context import AttentionContext, IncrementalContext, TeacherForcingContext
from .kernels import Linear, linear
from .layers import AddAttended, FeedForward, Streams, compute_sinusoids
from .params import FUSIONS, ModelParams

Memory = list[list[Keys]]
"""For each decoder layer, the keys and values that its fusion projected from a batch of images."""
DecoderForward = Callable[[Tensor, Tensor, Memory, AttentionContext], Tensor]
"""The signature of `Decoder.forward`."""

COMPILED_LENGTH_MULTIPLE = 10
COMPILED_TOKEN_MULTIPLE = 128
CPU_BF16_TOKEN_MULTIPLE = 32  # oneDNN compiles a kernel for each distinct row count


class DecoderLayer(nn.Module):
    """Causal self-attention, a fusion from fusions/, and a feed-forward network."""

    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.attention = Attention(params)
        self.add = AddAttended(params)
        self.fusion = FUSIONS.load_class(params.fusion)(params, feature_configs)
        self.feed_forward = FeedForward(params)

    def forward(self, hidden: Tensor, keys: list[Keys], context: AttentionContext) -> Tensor:
        """Transform the hidden states [tokens, width]."""
        hidden = self.add(hidden, context.attend_words(self.attention, hidden, hidden))
        return self.feed_forward(self.fusion(hidden, keys, context))


class Decoder(nn.Module):
    def __init__(
        self, params: ModelParams, feature_configs: FeatureConfigs, vocabulary_size: int
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, params.width)
        self.layers = nn.ModuleList(
            DecoderLayer(params, feature_configs) for _ in range(params.decoder_layers)
        )
        self.output = None
        if params.tie_words:
            nn.init.normal_(self.embedding.weight, std=0.5 * params.width**-0.5)
        else:
            self.output = Linear(params.width, vocabulary_size, bias=False)

    def precompute_memory(self, streams: Streams) -> Memory:
        """Project the encoder's output to each layer's keys and values, once per image."""
        return [cast(DecoderLayer, layer).fusion.read(streams) for layer in self.layers]

    def forward(
        self, token_ids: Tensor, positions: Tensor, memory: Memory, context: AttentionContext
    ) -> Tensor:
        """Return the next-token log-probabilities [tokens, vocabulary] of `token_ids` [tokens].

        `positions` is [tokens] or [1], and counts from 1.
        """
        width = self.embedding.embedding_dim
        hidden = self.embedding(token_ids)
        if self.output is None:  # tied embeddings have the logits' scale, far below the sinusoids'
            hidden = hidden * width**0.5
        hidden = hidden + compute_sinusoids(positions, width)
        for layer, keys in zip(self.layers, memory, strict=True):
            hidden = layer(hidden, keys, context)
        logits = self.output(hidden) if self.output else linear(hidden, self.embedding.weight)
        return logits.log_softmax(dim=-1, dtype=torch.float32)

    def teacher_force(
        self,
        memory: Memory,
        captions: Tensor,
        context: TeacherForcingContext | None = None,
        compiled_forward: DecoderForward | None = None,
    ) -> Tensor:
        """Return the log-probabilities [tokens, vocabulary] at each non-PAD token, in order.

        `captions` is [batch, captions, length], without BOS, and padded with PAD. Passing it on the
        CPU avoids a GPU synchronization. `compiled_forward` replaces `forward`; the length and the
        token count are then padded to fixed multiples, to limit recompilations.
        """
        device = self.embedding.weight.device
        token_multiple = CPU_BF16_TOKEN_MULTIPLE if torch.is_autocast_enabled("cpu") else 1
        if compiled_forward:
            token_multiple = COMPILED_TOKEN_MULTIPLE
            padding = -captions.shape[-1] % COMPILED_LENGTH_MULTIPLE
            captions = functional.pad(captions, (0, padding), value=PAD)
        context = context or TeacherForcingContext(captions != PAD, device, token_multiple)
        shifted = copy_to_device(functional.pad(captions[..., :-1], (1, 0), value=BOS), device)
        input_ids = shifted.flatten()[context.flat_indices]
        positions = context.flat_indices % captions.shape[-1] + 1
        forward = compiled_forward or self
        return forward(input_ids, positions, memory, context)[: context.token_count]


class DecoderState:
    """One decoder's position, memory and KV cache while it generates a batch of captions."""

    def __init__(
        self, decoder: Decoder, memory: Memory, compiled_forward: DecoderForward | None = None
    ) -> None:
        """`compiled_forward` replaces `decoder.forward`."""
        first_keys = memory[0][0].keys
        self.batch_size = len(first_keys)
        self.device = first_keys.device
        self.static_shapes = compiled_forward is not None
        """Whether the search must keep the batch size constant, to limit recompilations."""
        self._forward = compiled_forward or decoder
        self._memory = memory
        self._position = 0
        self._context = IncrementalContext(self.batch_size, self.device)

    def decode_step(self, token_ids: Tensor) -> Tensor:
        """Feed `token_ids` [batch, beams]. Return log-probabilities [batch, beams, vocabulary]."""
        self._position += 1
        self._context.begin_step(token_ids.shape[1])
        position = torch.full((1,), self._position, device=self.device)
        log_probs = self._forward(token_ids.flatten(), position, self._memory, self._context)
        return log_probs.unflatten(0, token_ids.shape)

    def reorder_cache(self, beam_indices: Tensor) -> None:
        """Continue from the last step's beams at `beam_indices` [batch, beams]."""
        self._context.reorder_cache(beam_indices)

    def batch_select_indices(self, indices: Tensor) -> None:
        """Keep only the images at the batch `indices`."""
        self.batch_size = len(indices)
        self._memory = [[keys.select_images(indices) for keys in layer] for layer in self._memory]
        self._context.batch_select_indices(indices)
