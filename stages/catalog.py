"""The catalog stage."""

import pandas as pd

from pipeline.common.progress import log
from pipeline.datasets.catalog import build_catalog, describe_exclusions, describe_split_sizes
from pipeline.datasets.inventory import IMAGE_COLUMNS
from pipeline.datasets.params import CatalogParams
from pipeline.datasets.training_images import read_training_hashes, write_training_hashes
from pipeline.text.params import FinetuneParams

from .common import paths
from .common.command import run_command
from .common.stage import run_stage


def main() -> None:
    """Join the images to the captions, and assign the splits.

    Example: python -m stages.catalog
    """
    with run_stage("catalog") as stage:
        inventory = pd.read_parquet(paths.DOWNLOAD / "inventory.parquet")
        captions = pd.read_parquet(paths.DOWNLOAD / "captions.parquet")
        params = stage.get_params("catalog", CatalogParams)
        base_directory = stage.get_params("finetune", FinetuneParams).directory
        base_model_hashes = read_training_hashes(base_directory)
        if base_directory and not len(base_model_hashes):
            log("finetune.model does not list its training images: val and test may contain some.")
        catalog = build_catalog(inventory, captions, params, base_model_hashes)
        # Images in no split are listed too, so that editing the splits triggers no extraction.
        inventory[IMAGE_COLUMNS].to_parquet(stage.get_output_path(paths.IMAGES), index=False)
        catalog.splits.to_parquet(stage.get_output_path(paths.SPLITS), index=False)
        catalog.captions.to_parquet(stage.get_output_path(paths.CAPTIONS), index=False)
        catalog.exclusions.to_parquet(stage.get_output_path(paths.EXCLUSIONS), index=False)
        catalog_directory = stage.get_output_path(paths.TRAINING_IMAGES).parent
        write_training_hashes(catalog_directory, catalog.training_hashes)
        for description in describe_split_sizes(catalog, inventory):
            log(description)
        for description in describe_exclusions(catalog.exclusions):
            log(f"{description} See {paths.EXCLUSIONS}.")


if __name__ == "__main__":
    run_command(main)
