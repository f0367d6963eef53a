"""The train_xe stage."""

import torch

from pipeline.models.model_io import SavedModel
from pipeline.models.params import ModelParams
from pipeline.text.params import FinetuneParams
from pipeline.text.vocabulary import Vocabulary
from pipeline.training.initialization import (
    fit_standardizers,
    load_base_model,
    load_pretrained_weights,
)
from pipeline.training.params import XeParams
from pipeline.training.xe import CrossEntropy

from .common import paths
from .common.launcher import run_distributed_command
from .common.stage import run_stage
from .training import Seed, TrainingPhase


def main(seed: Seed = 1) -> None:
    """Train with cross-entropy (XE), from scratch or from finetune.model.

    Example: python -m stages.train_xe --seed 2
    """
    with run_stage("train_xe", seed) as stage:
        params = stage.get_params("xe", XeParams)
        model_params = stage.get_params("model", ModelParams)
        base_directory = stage.get_params("finetune", FinetuneParams).directory
        vocabulary = Vocabulary.load(paths.VOCAB, stage.get_value("tokenizer"))
        phase = TrainingPhase(stage, seed)
        feature_loader = phase.feature_loader

        torch.manual_seed(seed)
        saved = SavedModel.from_config(model_params, vocabulary, feature_loader.feature_configs)
        saved.model.to(feature_loader.device)
        if base_directory:
            load_pretrained_weights(saved, load_base_model(base_directory, feature_loader))
        elif model_params.standardise:
            fit_standardizers(saved.model, feature_loader, phase.train_corpus.image_ids)
        objective = CrossEntropy(params, phase.train_corpus, feature_loader)
        phase.run(saved, objective, params, base_directory)


if __name__ == "__main__":
    run_distributed_command(main)
