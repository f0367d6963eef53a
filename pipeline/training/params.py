"""The schemas of the `xe` and `scst` sections of params.yaml."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..common.checks import CheckResult
from ..common.extensions import ExtensibleParams, ExtensionPoint
from ..common.schema import BaseParams
from ..generation.params import SearchParams

REWARDS = ExtensionPoint("reward", "training/rewards", "Reward")

Multipliers = Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)]
AdamBetas = Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)]


class TrainerParams(BaseParams):
    max_epochs: int = Field(default=8, ge=1)
    """The maximum number of epochs."""
    patience: int = Field(default=5, ge=1)
    """Stop early after this many epochs without a higher validation CIDEr. The best epoch's weights
    are kept."""
    batch_images: int = Field(default=8, ge=1)
    """The batch size: images per optimizer step, over all processes."""
    accumulation: int = Field(default=1, ge=1)
    """Gradient accumulation: split each batch into this many microbatches, to save memory."""
    min_epoch_steps: int = Field(default=1, ge=1)
    """If an epoch would have fewer steps, the batch size is reduced, and `learning_rate` by the
    square root of the same ratio."""
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    """Adam's peak learning rate."""
    warmup_epochs: float = Field(default=0.5, ge=0)
    """The learning rate rises linearly from zero over this many epochs."""
    rate_factors: Multipliers = Field(default=[1.0] * 6 + [0.5, 0.2])
    """The learning rate's multiplier in epochs 1, 2 and so on. The last applies to all later
    epochs."""
    cosine_epochs: int | None = Field(default=None, ge=1)
    """If set, the learning rate also follows a cosine decay from the end of the warm-up to zero at
    the end of this epoch."""
    adam_betas: AdamBetas = Field(default=[0.9, 0.98])
    """Adam's beta1 and beta2."""
    clip_norm: float | None = Field(default=None, gt=0)
    """If set, clip the gradient's L2 norm to this value."""
    average_decay: float | None = Field(default=None, gt=0, lt=1)
    """If set, validate and keep an exponential moving average of the weights, with this decay per
    step."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.warmup_epochs > self.max_epochs > 0:
            raise ValueError(
                f"warmup_epochs ({self.warmup_epochs}) is more than max_epochs ({self.max_epochs})"
            )
        if self.cosine_epochs and self.cosine_epochs < self.max_epochs:
            raise ValueError(
                f"the rate would be zero after cosine_epochs ({self.cosine_epochs}). Raise it to "
                f"max_epochs ({self.max_epochs}) or more"
            )
        if self.cosine_epochs and self.cosine_epochs <= self.warmup_epochs:
            raise ValueError(
                f"cosine_epochs ({self.cosine_epochs}) includes the warm-up, so it must be greater "
                f"than warmup_epochs ({self.warmup_epochs})"
            )
        if self.accumulation > self.batch_images:
            raise ValueError(
                f"accumulation splits batch_images ({self.batch_images}) into microbatches, so it "
                f"must be at most {self.batch_images}, not {self.accumulation}"
            )
        return self

    def dump_active(self) -> dict[str, Any]:
        """Return the params that affect training, for cache keys and the model's manifest."""
        return self.model_dump()

    def scale_to_data(self, example_count: int) -> Self:
        """Return these params with a batch small enough for `min_epoch_steps` steps per epoch.

        The learning rate shrinks by the square root of the batch size's ratio.
        """
        if math.ceil(example_count / self.batch_images) >= self.min_epoch_steps:
            return self
        batch_size = max(1, example_count // self.min_epoch_steps)
        learning_rate = self.learning_rate * math.sqrt(batch_size / self.batch_images)
        return self.model_copy(update={"batch_images": batch_size, "learning_rate": learning_rate})

    def compute_learning_rate(self, epoch: int, epoch_fraction: float) -> float:
        """Return the rate of the step that completes `epoch_fraction` of `epoch` (from 1)."""
        multiplier = self.rate_factors[min(epoch, len(self.rate_factors)) - 1]
        learning_rate = self.learning_rate * multiplier
        elapsed_epochs = epoch - 1 + epoch_fraction
        if elapsed_epochs < self.warmup_epochs:
            return learning_rate * elapsed_epochs / self.warmup_epochs
        if self.cosine_epochs:
            decay_epochs = self.cosine_epochs - self.warmup_epochs
            decay_fraction = (elapsed_epochs - self.warmup_epochs) / decay_epochs
            return learning_rate * (1 + math.cos(math.pi * decay_fraction)) / 2
        return learning_rate


class XeParams(TrainerParams):
    captions_per_image: int | None = Field(default=None, ge=1)
    """How many captions share one encoding of their image; null for all. An epoch covers every
    caption either way."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of each target's probability that is distributed uniformly over the
    vocabulary."""


class ScstParams(TrainerParams, ExtensibleParams):
    extension_points = (REWARDS,)

    max_epochs: int = Field(default=4, ge=0)
    """The maximum number of epochs. With 0, the SCST model is the XE model."""
    learning_rate: float = Field(default=3e-5, gt=0, le=1)
    """Adam's peak learning rate."""
    warmup_epochs: float = Field(default=0.0, ge=0)
    """The learning rate rises linearly from zero over this many epochs."""
    rate_factors: Multipliers = Field(default=[1.0])
    """The learning rate's multiplier in epochs 1, 2 and so on. The last applies to all later
    epochs."""
    method: Literal["beam", "sample"] = "beam"
    """`beam` uses the mean reward of an image's beams as the baseline; `sample` uses the mean
    reward of its other samples."""
    reward: dict[str, float] = Field(default={"cider": 1.0})
    """The weight of each reward, by its module's name in pipeline/training/rewards: cider (CIDEr-D,
    0 to 10) and clip (CLIPScore, 0 to 2.5; needs the images). SCST maximizes the weighted sum. A
    weight of 0 disables a reward, and a negative weight makes it a penalty."""
    beam_size: int = Field(default=5, ge=2, le=1000)
    """The number of beams or samples per image. The baseline needs at least 2."""
    max_words: int = Field(default=20, ge=1, le=1000)
    """The maximum number of generated tokens, including the end token. Longer captions are
    truncated."""
    reward_end_token: bool = True
    """Count the end token as a word in the CIDEr-D reward. Without it, SCST learns captions that
    end like "next to a"."""
    search_dropout: bool = False
    """Keep the decoder's dropout active while it generates the captions."""

    @field_validator("reward")
    @classmethod
    def _check_reward_weights(cls, weights: dict[str, float]) -> dict[str, float]:
        for name in weights:
            REWARDS.check_name(name)
        if not any(weights.values()):
            raise ValueError(
                f"at least one weight must be nonzero, got {weights}. Use {{cider: 1.0}}, or set "
                "scst.max_epochs to 0 to skip SCST"
            )
        return weights

    def dump_active(self) -> dict[str, Any]:
        """Return the params without the weights and sections of the rewards that are not used."""
        values = self.model_dump(mode="json", exclude=self.list_unused_sections())
        return values | {"reward": self.active_reward_weights}

    def is_selected(self, name: str) -> bool:
        return name in self.active_reward_weights

    def list_image_rewards(self) -> list[str]:
        """Return the names of the active rewards that set `needs_images`."""
        return [
            name
            for name in self.active_reward_weights
            if getattr(REWARDS.inspect_class(name), "needs_images", False)
        ]

    def check_rewards(self) -> Iterator[CheckResult]:
        """Run the preflight check of each active reward that defines one."""
        for reward_class in map(REWARDS.inspect_class, self.active_reward_weights):
            if hasattr(reward_class, "check_requirements"):
                yield from reward_class.check_requirements()

    @property
    def active_reward_weights(self) -> dict[str, float]:
        """The nonzero weights, sorted by name so that key order cannot affect the sum."""
        return {name: weight for name, weight in sorted(self.reward.items()) if weight}

    @property
    def search(self) -> SearchParams:
        """The search that generates the captions to reward."""
        return SearchParams(method=self.method, beam_size=self.beam_size, max_words=self.max_words)
