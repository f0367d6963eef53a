"""Workloads for training steps, beam search and whole epochs, from shards, at the papers' size."""

from typing import Any

import numpy as np
import torch

from pipeline.config import PipelineParams
from pipeline.generation.predict import predict_token_ids
from pipeline.models.caption_model import CaptionModel
from pipeline.models.inputs import FeatureLoader
from pipeline.text.corpus import Corpus
from pipeline.text.vocabulary import EOS, SPECIAL_TOKENS, Vocabulary
from pipeline.training.checkpoint import TrainState
from pipeline.training.compilation import MIN_STEPS_TO_COMPILE
from pipeline.training.objective import Objective
from pipeline.training.params import TrainerParams
from pipeline.training.reward import RewardContext, WeightedReward
from pipeline.training.scst import SelfCritical
from pipeline.training.trainer import Trainer
from pipeline.training.xe import CrossEntropy
from stages.cli.presets import read_preset, resolve_params

from . import synthetic
from .timing import BenchmarkConfig, Workload

EPOCH_IMAGE_COUNTS = {"cpu": 10, "cuda": 20_000}
XE_STEP_CAPTION_COUNT = 50
SEARCH_IMAGE_COUNT = 10
PLAIN_OVERRIDES = {  # the Transformer of ImageCaptioning.pytorch
    "grids": {"extractor": "none"},
    "model": {"encoder": "base", "fusion": "cascade", "encoder_layers": 6, "decoder_layers": 6},
    "scst": {"method": "sample"},
}
FEATURE_SHAPES = {
    "dlct": synthetic.DLCT_SHAPES,
    "plain": {"regions": synthetic.DLCT_SHAPES["regions"]},
}


class ModelBenchmark:
    """An untrained model with synthetic features and captions. `name` is a preset, or `plain`."""

    def __init__(
        self, name: str, config: BenchmarkConfig, image_count: int, captions_per_image: int = 5
    ) -> None:
        presets = [read_preset("dcct"), PLAIN_OVERRIDES] if name == "plain" else [read_preset(name)]
        self.params = PipelineParams(**resolve_params(*presets))
        self.config = config
        self.corpus = Corpus.from_dict(synthetic.generate_captions(image_count, captions_per_image))
        shapes = FEATURE_SHAPES.get(name, synthetic.DCCT_SHAPES)
        directories = synthetic.ensure_feature_sets(config.directory, shapes, image_count)
        self.feature_loader = FeatureLoader(directories, [], config.device)
        torch.manual_seed(0)
        self.model = CaptionModel(
            self.params.model, self.feature_loader.feature_configs, synthetic.VOCABULARY_SIZE
        )
        # A zero logit is never among the highest, so every search runs all its max_words steps.
        self.model.get_parameter("decoder.output.weight").data[EOS] = 0
        self.model.to(config.device)

    def create_step_workload(
        self, objective: Objective[Any], params: TrainerParams, size: int, unit: str
    ) -> Workload:
        """Return a workload of one optimizer step on all the examples."""
        batch = objective.build_epoch_examples(np.random.default_rng(0))
        params = params.model_copy(update={"batch_images": len(batch)})
        trainer = self._create_trainer(objective, params)
        return Workload(
            lambda: trainer.train_step(batch, learning_rate=1e-6, seed=0),
            size,
            unit,
            lambda: trainer.forward_backward(batch, seed=0),
        )

    def create_epoch_workload(self, objective: Objective[Any], params: TrainerParams) -> Workload:
        """Return a workload of one epoch, without validation."""
        trainer = self._create_trainer(objective, params)

        def train_first_epoch() -> None:
            trainer.state = TrainState(epoch=1)
            trainer.train_epoch()

        return Workload(train_first_epoch, len(self.corpus.image_ids), single_round=True)

    def _create_trainer(self, objective: Objective[Any], params: TrainerParams) -> Trainer:
        checkpoint_path = self.config.directory / "checkpoint.pt"
        checkpoint_path.unlink(missing_ok=True)
        trainer = Trainer(
            self.model,
            objective,
            params,
            validate=lambda _: 0,
            checkpoint_path=checkpoint_path,
            seed=0,
            precision="bf16" if self.params.precision == "bf16" else self.config.precision,
        )
        trainer.configure_compilation(MIN_STEPS_TO_COMPILE)  # as on all of COCO
        return trainer


def create_xe_workload(name: str, config: BenchmarkConfig, captions_per_image: int = 5) -> Workload:
    """Return one XE step in which an image's captions share its encoding."""
    image_count = XE_STEP_CAPTION_COUNT // captions_per_image
    benchmark = ModelBenchmark(name, config, image_count, captions_per_image)
    params = benchmark.params.xe.model_copy(update={"captions_per_image": None})
    objective = CrossEntropy(params, benchmark.corpus, benchmark.feature_loader)
    return benchmark.create_step_workload(objective, params, XE_STEP_CAPTION_COUNT, "captions")


def create_xe_single_workload(name: str, config: BenchmarkConfig) -> Workload:
    """Return one XE step with one caption per image."""
    return create_xe_workload(name, config, captions_per_image=1)


def create_scst_workload(name: str, config: BenchmarkConfig) -> Workload:
    """Return one SCST step with fixed random rewards."""
    benchmark = ModelBenchmark(name, config, SEARCH_IMAGE_COUNT)
    params = benchmark.params.scst
    rng = np.random.default_rng(0)
    rewards = torch.from_numpy(rng.random((SEARCH_IMAGE_COUNT, params.beam_size)))
    objective = SelfCritical(
        params, benchmark.corpus.image_ids, benchmark.feature_loader, lambda *_: rewards
    )
    return benchmark.create_step_workload(objective, params, SEARCH_IMAGE_COUNT, "images")


def create_beam_workload(name: str, config: BenchmarkConfig) -> Workload:
    """Return one batch of beam search."""
    benchmark = ModelBenchmark(name, config, SEARCH_IMAGE_COUNT)

    def run_search() -> None:
        token_ids = predict_token_ids(
            [benchmark.model],
            benchmark.feature_loader,
            benchmark.corpus.image_ids,
            benchmark.params.predict,
            "beam",
        )
        assert token_ids[:, -1].all()  # no caption ended early

    return Workload(run_search, SEARCH_IMAGE_COUNT, "images", run_search)


def create_xe_epoch_workload(preset: str, config: BenchmarkConfig) -> Workload:
    """Return one XE epoch with the preset's params."""
    benchmark = ModelBenchmark(preset, config, EPOCH_IMAGE_COUNTS[config.device.type])
    params = benchmark.params.xe
    objective = CrossEntropy(params, benchmark.corpus, benchmark.feature_loader)
    return benchmark.create_epoch_workload(objective, params)


def create_scst_epoch_workload(preset: str, config: BenchmarkConfig) -> Workload:
    """Return one SCST epoch with the preset's params and rewards."""
    benchmark = ModelBenchmark(preset, config, EPOCH_IMAGE_COUNTS[config.device.type])
    params = benchmark.params.scst
    words = [f"word{index}" for index in range(len(SPECIAL_TOKENS), synthetic.VOCABULARY_SIZE)]
    context = RewardContext(benchmark.corpus, Vocabulary(words), config.device)
    reward = WeightedReward(params, context)
    objective = SelfCritical(params, benchmark.corpus.image_ids, benchmark.feature_loader, reward)
    return benchmark.create_epoch_workload(objective, params)
