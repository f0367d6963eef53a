"""Cross-entropy (XE) training on the reference captions: DCCT's Eq. 28, DLCT's Eq. 25."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..common.device import copy_to_device
from ..models.caption_model import CaptionModel
from ..models.inputs import FeatureLoader
from ..text.corpus import Corpus, IntArray
from ..text.vocabulary import PAD, UNK
from .compilation import EAGER, CompiledFunctions
from .params import XeParams


class Example(NamedTuple):
    """An image and the captions that share one encoding of it."""

    image_id: str
    caption_indices: IntArray


class CrossEntropy:
    """The `Objective` whose loss is the mean negative log-likelihood of the target tokens."""

    name = "xe"
    metric_name = "loss"

    def __init__(self, params: XeParams, corpus: Corpus, feature_loader: FeatureLoader) -> None:
        self._params = params
        self._corpus = corpus.append_end_token()
        self.feature_loader = feature_loader

    def build_epoch_examples(self, rng: np.random.Generator) -> list[Example]:
        """Split each image's captions at random into groups of `captions_per_image`."""
        examples = []
        for image_index, image_id in enumerate(self._corpus.image_ids):
            caption_indices = rng.permutation(self._corpus.get_caption_indices(image_index))
            group_size = self._params.captions_per_image or len(caption_indices)
            for start in range(0, len(caption_indices), group_size):
                examples.append(Example(image_id, caption_indices[start : start + group_size]))
        return examples

    def get_image_ids(self, batch: Sequence[Example]) -> list[str]:
        return [example.image_id for example in batch]

    def compute_loss(
        self, model: CaptionModel, batch: Sequence[Example], compiled: CompiledFunctions = EAGER
    ) -> tuple[Tensor, Tensor]:
        """Return the loss with label smoothing and, as the metric, the loss without it."""
        token_ids = self._corpus.pad_captions([example.caption_indices for example in batch])
        token_ids[token_ids >= model.decoder.embedding.num_embeddings] = UNK
        captions = torch.from_numpy(token_ids)
        encode = compiled.encode or model.encode
        memory = encode(self.feature_loader.load_batch(self.get_image_ids(batch)))
        log_probs = model.decoder.teacher_force(
            memory, captions, compiled_forward=compiled.decoder_forward
        )
        targets = copy_to_device(captions[captions != PAD], log_probs.device)
        nll_loss = functional.nll_loss(log_probs, targets)
        smoothing = self._params.label_smoothing
        loss = (1 - smoothing) * nll_loss - smoothing * log_probs.mean() if smoothing else nll_loss
        return loss, nll_loss.detach()

    def count_loss_terms(self, batch: Sequence[Example]) -> int:
        caption_indices = np.concatenate([example.caption_indices for example in batch])
        offsets = self._corpus.token_offsets
        return int((offsets[caption_indices + 1] - offsets[caption_indices]).sum())
