"""The metric interface. A metric is a module in this package that defines `Metric`.

Every stage imports the configured metrics to validate params, so a metric imports slow libraries
such as torch inside its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...common.checks import CheckResult
from ...common.errors import DualcapError, format_list

if TYPE_CHECKING:  # it imports pandas, which validating params does not need
    from ...images.image_set import ImageSet

Tokens = Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ScoringContext:
    """The captions to score. Each sequence has one entry per caption.

    It can hold several systems' captions, so image ids can repeat, unless the metric sets
    `depends_on_other_images`.
    """

    image_ids: Sequence[str]
    captions: Sequence[str]
    references: Sequence[Sequence[str]]
    caption_tokens: Sequence[Tokens]
    reference_tokens: Sequence[Sequence[Tokens]]
    images: "ImageSet | None" = None
    """The images by id. It is never None for a metric that sets `needs_images`."""


class BaseMetric(ABC):
    """A corpus-level score computed from per-image sufficient statistics, as in sacreBLEU.

    The statistics of a set of images are the sum of its images' rows. Confidence intervals and
    paired tests resample the rows without running the metric again.
    """

    score_keys: ClassVar[tuple[str, ...]]
    """The names of the scores in metrics files and tables."""
    variant: ClassVar[str] = ""
    """The version and fixed settings, for the signature."""
    scale: ClassVar[float] = 100
    """The factor from `compute_scores` to reported scores. Papers report percentages."""
    max_score: ClassVar[float] = 100
    """The upper bound of a reported score. The lower bound is 0."""
    max_caption_length: ClassVar[int | None] = None
    """The maximum number of tokens in a caption or reference, or None for no limit."""
    depends_on_other_images: ClassVar[bool] = False
    """Whether an image's statistics depend on the rest of the evaluation set."""
    needs_images: ClassVar[bool] = False
    """Whether the metric reads `ScoringContext.images`."""
    sort_order: ClassVar[int] = 100
    """Metrics are reported by ascending `sort_order`, then by name."""

    def __init__(self, name: str, params: Any = None) -> None:
        """`params` is an instance of the module's `Params`, or None if it defines none."""
        self.name = name
        self.params = params

    @abstractmethod
    def compute_statistics(self, context: ScoringContext) -> NDArray[Any]:
        """Return the sufficient statistics, [captions, statistics]."""

    @classmethod
    @abstractmethod
    def compute_scores(cls, statistics: NDArray[Any]) -> NDArray[Any]:
        """Return unscaled scores [..., score keys] from `statistics` [..., statistics].

        It has no access to params, so that stored statistics determine their scores.
        """

    def check_requirements(self) -> Iterable[CheckResult]:
        """Check the programs and files that the metric needs, before training and scoring."""
        return ()

    def build_signature(self) -> str:
        """Return the name, variant and params, such as `rouge|beta:1.2`."""
        values = self.params.model_dump(mode="json") if self.params else {}
        fields = [self.name, self.variant, *(f"{key}:{value}" for key, value in values.items())]
        return "|".join(filter(None, fields))

    def check_caption_lengths(self, lengths: Iterable[tuple[str, int]]) -> None:
        """Raise DualcapError if an (image id, token count) pair exceeds `max_caption_length`."""
        limit = self.max_caption_length
        if limit is None:
            return
        image_ids = sorted({image_id for image_id, length in lengths if length > limit})
        if image_ids:
            raise DualcapError(
                f"{self.name.upper()} takes captions of up to {limit} words. Remove {self.name} "
                f"from the metrics, or shorten these images' captions:{format_list(image_ids)}"
            )


class MeanMetric(BaseMetric):
    """A metric whose corpus-level scores are the means of per-image scores."""

    @abstractmethod
    def score_captions(self, context: ScoringContext) -> Iterable[float | Sequence[float]]:
        """Return each caption's unscaled score, or a sequence with one score per score key."""

    def compute_statistics(self, context: ScoringContext) -> NDArray[Any]:
        """Return [captions, score keys + 1]: the scores, then an image count of 1."""
        scores = np.array(list(self.score_captions(context)), float)
        return np.column_stack([scores, np.ones(len(scores))])

    @classmethod
    def compute_scores(cls, statistics: NDArray[Any]) -> NDArray[Any]:
        return statistics[..., :-1] / statistics[..., -1:]
