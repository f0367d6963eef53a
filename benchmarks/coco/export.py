"""`python -m benchmarks.coco.export`: make a trained model the one that dualcap ships."""

from pathlib import Path
from typing import Annotated

import torch
import typer

from pipeline.common.pretrained import get_bundled_directory
from pipeline.datasets.training_images import read_training_hashes, write_training_hashes
from pipeline.models.model_io import SavedModel
from stages.common import command


def export_model(
    model: Annotated[Path, typer.Argument(exists=True, help="A directory of data/models.")],
) -> None:
    """Write a model to dualcap/pretrained, with its weights in fp16.

    Example: python -m benchmarks.coco.export ~/coco/data/models/seed-1/scst
    """
    saved = SavedModel.from_directory(model, torch.device("cpu"))
    saved.model.half()
    get_bundled_directory().mkdir(exist_ok=True)
    saved.save(get_bundled_directory())
    write_training_hashes(get_bundled_directory(), read_training_hashes(model))


if __name__ == "__main__":
    command.run_command(export_model)
