"""The table of a system's per-image scores and statistics. See docs/formats.md."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .scoring import EvaluationSet, SufficientStatistics, compute_scores


def build_per_image_table(
    evaluation_set: EvaluationSet, statistics: SufficientStatistics, tokenizer: str
) -> pd.DataFrame:
    """Return a table with one row per caption of `evaluation_set`."""
    captions, references = evaluation_set
    return pd.DataFrame(
        {
            "image_id": list(captions),
            "caption": list(captions.values()),
            "references": [list(references[image_id]) for image_id in captions],
            **compute_scores(statistics),
            **{f"{name}_counts": list(rows) for name, rows in statistics.items()},
            "tokenizer": tokenizer,
        }
    )


def read_statistics(table: pd.DataFrame, metric_names: Iterable[str]) -> SufficientStatistics:
    """Return the statistics of `metric_names` from a per-image table."""
    return {name: np.stack(table[f"{name}_counts"].tolist()) for name in metric_names}
