"""Lay out training curves as SVG coordinates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..generation.ensemble import Ensemble
from .summary import TrainingRecord, list_training_records

CURVE_TITLES = {
    "loss": "training loss",
    "reward": "training reward",
    "val_CIDEr": "validation CIDEr",
}
# The plot area, in the coordinates of the viewBox in page.html.
LEFT = 44
RIGHT = 310
TOP = 10
BOTTOM = 150


def build_charts(ensembles: Mapping[str, Ensemble]) -> list[dict[str, Any]]:
    """Return one chart per phase in `ensembles` and recorded curve, with one line per seed."""
    charts = []
    for phase, ensemble in ensembles.items():
        records = list_training_records(ensemble)
        for key, title in CURVE_TITLES.items():
            if any(key in row for record in records for row in record["history"]):
                charts.append(_build_chart(f"{phase.upper()} {title}", key, records))
    return charts


def _build_chart(title: str, key: str, records: Sequence[TrainingRecord]) -> dict[str, Any]:
    record_by_name = {f"seed {record['seed']}": record for record in records}
    lines = {
        name: [(row["epoch"], row[key]) for row in record["history"] if key in row]
        for name, record in record_by_name.items()
    }
    epochs, values = zip(*(point for line in lines.values() for point in line), strict=True)
    x_ticks = _compute_ticks(min(epochs), max(epochs), min_step=1)
    y_ticks = _compute_ticks(min(values), max(values), min_step=1e-3)

    def scale_x(epoch: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (epoch - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]), 1)

    def scale_y(value: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    return {
        "title": title,
        "x_ticks": [(scale_x(tick), f"{tick:g}") for tick in x_ticks],
        "y_ticks": [(scale_y(tick), f"{tick:g}") for tick in y_ticks],
        "lines": {
            name: [
                {
                    "x": scale_x(epoch),
                    "y": scale_y(value),
                    "text": f"epoch {epoch}: {value:.4g}",
                    "is_kept": epoch == record_by_name[name]["best"]["epoch"],
                }
                for epoch, value in line
            ]
            for name, line in lines.items()
        },
    }


def _compute_ticks(low: float, high: float, min_step: float) -> list[float]:
    """Return two or more ticks that span `low` to `high`, with a step of 1, 2 or 5 times 10^n."""
    target_step = max((high - low) / 5, min_step)
    magnitude = 10 ** math.floor(math.log10(target_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= target_step)
    first_index = math.floor(low / step)
    last_index = max(first_index + 1, math.ceil(high / step))
    return [index * step for index in range(first_index, last_index + 1)]
