"""The train_scst stage."""

from pipeline.models.model_io import SavedModel, check_same_vocabulary
from pipeline.text.vocabulary import Vocabulary
from pipeline.training.params import ScstParams
from pipeline.training.reward import RewardContext, WeightedReward
from pipeline.training.scst import SelfCritical

from .common import paths
from .common.launcher import run_distributed_command
from .common.stage import run_stage
from .source import open_catalog_images
from .training import Seed, TrainingPhase


def main(seed: Seed = 1) -> None:
    """Continue from the XE model with self-critical sequence training (SCST) on scst.reward.

    Example: python -m stages.train_scst --seed 2
    """
    with run_stage("train_scst", seed) as stage:
        params = stage.get_params("scst", ScstParams)
        phase = TrainingPhase(stage, seed)
        feature_loader = phase.feature_loader
        xe_directory = paths.get_model_directory(seed, "xe")
        saved = SavedModel.load(xe_directory, feature_loader)
        check_same_vocabulary(xe_directory, saved, Vocabulary.load(paths.VOCAB))

        images = open_catalog_images() if params.list_image_rewards() else None
        context = RewardContext(phase.train_corpus, saved.vocabulary, feature_loader.device, images)
        reward = WeightedReward(params, context)
        objective = SelfCritical(params, phase.train_corpus.image_ids, feature_loader, reward)
        phase.run(saved, objective, params, xe_directory)


if __name__ == "__main__":
    run_distributed_command(main)
