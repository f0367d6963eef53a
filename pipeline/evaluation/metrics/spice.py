"""SPICE, computed by its Java program."""

import json
import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from ...common.cache import get_cache_directory
from ...common.checks import CheckResult
from ...common.errors import DualcapError
from ...common.progress import log
from ..corenlp import check_corenlp, ensure_corenlp_jars
from ..java import CaptionPair, JavaScorer, find_pycocoevalcap_file, join_caption_pairs
from .base import MeanMetric, ScoringContext

SCORER = JavaScorer("spice", versions=(8, 11))  # later versions lack the JavaScript engine


class Metric(MeanMetric):
    score_keys = ("SPICE",)
    variant = "1.0|corenlp:3.6.0"
    max_caption_length = 100  # parsing time is cubic in the length, and memory is quadratic
    sort_order = 50

    def check_requirements(self) -> Iterator[CheckResult]:
        java_result = SCORER.check_java()
        yield java_result
        if java_result.status != "fail":
            yield check_corenlp()

    def score_captions(self, context: ScoringContext) -> list[float]:
        pairs = join_caption_pairs(context)
        log(f"Running SPICE on {len(pairs)} captions.")
        # SPICE parses repeated references again within a run, but caches them between runs. So
        # the first run has each set of references once.
        first_run = set({pair.references: pair for pair in pairs}.values())
        scores: dict[CaptionPair, float] = {}
        for batch in filter(None, [sorted(first_run), sorted(set(pairs) - first_run)]):
            scores.update(zip(batch, _run_spice(batch), strict=True))
        return [scores[pair] for pair in pairs]


def _run_spice(pairs: Sequence[CaptionPair]) -> list[float]:
    # The CoreNLP jars come first, to shadow any that pycocoevalcap downloaded into its directory.
    jars = [*ensure_corenlp_jars(SCORER), find_pycocoevalcap_file("spice/spice-1.0.jar")]
    cache_directory = get_cache_directory().absolute() / "spice"
    cache_directory.mkdir(parents=True, exist_ok=True)
    arguments = ["-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
    arguments += ["in.json", "-out", "out.json", "-silent"]
    if platform.machine() in ("x86_64", "AMD64"):  # the cache's native library is x86-64 only
        arguments += ["-cache", str(cache_directory)]
    requests = [
        {"image_id": index, "test": caption, "refs": references}
        for index, (caption, references) in enumerate(pairs)
    ]
    sentence_count = sum(1 + len(pair.references) for pair in pairs)
    with TemporaryDirectory() as directory, FileLock(f"{cache_directory}.lock"):
        Path(directory, "in.json").write_text(json.dumps(requests))
        output = SCORER.run_java(arguments, Path(directory), "", sentence_count)
        try:
            results = json.loads(Path(directory, "out.json").read_bytes())
            scores = {result["image_id"]: float(result["scores"]["All"]["f"]) for result in results}
            return [scores[index] for index in range(len(pairs))]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DualcapError(
                f"SPICE's results are incomplete ({error!r}). End of its output: {output[-300:]}"
            ) from None
