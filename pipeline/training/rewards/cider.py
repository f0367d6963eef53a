"""CIDEr-D against the training references: the reward of DCCT and DLCT."""

import numpy as np

from ...text.cider import CiderScorer, FloatArray
from ...text.vocabulary import EOS, PAD
from ..params import ScstParams
from ..reward import RewardBatch, RewardContext


class Reward:
    def __init__(self, params: ScstParams, context: RewardContext) -> None:
        self._scores_end_token = params.reward_end_token
        references = context.references
        if self._scores_end_token:
            references = references.append_end_token()
        self._scorer = CiderScorer(references)

    def __call__(self, batch: RewardBatch) -> FloatArray:
        """Return the scores [batch, captions], on pycocoevalcap's scale of 0 to 10."""
        token_ids = batch.token_ids
        if not self._scores_end_token:
            token_ids = np.where(token_ids == EOS, PAD, token_ids)
        return self._scorer.score(batch.image_indices, token_ids)
