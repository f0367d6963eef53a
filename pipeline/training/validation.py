"""The validation score, which selects the best epoch and drives early stopping, and the loss."""

import numpy as np
import torch

from ..common.distributed import all_gather_ordered, shard_by_rank
from ..common.progress import track_progress
from ..generation.params import BeamParams, SearchParams
from ..generation.predict import predict_token_ids
from ..models.caption_model import CaptionModel
from ..models.inputs import FeatureLoader
from ..text.cider import CiderScorer
from ..text.corpus import Corpus
from ..text.vocabulary import EOS, PAD
from .params import XeParams
from .xe import CrossEntropy

# These bound the memory of the loss, whatever the number of captions that an image has.
LOSS_BATCH_SIZE = 16
LOSS_CAPTIONS_PER_IMAGE = 5


class Validator:
    def __init__(self, params: BeamParams, corpus: Corpus, feature_loader: FeatureLoader) -> None:
        self.params = params
        self._image_ids = corpus.image_ids
        self._scorer = CiderScorer(corpus)
        self._feature_loader = feature_loader
        loss_params = XeParams(captions_per_image=LOSS_CAPTIONS_PER_IMAGE)
        self._objective = CrossEntropy(loss_params, corpus, feature_loader)

    def __call__(self, model: CaptionModel) -> float:
        """Caption the corpus's images with beam search, and return 100 times their CIDEr-D."""
        search = SearchParams(**self.params.model_dump())
        token_ids = predict_token_ids(
            [model], self._feature_loader, self._image_ids, search, "validation"
        )
        token_ids = token_ids.masked_fill(token_ids == EOS, PAD)
        scores = self._scorer.score(np.arange(len(token_ids)), token_ids[:, None].numpy())
        return 100 * float(scores.mean())

    @torch.no_grad()
    def compute_loss(self, model: CaptionModel) -> float:
        """Return the mean negative log-likelihood per token of the corpus's captions."""
        model.eval()
        examples = self._objective.build_epoch_examples(np.random.default_rng(0))
        starts = shard_by_rank(range(0, len(examples), LOSS_BATCH_SIZE))
        loss_sums = []
        for start in track_progress(starts, "validation loss"):
            batch = examples[start : start + LOSS_BATCH_SIZE]
            _, loss = self._objective.compute_loss(model, batch)
            loss_sums.append(float(loss) * self._objective.count_loss_terms(batch))
        return sum(all_gather_ordered(loss_sums)) / self._objective.count_loss_terms(examples)
