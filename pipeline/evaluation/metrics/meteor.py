"""METEOR 1.5. Its Java program aligns the words, and the score is computed from its counts."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.checks import CheckResult
from ...common.errors import DualcapError
from ...common.progress import log
from ..java import JavaScorer, find_pycocoevalcap_file, join_caption_pairs
from .base import BaseMetric, ScoringContext

SCORER = JavaScorer("meteor")

# The columns of the statistics. Each count but the chunks' is a pair: caption, then reference.
WORD_COUNTS = slice(0, 2)
FUNCTION_WORD_COUNTS = slice(2, 4)
MATCH_COUNTS = slice(4, 20)  # [matcher, content or function word, caption or reference]
CHUNK_COUNT = 20
MATCHED_WORD_COUNTS = slice(21, 23)
COLUMN_COUNT = 23

# The parameters for English (Denkowski and Lavie, 2014).
ALPHA = 0.85
BETA = 0.2
GAMMA = 0.6
DELTA = 0.75
MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase


class Metric(BaseMetric):
    score_keys = ("METEOR",)
    variant = "1.5|en|norm"
    max_caption_length = 1000  # alignment time is cubic in the length
    sort_order = 20

    def check_requirements(self) -> Iterator[CheckResult]:
        yield SCORER.check_java()

    def compute_statistics(self, context: ScoringContext) -> NDArray[Any]:
        pairs = join_caption_pairs(context)
        log(f"Running METEOR on {len(pairs)} captions.")
        # No token contains the separator: both tokenizers split `|||`.
        requests = "".join(
            " ||| ".join(["SCORE", *references, caption]) + "\n" for caption, references in pairs
        )
        jar = find_pycocoevalcap_file("meteor/meteor-1.5.jar")
        arguments = ["-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]
        with TemporaryDirectory() as directory:
            output = SCORER.run_java(arguments, Path(directory), requests, len(pairs))
        rows = [row for row in map(str.split, output.splitlines()) if len(row) == COLUMN_COUNT]
        if len(rows) != len(pairs):
            raise DualcapError(
                f"METEOR returned statistics for {len(rows)} of {len(pairs)} captions. "
                f"End of its output: {output[-300:]}"
            )
        statistics = np.array(rows, float)
        # A complete match in one chunk has no fragmentation penalty.
        is_complete = (statistics[:, MATCHED_WORD_COUNTS] == statistics[:, WORD_COUNTS]).all(axis=1)
        statistics[is_complete & (statistics[:, CHUNK_COUNT] == 1), CHUNK_COUNT] = 0
        return statistics

    @classmethod
    def compute_scores(cls, statistics: NDArray[Any]) -> NDArray[Any]:
        function_words = statistics[..., FUNCTION_WORD_COUNTS]
        content_words = statistics[..., WORD_COUNTS] - function_words
        matches = statistics[..., MATCH_COUNTS].reshape(*statistics.shape[:-1], 4, 2, 2)
        weighted_matches = np.einsum(
            "...mks,m,k->...s", matches, MATCHER_WEIGHTS, [DELTA, 1 - DELTA]
        )
        with np.errstate(all="ignore"):
            ratios = weighted_matches / (DELTA * content_words + (1 - DELTA) * function_words)
            precision, recall = np.moveaxis(ratios, -1, 0)
            f_mean = 1 / ((1 - ALPHA) / precision + ALPHA / recall)
            matched_words = statistics[..., MATCHED_WORD_COUNTS].mean(-1)
            penalty = GAMMA * (statistics[..., CHUNK_COUNT] / matched_words) ** BETA
            return np.expand_dims(np.nan_to_num(f_mean * (1 - penalty)), -1)
