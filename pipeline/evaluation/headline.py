"""The few scores that `dvc metrics show` and `dvc exp show` print.

DVC prints every scalar of a metrics file as a column, and these fit in 80 characters.
`dvc metrics show` sorts the columns by name, and `dvc exp show` keeps the file's order.
"""

from collections.abc import Mapping
from typing import Any

from ..common.files import hash_values
from .params import SELECTION_KEY

SECONDARY_KEY = "BLEU-4"
HASH_LENGTH = 8


def build_headline_metrics(
    metrics_files: Mapping[str, Mapping[str, Any]], phase: str
) -> dict[str, Any]:
    """Return the content of metrics/summary.json from that of metrics/SPLIT.json, by split."""
    scores = {split: content[phase] for split, content in metrics_files.items()}
    headline = {SELECTION_KEY: {split: row[SELECTION_KEY] for split, row in scores.items()}}
    if SECONDARY_KEY in scores["val"]:
        headline[SECONDARY_KEY] = {"val": scores["val"][SECONDARY_KEY]}
    split_hashes = [content["split"]["hash"] for content in metrics_files.values()]
    # The prefix keeps a digest such as 12e345 from being displayed as a number.
    return headline | {"split": {"hash": f"sha256:{hash_values(split_hashes, length=HASH_LENGTH)}"}}
