"""CLIPScore against the training image, which needs no references."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ...clip.weights import check_weights
from ...common.checks import CheckResult
from ..params import ScstParams
from ..reward import RewardBatch, RewardContext


class Reward:
    needs_images = True

    def __init__(self, params: ScstParams, context: RewardContext) -> None:
        # These import open_clip, which validating params does not need.
        from ...clip.encoder import ClipEncoder
        from ...clip.image_cache import load_image_embeddings

        assert context.images
        self._encoder = ClipEncoder(context.device)
        self._image_embeddings = load_image_embeddings(
            self._encoder, context.images, context.references.image_ids
        )

    @staticmethod
    def check_requirements() -> Iterator[CheckResult]:
        yield check_weights()

    def __call__(self, batch: RewardBatch) -> NDArray[np.float32]:
        """Return the scores [batch, captions], from 0 to 2.5: the metric's, divided by 100."""
        from ...clip.encoder import compute_clipscores

        captions = [caption for captions in batch.captions for caption in captions]
        embeddings = self._encoder.embed_captions(captions).reshape(*batch.token_ids.shape[:2], -1)
        return compute_clipscores(self._image_embeddings[batch.image_indices, None], embeddings)
