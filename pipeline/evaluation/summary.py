"""The plain-text summary of a run: its scores and a few example captions."""

from collections.abc import Mapping

import pandas as pd

from .scoring import References
from .split_scores import SplitScores

EXAMPLE_COUNT = 4
UNCHECKED_OVERLAP_WARNING = (
    "Overlap with the training set of finetune.model is unchecked, so these scores may be inflated."
)


def format_summary(
    results: Mapping[str, SplitScores],
    captions: Mapping[str, Mapping[str, str]],
    references: References,
) -> str:
    """Format `results` by split, and examples from `captions` by phase and then image id."""
    rows = {
        f"{split} {name}": scores
        | {"dangling %": result.caption_statistics[name]["dangling_percent"]}
        for split, result in results.items()
        for name, scores in result.scores.items()
    }
    lines = [pd.DataFrame(rows).T.to_string(float_format="{:.1f}".format)]
    stride = max(1, len(references) // EXAMPLE_COUNT)
    for image_id in list(references)[::stride][:EXAMPLE_COUNT]:
        texts = {"reference": references[image_id][0]}
        texts |= {phase: captions[phase][image_id] for phase in captions}
        lines += ["", image_id, *(f"  {label:<10} {text}" for label, text in texts.items())]
    return "\n".join(lines) + "\n"
