"""Cross-attention weights of the last decoder layer, averaged over heads."""

import torch
from torch import Tensor

from ..models.attention import Attention, Keys
from ..models.attention_context import TeacherForcingContext
from ..models.caption_model import CaptionModel
from ..models.layers import Streams


@torch.no_grad()
def compute_attention_weights(
    model: CaptionModel, features: Streams, token_ids: Tensor
) -> dict[str, Tensor]:
    """Return weights [tokens, cells or regions] by stream, for one image's `token_ids` [tokens].

    A stream that an encoder rebuilds without propagating its `sources` gets zeros.
    """
    sizes = [stream.valid_mask.shape[1] for stream in features.values()]
    one_hot_sources = torch.eye(sum(sizes), device=token_ids.device)[None].split(sizes, dim=1)
    traced_features = {
        name: stream._replace(sources=sources)
        for (name, stream), sources in zip(features.items(), one_hot_sources, strict=True)
    }
    memory = model.eval().encode(traced_features)
    recorder = _AttentionRecorder(token_ids, memory[-1], sum(sizes))
    model.decoder.teacher_force(memory, token_ids[None, None], recorder)
    return dict(zip(features, recorder.weights.split(sizes, dim=1), strict=True))


class _AttentionRecorder(TeacherForcingContext):
    """Accumulates `weights` [tokens, input_count] over the attentions to `layer_memory`."""

    def __init__(self, token_ids: Tensor, layer_memory: list[Keys], input_count: int) -> None:
        valid_mask = torch.ones_like(token_ids, dtype=torch.bool)[None, None]
        super().__init__(valid_mask, token_ids.device)
        self._layer_memory = layer_memory
        self.weights = torch.zeros(len(token_ids), input_count, device=token_ids.device)

    def attend_image(self, attention: Attention, x: Tensor, image: Keys) -> Tensor:
        if image.sources is not None and any(image is keys for keys in self._layer_memory):
            # With `sources` as the values, each head's output is its weights on the inputs.
            sources = image.sources[:, None].expand(-1, attention.heads, -1, -1)
            queries = attention.split_heads(attention.query(x)[None])
            head_weights = attention.split_heads(
                attention.compute_attention(queries, image.keys, sources, image.key_mask)
            )
            self.weights += head_weights[0].mean(dim=0)
        return super().attend_image(attention, x, image)
