"""Checks that the catalog's captions can be scored, which run before extraction and training."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ..config import PipelineParams
from ..text.cider import SIGMA
from ..text.tokenizers import TOKENIZERS

MIN_LENGTH_FACTOR = 0.5
"""CIDEr-D's length penalty must leave a caption of `max_words` this fraction of its score."""


def find_validation_errors(params: PipelineParams, captions_file: Path) -> Iterator[str]:
    """Yield the reasons why validation CIDEr could not rank the epochs."""
    table = pd.read_parquet(captions_file, filters=[("split", "==", "val")])
    references = table["caption"].map(TOKENIZERS[params.tokenizer]).map(tuple)
    if references.groupby(table["image_id"]).agg(frozenset).nunique() == 1:
        yield (
            "every validation image has the same captions, so CIDEr is 0 for every model and "
            "cannot choose an epoch. Add validation images with different captions"
        )
    lengths = references.map(len).to_numpy()
    max_words = params.validation.max_words
    excess = np.maximum(lengths - max_words, 0)
    if np.exp(-(excess**2) / (2 * SIGMA**2)).mean() < MIN_LENGTH_FACTOR:
        required = math.ceil(np.quantile(lengths, 0.95)) + 1  # the limit counts the end token
        yield (
            f"validation.max_words: the validation captions have a median of "
            f"{np.median(lengths):.0f} words, so CIDEr would penalize any caption of {max_words} "
            f"words for its length. Set validation.max_words, scst.max_words and "
            f"predict.max_words to {required}, or shorten the captions"
        )


def check_reference_lengths(
    params: PipelineParams, captions_file: Path, splits: Collection[str]
) -> None:
    """Raise DualcapError if a reference in `splits` exceeds the length limit of a metric."""
    metric = params.evaluate.find_strictest_metric()
    if metric:
        table = pd.read_parquet(captions_file, filters=[("split", "in", splits)])
        lengths = (len(TOKENIZERS[params.tokenizer](caption)) for caption in table["caption"])
        metric.check_caption_lengths(zip(table["image_id"], lengths, strict=True))
