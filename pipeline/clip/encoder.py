"""CLIP's image and caption embeddings, and CLIPScore (Hessel et al., EMNLP 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import open_clip
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms.functional import InterpolationMode, center_crop, resize

from ..common.device import disable_tf32
from ..common.errors import DualcapError
from .weights import download_weights

ARCHITECTURE = "ViT-B-32-quickgelu"  # OpenAI trained with QuickGELU, which the file does not record
IMAGE_SIZE = 224
MAX_ASPECT_RATIO = 64
"""A longer image is cropped before it is resized, which could otherwise allocate gigabytes."""
CAPTION_PREFIX = "A photo depicts "
CLIPSCORE_WEIGHT = 2.5
IMAGE_BATCH_SIZE_BY_DEVICE = {"cpu": 1, "cuda": 256}
"""With 1, an embedding's rounding does not depend on which other images were already cached."""
CAPTION_BATCH_SIZE_BY_DEVICE = {"cpu": 16, "cuda": 1024}

Embeddings = NDArray[np.float32]
"""Unit vectors: [..., embedding size]."""


class ClipEncoder:
    """Both towers of the model, in fp32."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._model = load_model().to(device)
        self._tokenizer = open_clip.SimpleTokenizer()

    @torch.no_grad()
    def embed_images(self, images: Sequence[Image.Image]) -> Embeddings:
        """Embed results of `preprocess_image`. Return [images, embedding size]."""
        embeddings = []
        all_pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images]))
        for batch in all_pixels.split(IMAGE_BATCH_SIZE_BY_DEVICE[self.device.type]):
            pixels = batch.to(self.device) / 255
            pixels -= pixels.new_tensor(open_clip.OPENAI_DATASET_MEAN)
            pixels /= pixels.new_tensor(open_clip.OPENAI_DATASET_STD)
            with disable_tf32():
                embeddings.append(self._model.encode_image(pixels.permute(0, 3, 1, 2)))
        return normalize(torch.cat(embeddings)).cpu().numpy()

    @torch.no_grad()
    def embed_captions(self, captions: Sequence[str]) -> Embeddings:
        """Embed `captions` after `CAPTION_PREFIX`. Return [captions, embedding size].

        Each distinct token sequence is encoded once, in a batch of similar lengths. A sequence is
        truncated to CLIP's context of 77 tokens.
        """
        all_token_ids = self._tokenizer([CAPTION_PREFIX + caption for caption in captions])
        token_ids, inverse_indices = all_token_ids.unique(dim=0, return_inverse=True)
        order = _find_end_positions(token_ids).argsort(stable=True)
        batches = token_ids[order].split(CAPTION_BATCH_SIZE_BY_DEVICE[self.device.type])
        embeddings = normalize(torch.cat([self._encode_tokens(batch) for batch in batches]))
        return embeddings.cpu()[order.argsort()[inverse_indices]].numpy()

    def _encode_tokens(self, token_ids: Tensor) -> Tensor:
        """Compute open_clip's `encode_text` of `token_ids` [batch, 77], up to the last end token.

        Attention is causal, so the padding after an end token cannot affect its output.
        """
        model = self._model
        end_positions = _find_end_positions(token_ids)
        length = int(end_positions.max()) + 1
        hidden = model.token_embedding(token_ids[:, :length].to(self.device))
        hidden = hidden + model.positional_embedding[:length]
        causal_mask = hidden.new_full((length, length), -torch.inf).triu(1)
        hidden = model.transformer(hidden, attn_mask=causal_mask)
        pooled = hidden[torch.arange(len(hidden)), end_positions]
        return model.ln_final(pooled) @ model.text_projection


def load_model() -> Any:
    """Return open_clip's model on the CPU. The weights are memory-mapped, and never initialized."""
    weights_path = download_weights()
    with torch.device("meta"):
        model = open_clip.CLIP(**open_clip.get_model_config(ARCHITECTURE))
    model.attn_mask = None  # not in the file; `_encode_tokens` builds one of the batch's length
    try:
        model.load_state_dict(load_file(weights_path), assign=True)
    except SafetensorError as error:
        raise DualcapError(
            f"{weights_path.resolve()} is corrupt ({error}). Delete it to download it again."
        ) from None
    return model.eval()


def preprocess_image(image: Image.Image) -> Image.Image:
    """Resize the shorter side to `IMAGE_SIZE` and crop the center, as OpenAI's CLIP does."""
    short_side = min(image.size)
    image = center_crop(
        image, [min(side, MAX_ASPECT_RATIO * short_side) for side in (image.height, image.width)]
    )
    return center_crop(resize(image, IMAGE_SIZE, InterpolationMode.BICUBIC), IMAGE_SIZE)


def compute_clipscores(images: Embeddings, captions: Embeddings) -> NDArray[np.float32]:
    """Return 2.5 * max(cosine, 0) of each pair: [...], from broadcastable embeddings."""
    return CLIPSCORE_WEIGHT * np.maximum((images * captions).sum(axis=-1), 0)


def _find_end_positions(token_ids: Tensor) -> Tensor:
    """Return [batch]. The end token has the highest id, and the padding id is also that of `!`."""
    return token_ids.argmax(dim=1)
