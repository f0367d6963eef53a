"""Workloads for the CIDEr reward, the metrics, and writing and reading feature shards."""

import shutil

import numpy as np

from pipeline.evaluation.scoring import EvaluationSet, compute_statistics, get_cached_tokenizer
from pipeline.models.inputs import FeatureLoader
from pipeline.text.cider import CiderScorer
from pipeline.text.corpus import Corpus

from . import synthetic
from .timing import BenchmarkConfig, Workload

TRAINING_IMAGE_COUNT = 113_287
SCORED_IMAGE_COUNT = 5000
SHARD_IMAGE_COUNT = 1000
BATCH_SIZE = 20


def create_reward_workload(config: BenchmarkConfig) -> Workload:
    """Score a batch with 5 captions per image against a training set of COCO's size."""
    references = Corpus.from_dict(synthetic.generate_captions(TRAINING_IMAGE_COUNT))
    scorer = CiderScorer(references.append_end_token())
    samples = Corpus.from_dict(synthetic.generate_captions(BATCH_SIZE, seed=1))
    captions = samples.pad_captions(list(map(samples.get_caption_indices, range(BATCH_SIZE))))
    rng = np.random.default_rng(0)

    def score_batch() -> None:
        scorer.score(rng.integers(TRAINING_IMAGE_COUNT, size=BATCH_SIZE), captions)

    return Workload(score_batch, BATCH_SIZE)


def create_metrics_workload(config: BenchmarkConfig) -> Workload:
    """Tokenize and score one caption per image with BLEU, ROUGE-L and CIDEr."""
    texts_by_image = {
        image_id: list(map(synthetic.format_caption, captions))
        for image_id, captions in synthetic.generate_captions(SCORED_IMAGE_COUNT, 6).items()
    }
    evaluation_set = EvaluationSet(
        captions={image_id: texts[0] for image_id, texts in texts_by_image.items()},
        references={image_id: texts[1:] for image_id, texts in texts_by_image.items()},
    )

    def score_captions() -> None:
        get_cached_tokenizer.cache_clear()
        compute_statistics([evaluation_set], ["bleu", "rouge", "cider"], "ptb")

    return Workload(score_captions, SCORED_IMAGE_COUNT)


def create_shard_write_workload(config: BenchmarkConfig) -> Workload:
    """Write a feature set of DCCT's grids."""
    features = synthetic.generate_features("grids", *synthetic.DCCT_SHAPES["grids"])
    output_directory = config.directory / "shard_write"

    def write_feature_set() -> None:
        synthetic.write_feature_set(output_directory, "grids", features, SHARD_IMAGE_COUNT)
        shutil.rmtree(output_directory)

    return Workload(write_feature_set, SHARD_IMAGE_COUNT)


def create_shard_read_workload(config: BenchmarkConfig) -> Workload:
    """Load random batches of DCCT's grids and regions."""
    directories = synthetic.ensure_feature_sets(
        config.directory, synthetic.DCCT_SHAPES, SHARD_IMAGE_COUNT
    )
    loader = FeatureLoader(directories, [], config.device)
    rng = np.random.default_rng(0)

    def load_random_batch() -> None:
        loader.load_batch(list(map(str, rng.integers(SHARD_IMAGE_COUNT, size=BATCH_SIZE))))

    return Workload(load_random_batch, BATCH_SIZE)
