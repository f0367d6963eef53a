"""CIDEr-D, equal to pycocoevalcap's. Document frequencies come from the scored references."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...common.progress import log
from ...text.vocabulary import PAD, SPECIAL_TOKENS
from .base import MeanMetric, ScoringContext

BATCH_SIZE = 500


class Metric(MeanMetric):
    score_keys = ("CIDEr",)
    variant = "CIDEr-D|idf:scored-set"
    max_score = 1000
    depends_on_other_images = True
    sort_order = 40

    def score_captions(self, context: ScoringContext) -> Iterator[float]:
        # These import pyarrow, which validating params does not need.
        from ...text.cider import CiderScorer
        from ...text.corpus import Corpus

        if len(context.image_ids) == 1:
            log("CIDEr is 0 for one image: its document frequencies come from the scored images.")
        token_ids: dict[str, int] = defaultdict(lambda: len(SPECIAL_TOKENS) + len(token_ids))
        encoded_references = {
            image_id: [[token_ids[token] for token in tokens] for tokens in references]
            for image_id, references in zip(
                context.image_ids, context.reference_tokens, strict=True
            )
        }
        scorer = CiderScorer(Corpus.from_dict(encoded_references))
        for start in range(0, len(context.image_ids), BATCH_SIZE):
            batch = context.caption_tokens[start : start + BATCH_SIZE]
            padded = np.full((len(batch), 1, 1 + max(map(len, batch))), PAD)
            for row, tokens in zip(padded, batch, strict=True):
                row[0, : len(tokens)] = [token_ids[token] for token in tokens]
            yield from scorer.score(start + np.arange(len(batch)), padded)[:, 0]
