"""The deps, checkpoint directory and outs that the train_xe and train_scst stages share."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from pipeline.common.device import choose_device
from pipeline.common.distributed import is_main_process
from pipeline.common.files import hash_file, hash_values
from pipeline.common.progress import log
from pipeline.datasets.training_images import read_training_hashes, write_training_hashes
from pipeline.features.shards import INDEX_FILENAME, MANIFEST_FILENAME
from pipeline.generation.params import BeamParams
from pipeline.models.inputs import FeatureLoader
from pipeline.models.model_io import WEIGHTS_FILENAME, SavedModel
from pipeline.text.corpus import Corpus
from pipeline.training.objective import Objective
from pipeline.training.params import TrainerParams
from pipeline.training.phase import train_phase
from pipeline.training.validation import Validator

from .common import paths
from .common.stage import Stage
from .common.training_logs import get_run_directory

Seed = Annotated[int, typer.Option(min=0, help="One of `seeds` in params.yaml.")]


class TrainingPhase:
    """One seed's XE or SCST stage."""

    def __init__(self, stage: Stage, seed: int) -> None:
        self._stage = stage
        self._seed = seed
        self.train_corpus = Corpus.load(paths.VOCAB / "train.parquet")
        self._val_corpus = Corpus.load(paths.VOCAB / "val.parquet")
        image_ids = self.train_corpus.image_ids + self._val_corpus.image_ids
        self.feature_loader = FeatureLoader(paths.FEATURES, image_ids, choose_device())

    def run(
        self,
        saved: SavedModel,
        objective: Objective[Any],
        params: TrainerParams,
        base_directory: Path | None,
    ) -> None:
        """Train `saved`, and write the model and its training curve.

        `base_directory` contains the model that the initial weights came from, if there is one.
        """
        stage = self._stage
        validation_params = stage.get_params("validation", BeamParams)
        precision = stage.get_value("precision")
        checkpoint_key = hash_values(
            saved.model.params.dump_active(),
            hash_file(base_directory / WEIGHTS_FILENAME) if base_directory else None,
            self._seed,
            # Without max_epochs, so that raising it resumes the finished run.
            params.dump_active() | {"max_epochs": None},
            validation_params.model_dump(),
            precision,
            stage.hash_code(),
            _hash_data_files(),
        )
        with stage.open_cache_directory(stage.name, checkpoint_key) as cache_directory:
            system_name = paths.format_system_name(objective.name, self._seed)
            log_directory = get_run_directory(
                f"{system_name}_lr{params.learning_rate:g}", checkpoint_key
            )
            logdir = shlex.quote(str(log_directory.parent.absolute()))
            log(f"Watch the run {log_directory.name} with: tensorboard --logdir {logdir}")
            curve = train_phase(
                saved,
                objective,
                params,
                validator=Validator(validation_params, self._val_corpus, self.feature_loader),
                checkpoint_path=cache_directory / "checkpoint.pt",
                log_directory=log_directory,
                seed=self._seed,
                precision=precision,
            )
        if is_main_process():
            self._write_model(saved, objective.name, base_directory)
            curve_path = stage.get_output_path(paths.get_curve_path(self._seed, objective.name))
            curve.to_csv(curve_path, index=False)

    def _write_model(self, saved: SavedModel, phase: str, base_directory: Path | None) -> None:
        """Write the model with the content hashes of its own and its base's training images."""
        base_hashes = read_training_hashes(base_directory)
        if base_directory and len(base_hashes) == 0:
            saved.training[-1]["base_images_unknown"] = True
        model_directory = paths.get_model_directory(self._seed, phase)
        output_directory = self._stage.create_output_directory(model_directory)
        saved.save(output_directory)
        catalog_hashes = read_training_hashes(paths.TRAINING_IMAGES.parent)
        write_training_hashes(output_directory, catalog_hashes, base_hashes)


def _hash_data_files() -> list[str]:
    """Hash the text data, and the feature manifests and indexes, which identify the shards."""
    files = [*sorted(paths.VOCAB.iterdir()), paths.IMAGES]  # a reward may read the images
    for directory in paths.FEATURES.values():
        files += [directory / MANIFEST_FILENAME, directory / INDEX_FILENAME]
    return [hash_file(file) for file in files if file.exists()]  # an unused stream has no index
