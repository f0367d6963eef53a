"""CLIPScore and RefCLIPScore (Hessel et al., EMNLP 2021), with OpenAI's ViT-B/32."""

from collections.abc import Iterator
from statistics import harmonic_mean

import numpy as np

from ...clip.weights import REVISION, check_weights
from ...common.checks import CheckResult
from ...common.progress import track_progress
from .base import MeanMetric, ScoringContext

IMAGES_PER_CHUNK = 256


class Metric(MeanMetric):
    score_keys = ("CLIPScore", "RefCLIPScore")
    variant = f"openai-ViT-B/32@{REVISION[:8]}"
    max_score = 250
    needs_images = True
    sort_order = 60

    def check_requirements(self) -> Iterator[CheckResult]:
        yield check_weights()

    def score_captions(self, context: ScoringContext) -> list[tuple[float, float]]:
        from ...clip.encoder import ClipEncoder, compute_clipscores
        from ...clip.image_cache import load_image_embeddings
        from ...common.device import choose_device

        assert context.images
        encoder = ClipEncoder(choose_device())
        image_embeddings = load_image_embeddings(encoder, context.images, context.image_ids)
        scores = {}
        for rows in track_progress(_chunk_rows_by_image(context), "CLIP caption batches"):
            texts = [
                text for row in rows for text in (context.captions[row], *context.references[row])
            ]
            embedding_by_text = dict(zip(texts, encoder.embed_captions(texts), strict=True))
            for row in rows:
                caption = embedding_by_text[context.captions[row]]
                clipscore = float(compute_clipscores(image_embeddings[row], caption))
                cosines = [embedding_by_text[text] @ caption for text in context.references[row]]
                scores[row] = (clipscore, harmonic_mean([clipscore, max(0, float(max(cosines)))]))
        return [scores[row] for row in range(len(scores))]


def _chunk_rows_by_image(context: ScoringContext) -> list[list[int]]:
    """Keep all systems' rows of an image in one chunk, so that its references are encoded once."""
    _, image_indices = np.unique(context.image_ids, return_inverse=True)
    chunk_indices = image_indices // IMAGES_PER_CHUNK
    return [np.flatnonzero(chunk_indices == index).tolist() for index in np.unique(chunk_indices)]
