"""The predict stage."""

from pathlib import Path

import pandas as pd

from pipeline.common.device import choose_device
from pipeline.common.distributed import barrier, is_main_process
from pipeline.common.files import write_json
from pipeline.features.config import check_same_features
from pipeline.features.shards import WEIGHTS_DIRECTORY
from pipeline.generation.ensemble import Ensemble
from pipeline.generation.params import SearchParams
from pipeline.generation.results import generate_results, infer_id_type
from pipeline.models.inputs import FeatureLoader
from pipeline.models.model_io import load_ensemble_members, write_ensemble_manifest

from .common import paths
from .common.launcher import run_distributed_command
from .common.stage import link_tree, run_stage
from .dropped_seeds import remove_dropped_seeds


def main() -> None:
    """Caption the validation and test images with each model, and with each phase's ensemble.

    Example: python -m stages.predict
    """
    with run_stage("predict") as stage:
        search = stage.get_params("predict", SearchParams)
        seeds = stage.get_value("seeds")
        if is_main_process():
            remove_dropped_seeds(seeds)
        barrier()
        stage.snapshot_dependencies()
        images = pd.read_parquet(paths.SPLITS)
        images = images[images["split"].isin(paths.SCORED_SPLITS)]
        feature_loader = FeatureLoader(paths.FEATURES, images["image_id"].tolist(), choose_device())
        id_type = infer_id_type(images["image_id"])

        for phase in paths.PHASES:
            for system, member_seeds in paths.list_systems(phase, seeds).items():
                if is_main_process():
                    output_directory = stage.create_output_directory(paths.CAPTIONERS / system)
                    _write_captioner(output_directory, phase, member_seeds, search)
                ensemble = _load_ensemble(phase, member_seeds, search, feature_loader)
                for split in paths.SCORED_SPLITS:
                    path = paths.get_predictions_path(system, split)
                    split_ids = images.loc[images["split"] == split, "image_id"].tolist()
                    results = generate_results(
                        ensemble, feature_loader, split_ids, id_type, label=path.stem
                    )
                    if is_main_process():
                        write_json(stage.get_output_path(path), results)


def _load_ensemble(
    phase: str, seeds: list[int], search: SearchParams, feature_loader: FeatureLoader
) -> Ensemble:
    directories = [paths.get_model_directory(seed, phase) for seed in seeds]
    ensemble = Ensemble(load_ensemble_members(directories, feature_loader.device), search)
    check_same_features(directories[0], ensemble.feature_configs, feature_loader.feature_configs)
    return ensemble


def _write_captioner(directory: Path, phase: str, seeds: list[int], search: SearchParams) -> None:
    """Write a self-contained ensemble directory: models, extractor weights and a manifest."""
    member_names = [paths.format_seed_name(seed) for seed in seeds]
    for seed, name in zip(seeds, member_names, strict=True):
        link_tree(paths.get_model_directory(seed, phase), directory / name)
    for stream, feature_directory in paths.FEATURES.items():
        link_tree(feature_directory / WEIGHTS_DIRECTORY, directory / WEIGHTS_DIRECTORY / stream)
    write_ensemble_manifest(directory, member_names, search.model_dump())


if __name__ == "__main__":
    run_distributed_command(main)
