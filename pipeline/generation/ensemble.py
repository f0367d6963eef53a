"""One or more trained models with the search params that they generate captions with."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self, TypedDict

import torch

from ..models.inputs import BatchSource
from ..models.model_io import SavedModel, load_ensemble
from .params import SearchParams
from .predict import predict_hypotheses, predict_token_ids


class Candidate(TypedDict):
    caption: str
    log_prob: float
    """The sum of the natural log-probabilities of its tokens, with EOS unless it is truncated."""


class Ensemble:
    def __init__(self, members: Sequence[SavedModel], search: SearchParams) -> None:
        """`members` must share features and vocabulary, as `load_ensemble_members` checks."""
        self.members = members
        self.search = search
        self.vocabulary = members[0].vocabulary
        self.feature_configs = members[0].feature_configs

    @classmethod
    def from_directory(cls, directory: Path, device: torch.device) -> Self:
        """Load an ensemble directory (in data/captioners) or a model directory (in data/models)."""
        members, search_params = load_ensemble(directory, device)
        return cls(members, SearchParams.model_validate(search_params))

    def generate_token_ids(
        self, batch_source: BatchSource, image_ids: Sequence[str], label: str
    ) -> list[list[int]]:
        """Return each image's token ids, padded to `max_words`. `label` names the progress bar."""
        models = [member.model for member in self.members]
        return predict_token_ids(models, batch_source, image_ids, self.search, label).tolist()

    def generate_captions(
        self, batch_source: BatchSource, image_ids: Sequence[str], label: str
    ) -> list[str]:
        """Return each image's caption as text. `label` names the progress bar."""
        token_ids = self.generate_token_ids(batch_source, image_ids, label)
        return list(map(self.vocabulary.decode, token_ids))

    def generate_candidates(
        self, batch_source: BatchSource, image_ids: Sequence[str], num_captions: int, label: str
    ) -> list[list[Candidate]]:
        """Return each image's best `num_captions` beams, best first, or that many samples.

        An image has fewer if the vocabulary and `max_words` allow fewer distinct captions.
        """
        models = [member.model for member in self.members]
        captions, log_probs = predict_hypotheses(
            models, batch_source, image_ids, self.search, num_captions, label
        )
        return [
            [
                Candidate(caption=self.vocabulary.decode(token_ids), log_prob=log_prob)
                for token_ids, log_prob in zip(image_captions, image_log_probs, strict=True)
                if log_prob != -math.inf
            ]
            for image_captions, image_log_probs in zip(
                captions.tolist(), log_probs.tolist(), strict=True
            )
        ]
