"""Where the stages write, relative to the workspace. dvc.yaml names the same paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
COCO_ARCHIVES = Path("presets/coco/archives.json")
CHECKED_INPUTS = Path("data/inputs.json")
RAW = Path("data/raw")
"""The user's data, after `init --track-data`. It is under `dvc add`, and no stage's out."""
DOWNLOAD = Path("data/download")
IMAGES = Path("data/catalog/images.parquet")
SPLITS = Path("data/catalog/splits.parquet")
CAPTIONS = Path("data/catalog/captions.parquet")
EXCLUSIONS = Path("data/catalog/exclusions.parquet")
TRAINING_IMAGES = Path("data/catalog/training_images.npy")
FEATURES = {"regions": Path("data/regions"), "grids": Path("data/grids")}
VOCAB = Path("data/vocab")
MODELS = Path("data/models")
DROPPED_MODELS = Path("data/dropped_models")
PREDICTIONS = Path("data/predictions")
CAPTIONERS = Path("data/captioners")
SCORES = Path("data/scores")
SUMMARY = Path("data/summary.txt")
HEADLINE_METRICS = Path("metrics/summary.json")
REPORT = Path("data/report.html")
REPORT_IMAGES = Path(".work/report-images")
"""Outside the outs, so that `dvc push` uploads no image."""
TEST2014 = Path("data/test2014")

PHASES = ("xe", "scst")
SCORED_SPLITS = ("val", "test")


def get_model_directory(seed: int, phase: str) -> Path:
    return MODELS / format_seed_name(seed) / phase


def format_seed_name(seed: int) -> str:
    """Return the name of a seed's directory, in data/models and in a captioner."""
    return f"seed-{seed}"


def format_system_name(phase: str, *seeds: int) -> str:
    """Return the name of one seed's model, or of the ensemble of several."""
    return f"{phase}-{format_seed_name(seeds[0]) if len(seeds) == 1 else 'ensemble'}"


def list_systems(phase: str, seeds: list[int]) -> dict[str, list[int]]:
    """Return the seeds of each scored system of `phase` by name: each seed, and their ensemble."""
    groups = [*([seed] for seed in seeds), sorted(seeds)]
    return {format_system_name(phase, *group): group for group in groups}


def get_curve_path(seed: int, phase: str) -> Path:
    return Path(f"plots/{format_system_name(phase, seed)}.csv")


def get_predictions_path(name: str, split: str) -> Path:
    return PREDICTIONS / f"{name}-{split}.json"


def get_metrics_path(split: str) -> Path:
    return Path(f"metrics/{split}.json")


def get_scores_path(split: str) -> Path:
    return SCORES / f"{split}.parquet"
