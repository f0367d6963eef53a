"""Find metrics by name, and create them with their params."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ...common.errors import DualcapError, format_list
from ...common.extensions import ExtensionPoint

if TYPE_CHECKING:  # it imports NumPy, which the params schema does not need
    from .base import BaseMetric

METRICS = ExtensionPoint("metric", "evaluation/metrics", "Metric")
RESERVED_KEYS = (
    *("image_id", "caption", "references", "tokenizer", "system"),
    *("images", "empty_results", "intervals", "wording", "signatures"),
)
"""The columns of per-image tables and the keys of `score --json` that are not scores."""

MetricParams = Mapping[str, Any]
"""The `evaluate.NAME` sections by metric name. An omitted section takes its defaults."""


@cache
def load_metric_class(name: str) -> "type[BaseMetric]":
    """Import the metric `name`, and return its class."""
    from .base import BaseMetric

    metric_class: type[BaseMetric] = METRICS.load_class(name)
    score_keys = getattr(metric_class, "score_keys", None)
    if not (issubclass(metric_class, BaseMetric) and isinstance(score_keys, tuple) and score_keys):
        raise DualcapError(
            f"Metric in pipeline/{METRICS.directory}/{name}.py must subclass BaseMetric or "
            'MeanMetric, and set score_keys to a tuple such as ("Recall",).'
        )
    return metric_class


def list_image_metrics(names: Iterable[str]) -> list[str]:
    """Return those of the metrics `names` that set `needs_images`."""
    return [name for name in names if load_metric_class(name).needs_images]


def create_metric(name: str, metric_params: MetricParams | None = None) -> "BaseMetric":
    """Create the metric `name` with its section of `metric_params`."""
    metric_class = load_metric_class(name)
    if not METRICS.declares_params(name):
        return metric_class(name)
    schema = METRICS.load_params_schemas()[name]
    try:
        return metric_class(name, schema.model_validate((metric_params or {}).get(name, {})))
    except ValidationError as error:
        details = (
            f"{'.'.join(['evaluate', name, *map(str, detail['loc'])])}: {detail['msg']}"
            for detail in error.errors()
        )
        raise DualcapError(f"The params of {name} are invalid:{format_list(details)}") from None


def create_metrics(
    names: Iterable[str], metric_params: MetricParams | None = None
) -> "list[BaseMetric]":
    """Create the metrics `names` in output order, and check that their score keys are unique."""
    metrics = [create_metric(name, metric_params) for name in set(names)]
    metrics.sort(key=lambda metric: (metric.sort_order, metric.name))
    used_keys = set(RESERVED_KEYS)
    for metric in metrics:
        for key in metric.score_keys:
            if key in used_keys:
                raise DualcapError(
                    f"The score key {key!r} of the metric {metric.name} is already in use. "
                    f"Change score_keys in pipeline/{METRICS.directory}/{metric.name}.py."
                )
            used_keys.add(key)
    return metrics
