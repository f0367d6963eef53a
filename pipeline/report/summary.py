"""The report's descriptions of the data, the model and its training."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import pandas as pd

from ..features.config import FeatureConfig
from ..generation.ensemble import Ensemble

TrainingRecord = Mapping[str, Any]
"""An element of `SavedModel.training`."""

PARAM_LABELS = {
    "learning_rate": "Learning rate",
    "batch_images": "Batch size",
    "warmup_epochs": "Warm-up epochs",
    "cosine_epochs": "Cosine decay epochs",
    "label_smoothing": "Label smoothing",
    "clip_norm": "Gradient clipping",
    "average_decay": "EMA decay",
}
STREAM_LABELS = {"grids": "Grid backbone", "regions": "Region backbone"}
SPLIT_LABELS = {"train": "training", "val": "validation", "test": "test"}


def describe_splits(captions: pd.DataFrame) -> str:
    """Return the size of each split of the catalog's `captions`."""
    splits = {label: captions[captions["split"] == split] for split, label in SPLIT_LABELS.items()}
    return ", ".join(
        f"{rows['image_id'].nunique():,} {label} images ({len(rows):,} captions)"
        for label, rows in splits.items()
    )


def describe_ensemble(ensemble: Ensemble, system_name: str) -> dict[str, str]:
    """Return the page header's descriptions of the backbones, model and decoding, by label."""
    member = ensemble.members[0]
    params = member.model.params
    parameter_count = sum(parameter.numel() for parameter in member.model.parameters())
    is_finetuned = [record["phase"] for record in member.training].count("xe") > 1
    search = ensemble.search
    decoding = f"beam {search.beam_size}" if search.method == "beam" else "sampled"
    return {
        **{
            STREAM_LABELS[stream]: _describe_features(config)
            for stream, config in sorted(ensemble.feature_configs.items())
        },
        "Model": f"{params.encoder} encoder, {params.fusion} fusion, {params.encoder_layers} "
        f"encoder and {params.decoder_layers} decoder layers, width {params.width}, {params.heads} "
        f"heads, dropout {params.dropout:g}; {parameter_count / 1e6:.3g} million parameters, "
        f"{'fine-tuned' if is_finetuned else 'trained from scratch'}",
        "Captions": f"{system_name}, {decoding}, from {len(ensemble.vocabulary.words):,} words",
    }


def list_training_records(ensemble: Ensemble) -> list[TrainingRecord]:
    """Return the record of each member's last phase."""
    return [member.training[-1] for member in ensemble.members]


def build_training_table(ensembles: Mapping[str, Ensemble]) -> dict[str, dict[str, str]]:
    """Return the main hyperparameters and the kept epochs by phase, and then by label."""
    return {
        phase.upper(): _describe_phase(list_training_records(ensemble))
        for phase, ensemble in ensembles.items()
    }


def list_unchanged_weights(ensembles: Mapping[str, Ensemble]) -> Iterator[str]:
    """Yield a notice for each phase and seed that kept epoch 0, which is its initial weights."""
    for phase, ensemble in ensembles.items():
        origin = "the XE weights" if phase == "scst" else "the weights of finetune.model"
        for record in list_training_records(ensemble):
            if record["best"]["epoch"] > 0:
                continue
            seed = f" for seed {record['seed']}" if len(ensemble.members) > 1 else ""
            reason = "no epoch raised the validation CIDEr"
            if record["params"]["max_epochs"] == 0:
                reason = f"{phase}.max_epochs is 0"
            yield f"{phase.upper()} kept {origin}{seed}: {reason}."


def _describe_features(config: FeatureConfig) -> str:
    fields = config.to_dict()
    weights_path = urlsplit(fields.get("address") or "").path  # a URL can contain credentials
    names = [config.extractor, fields.get("model"), fields.get("weights"), weights_path]
    details = [" ".join(str(name) for name in names if name)]
    if config.grid:
        details.append("{}\N{MULTIPLICATION SIGN}{} cells".format(*config.grid))
    if fields.get("max_regions"):
        details.append(f"up to {fields['max_regions']} regions")
    details.append(f"width {config.width}")
    if fields.get("weights_sha256"):
        details.append(f"weights {fields['weights_sha256'][:8]}")
    return ", ".join(details)


def _describe_phase(records: list[TrainingRecord]) -> dict[str, str]:
    """Describe the seeds' `records`, which have the same params. Disabled params are omitted."""
    params = records[0]["params"]
    if params["max_epochs"] == 0:
        return {"Max. epochs": "0"}
    cells = {
        "Kept epoch": ", ".join(
            f"{record['best']['epoch']} of {record['history'][-1]['epoch']}"
            + (f" (seed {record['seed']})" if len(records) > 1 else "")
            for record in records
        ),
        "Max. epochs": str(params["max_epochs"]),
    }
    cells |= {label: f"{params[key]:g}" for key, label in PARAM_LABELS.items() if params.get(key)}
    for key, value in records[0].get("scaled_params", {}).items():
        cells[PARAM_LABELS[key]] = f"{value:.3g} ({params[key]:g} before min_epoch_steps)"
    if "method" in params:
        cells["Search"] = f"{params['method']}, {params['beam_size']} captions"
    if "reward" in params:
        cells["Reward"] = ", ".join(
            f"{weight:g} \N{MULTIPLICATION SIGN} {name}"
            for name, weight in params["reward"].items()
        )
    return cells | {"Precision": records[0]["precision"]}
