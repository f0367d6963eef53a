"""Train a small model on synthetic captions."""

import pytest
import torch

from pipeline.generation.params import BeamParams
from pipeline.text.corpus import Corpus
from pipeline.text.vocabulary import Vocabulary
from pipeline.training.params import ScstParams, XeParams
from pipeline.training.reward import RewardContext, WeightedReward
from pipeline.training.scst import SelfCritical
from pipeline.training.trainer import Trainer
from pipeline.training.validation import Validator
from pipeline.training.xe import CrossEntropy
from tests.support.models import DETERMINISTIC_PARAMS, ToyFeatureLoader, create_toy_model

IMAGE_COUNT = 8
VOCABULARY = Vocabulary([f"w{token_id}" for token_id in range(4, 15)])
# Odd images have a third caption, whose token 40 is out of vocabulary.
CORPUS = Corpus.from_dict(
    {
        str(index): [[4 + index, 12, 13], [4 + index, 12, 13, 14], [40]][: 2 + index % 2]
        for index in range(IMAGE_COUNT)
    }
)
PAPER_ROWS = ["dcct-full", "dlct-full"]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])]


def create_scst_objective(params, feature_loader):
    reward = WeightedReward(params, RewardContext(CORPUS, VOCABULARY, feature_loader.device))
    return SelfCritical(params, CORPUS.image_ids, feature_loader, reward)


def create_trainer(
    checkpoint_path,
    phase="xe",
    validate=None,
    model=None,
    device="cpu",
    precision="fp32",
    log_directory=None,
    **overrides,
):
    """Return a trainer that, by default, runs 3 epochs of 3 steps."""
    feature_loader = ToyFeatureLoader(IMAGE_COUNT, device)
    values = {"max_epochs": 3, "batch_images": 3} | overrides
    if phase == "xe":
        params = XeParams(**values)
        objective = CrossEntropy(params, CORPUS, feature_loader)
    else:
        params = ScstParams(max_words=6, search_dropout=True, **values)
        objective = create_scst_objective(params, feature_loader)
    validator = Validator(BeamParams(max_words=6), CORPUS, feature_loader)
    return Trainer(
        (model or create_toy_model()).to(device),
        objective,
        params,
        validate=validate or validator,
        checkpoint_path=checkpoint_path,
        seed=1,
        precision=precision,
        is_pretrained=phase == "scst",
        compute_validation_loss=validator.compute_loss if log_directory else None,
        log_directory=log_directory,
    )


def collect_gradients(trainer):
    """Train without updating the weights. Return the history and gradients [steps, weights]."""
    gradients = []
    trainer.optimizer.step = lambda: gradients.append(
        torch.cat([weight.grad.flatten() for weight in trainer.model.parameters()])
    )
    return trainer.run().history, torch.stack(gradients)


def collect_deterministic_gradients(checkpoint_path, row, phase, **options):
    """Run `collect_gradients` on a model without dropout or key sampling."""
    model = create_toy_model(row, **DETERMINISTIC_PARAMS)
    options = {"max_epochs": 1} | options
    return collect_gradients(create_trainer(checkpoint_path, phase, model=model, **options))
