"""The interface of SCST rewards, and their weighted sum.

A reward is a module `rewards/NAME.py` with a class `Reward(params, context)`. Calling an instance
with a `RewardBatch` returns one score per caption: [batch, captions], as an array, a tensor or
nested lists. The module may define `Params`, the schema of `scst.NAME`. The class may set
`needs_images`, and define a static method `check_requirements` that yields `CheckResult`s.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..common.errors import DualcapError
from ..images.image_set import ImageSet
from ..text.corpus import Corpus, IntArray
from ..text.vocabulary import UNK, Vocabulary
from .params import REWARDS, ScstParams


@dataclass(frozen=True)
class RewardContext:
    """The data that is available to a reward when it is constructed."""

    references: Corpus
    """The training captions as token ids. An out-of-vocabulary word has an id past the last."""
    vocabulary: Vocabulary
    device: torch.device
    """The device of the model in this process."""
    images: ImageSet | None = None
    """The images by id. It is never None for a reward that sets `needs_images`."""

    def decode_references(self, image_index: int) -> list[str]:
        """Return an image's references as text, with `<unk>` for out-of-vocabulary words."""
        caption_indices = self.references.get_caption_indices(image_index)
        [token_ids] = self.references.pad_captions([caption_indices])
        token_ids[token_ids >= len(self.vocabulary)] = UNK
        return [self.vocabulary.decode(caption) for caption in token_ids]


@dataclass(frozen=True)
class RewardBatch:
    """The captions that the model generated for a batch of images. The arrays are read-only."""

    context: RewardContext
    image_indices: IntArray
    """[batch]: indices into `context.references.image_ids`."""
    token_ids: IntArray
    """[batch, captions, length]: no BOS; EOS unless the caption was truncated; then PAD."""

    @cached_property
    def image_ids(self) -> list[str]:
        """The id of each image: [batch]."""
        return [self.context.references.image_ids[index] for index in self.image_indices]

    @cached_property
    def captions(self) -> list[list[str]]:
        """The captions as text: [batch][captions]."""
        decode = self.context.vocabulary.decode
        return [list(map(decode, captions)) for captions in self.token_ids.tolist()]


class WeightedReward:
    """The sum of the rewards in `scst.reward`, each multiplied by its weight."""

    def __init__(self, params: ScstParams, context: RewardContext) -> None:
        self._context = context
        self._weights = params.active_reward_weights
        self._rewards = {name: REWARDS.load_class(name)(params, context) for name in self._weights}

    @torch.no_grad()
    def __call__(self, image_indices: IntArray, token_ids: IntArray) -> Tensor:
        """Score `token_ids` [batch, captions, length]. Return [batch, captions], on the CPU."""
        batch = RewardBatch(
            self._context, _view_read_only(image_indices), _view_read_only(token_ids)
        )
        total = torch.zeros(token_ids.shape[:2], dtype=torch.float64)
        # The training step's bf16 autocast would round away small differences between captions.
        with torch.autocast(self._context.device.type, enabled=False):
            for name, weight in self._weights.items():
                total += weight * self._compute_scores(name, batch)
        return total

    def _compute_scores(self, name: str, batch: RewardBatch) -> Tensor:
        output = self._rewards[name](batch)
        expected_shape = list(batch.token_ids.shape[:2])
        requirement = f"The reward {name!r} must return one finite score per caption"
        remedy = f"Fix it in pipeline/{REWARDS.directory}, or remove it from scst.reward."
        try:
            scores = torch.as_tensor(output, dtype=torch.float64, device="cpu")
        except (TypeError, ValueError) as error:
            raise DualcapError(f"{requirement}: {error}. {remedy}") from None
        if list(scores.shape) != expected_shape:
            raise DualcapError(
                f"{requirement}: expected shape {expected_shape}, got {list(scores.shape)}. "
                f"{remedy}"
            )
        if not scores.isfinite().all():
            row, column = scores.isfinite().logical_not().nonzero()[0].tolist()
            raise DualcapError(
                f"{requirement}: got {scores[row, column].item()} for the caption "
                f"{batch.captions[row][column]!r} of image {batch.image_ids[row]!r}. {remedy}"
            )
        return scores


def _view_read_only(array: IntArray) -> IntArray:
    view = array.view()
    view.flags.writeable = False
    return view
