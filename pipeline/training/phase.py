"""Run one training phase (XE or SCST) on a `SavedModel`, and record it in the model."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common.progress import log
from ..common.schema import Precision
from ..models.model_io import SavedModel
from .checkpoint import VALIDATION_METRIC
from .objective import Objective
from .params import TrainerParams
from .trainer import Trainer
from .validation import Validator

MIN_STEPS_FROM_SCRATCH = 300  # the demo takes 320


def train_phase(
    saved: SavedModel,
    objective: Objective[Any],
    params: TrainerParams,
    *,
    validator: Validator,
    checkpoint_path: Path,
    log_directory: Path,
    seed: int,
    precision: Precision,
) -> pd.DataFrame:
    """Train `saved.model` in place, and append the phase's record to `saved.training`.

    Return the training curve, with one row per epoch.
    """
    is_pretrained = bool(saved.training)
    scaled_params = _scale_schedule(objective, params, is_pretrained)
    trainer = Trainer(
        saved.model,
        objective,
        scaled_params,
        validate=validator,
        checkpoint_path=checkpoint_path,
        seed=seed,
        precision=precision,
        is_pretrained=is_pretrained,
        compute_validation_loss=validator.compute_loss,
        log_directory=log_directory,
    )
    record: dict[str, Any] = {
        "phase": objective.name,
        "seed": seed,
        "params": params.dump_active(),
        "precision": precision,
        "validation": validator.params.model_dump(),
    }
    if scaled_params != params:
        record["scaled_params"] = scaled_params.model_dump(
            include={"batch_images", "learning_rate"}
        )
    features = {stream: config.to_dict() for stream, config in saved.feature_configs.items()}
    trainer.metric_logger.log_params(
        record | {"model": saved.model.params.dump_active(), "features": features}
    )
    state = trainer.run()
    record |= {"best": state.best_record, "history": state.history, "platforms": state.platforms}
    saved.training.append(record)
    return pd.DataFrame(state.history, columns=["epoch", objective.metric_name, VALIDATION_METRIC])


def _scale_schedule(
    objective: Objective[Any], params: TrainerParams, is_pretrained: bool
) -> TrainerParams:
    """Apply `min_epoch_steps`, and warn about a run that is too short to learn from scratch."""
    example_count = len(objective.build_epoch_examples(np.random.default_rng(0)))
    scaled = params.scale_to_data(example_count)
    if scaled != params:
        log(
            f"{objective.name}: {example_count} examples per epoch, so min_epoch_steps lowers "
            f"batch_images to {scaled.batch_images} and learning_rate to {scaled.learning_rate:.2g}"
        )
    step_count = math.ceil(example_count / scaled.batch_images) * scaled.max_epochs
    if not is_pretrained and step_count < MIN_STEPS_FROM_SCRATCH:
        log(
            f"Warning: this run has {step_count} steps, and a model needs "
            f"{MIN_STEPS_FROM_SCRATCH} or more to learn from scratch, so expect poor captions. "
            "For English captions, start from the pretrained model: `dualcap preset finetune`. "
            "For others, use `dualcap preset siglip2`, or raise xe.min_epoch_steps."
        )
    return scaled
