"""The `evaluate` section."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..common.checks import CheckResult
from ..common.errors import DualcapError
from ..common.extensions import SKIP_EXTENSIONS, ExtensibleParams
from .metrics.registry import METRICS, MetricParams, create_metrics, load_metric_class

if TYPE_CHECKING:
    from .metrics.base import BaseMetric

SELECTION_METRIC = "cider"
SELECTION_KEY = "CIDEr"
"""The score by which models and example images are ranked."""


class EvaluateParams(ExtensibleParams):
    extension_points = (METRICS,)

    metrics: list[str] = Field(default=["bleu", "rouge", "cider"])
    """Names of modules in pipeline/evaluation/metrics: bleu, meteor (needs Java), rouge, cider,
    spice (needs Java 8 or 11) and clipscore (needs the images). cider is required."""

    @field_validator("metrics")
    @classmethod
    def _check_metric_names(cls, names: list[str]) -> list[str]:
        for name in names:
            METRICS.check_name(name)
        if SELECTION_METRIC not in names:
            raise ValueError(f"must include {SELECTION_METRIC}, by which models are selected")
        return names

    @model_validator(mode="wrap")
    @classmethod
    def _validate_without_skipping(
        cls, values: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """Validate the metrics' sections in every stage: their modules do not import torch."""
        return cls.model_validate(values) if info.context == SKIP_EXTENSIONS else handler(values)

    @property
    def metric_params(self) -> MetricParams:
        return self.model_extra or {}

    def find_strictest_metric(self) -> "BaseMetric | None":
        """Return the metric with the lowest `max_caption_length`, or None if none has a limit."""
        metrics = create_metrics(self.metrics, self.metric_params)
        limited_metrics = [metric for metric in metrics if metric.max_caption_length]
        return min(limited_metrics, key=lambda metric: metric.max_caption_length or 0, default=None)

    def find_conflicts(self, max_words: int) -> Iterator[str]:
        """Yield an error message for each metric whose limit is below `predict.max_words`."""
        for metric in create_metrics(self.metrics, self.metric_params):
            limit = metric.max_caption_length
            if limit and max_words > limit:
                yield (
                    f"predict.max_words: {metric.name} scores up to {limit} words, not "
                    f"{max_words}. Lower it, or remove {metric.name} from evaluate.metrics"
                )

    def check_metrics(self) -> Iterator[CheckResult]:
        """Run the preflight check of each metric."""
        for metric in create_metrics(self.metrics, self.metric_params):
            yield from metric.check_requirements()


def parse_metric_names(text: str) -> list[str]:
    """Parse a case-insensitive `--metrics` value such as `bleu,ROUGE-L`.

    An item is a metric's name, or the score key of a metric that has only one.
    """
    items = {item.strip().lower() for item in text.split(",")} - {""}
    available_names = METRICS.list_names()
    name_by_item = {name.lower(): name for name in available_names}
    if not items <= name_by_item.keys():
        for name in available_names:
            score_keys = load_metric_class(name).score_keys
            if len(score_keys) == 1:
                name_by_item.setdefault(score_keys[0].lower(), name)
    if not items or not items <= name_by_item.keys():
        raise DualcapError(f"--metrics takes some of {','.join(available_names)}, not {text!r}.")
    return sorted({name_by_item[item] for item in items})
