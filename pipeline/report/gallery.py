"""The report's example images, with their captions and attention maps."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image

from ..generation.ensemble import Ensemble
from ..models.inputs import FeatureLoader
from ..models.layers import Streams
from .attention import compute_attention_weights

IMAGES_PER_GALLERY = 12
THUMBNAIL_SIZE = 400  # pixels
# These limits bound the page's size.
MAX_REFERENCES = 10
MAX_TOKENS = 50
QUANTIZATION_SCALE = 1000
"""Box coordinates and attention weights are multiplied by this and stored as integers."""


def select_images(scores: "pd.Series[float]") -> dict[str, list[str]]:
    """Return disjoint lists of image ids by gallery name, from `scores` by image id."""
    ranked_ids = scores.sort_values(ascending=False, kind="stable").index.tolist()
    count = min(IMAGES_PER_GALLERY, max(1, len(ranked_ids) // 3))
    remaining_ids = sorted(ranked_ids[count:-count])
    return {
        "Best": ranked_ids[:count],
        "Worst": ranked_ids[::-1][:count],
        "Random": random.Random(0).sample(remaining_ids, min(count, len(remaining_ids))),
    }


def build_galleries(
    selection: Mapping[str, list[str]],
    score_tables: Mapping[str, pd.DataFrame],
    ensembles: Mapping[str, Ensemble],
    feature_loader: FeatureLoader,
    images: pd.DataFrame,
    image_urls: Mapping[str, str],
) -> dict[str, list[dict[str, Any]]]:
    """Return the cards of each non-empty gallery in `selection`, the result of `select_images`.

    `score_tables` and `ensembles` are keyed by phase. The score tables and the catalog's `images`
    are indexed by image id.
    """
    sizes = images[["width", "height"]].fillna(1).clip(lower=1)  # imported features can lack sizes
    aspect_ratios = sizes["width"] / sizes["height"]
    return {
        name: [
            _build_card(image_id, score_tables, ensembles, feature_loader, aspect_ratios[image_id])
            | {"image_url": image_urls.get(image_id)}
            for image_id in image_ids
        ]
        for name, image_ids in selection.items()
        if image_ids
    }


def save_thumbnail(image: Image.Image, path: Path) -> None:
    """Write a JPEG of at most `THUMBNAIL_SIZE` pixels per side, without the image's metadata."""
    thumbnail = image.copy()
    thumbnail.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    thumbnail.info.clear()
    path.parent.mkdir(parents=True, exist_ok=True)
    thumbnail.save(path, "JPEG", quality=80)


def _build_card(
    image_id: str,
    score_tables: Mapping[str, pd.DataFrame],
    ensembles: Mapping[str, Ensemble],
    feature_loader: FeatureLoader,
    aspect_ratio: float,
) -> dict[str, Any]:
    rows: dict[str, Any] = {phase: table.loc[image_id] for phase, table in score_tables.items()}
    tokens = {
        phase: ensembles[phase].vocabulary.split_caption(rows[phase]["caption"]) for phase in rows
    }
    features = feature_loader.load_batch([image_id])
    regions = features.get("regions")
    boxes = []
    if regions and regions.boxes is not None:
        boxes = _quantize(regions.boxes[regions.valid_mask])
    grid_config = feature_loader.feature_configs.get("grids")
    crop_size = grid_config.size if grid_config and grid_config.resize == "crop" else None
    return {
        "id": image_id,
        "aspect_ratio": round(aspect_ratio, 4),
        "grid": grid_config.grid if grid_config else None,
        "crop": _compute_center_crop(aspect_ratio, *crop_size) if crop_size else [0, 0, 1, 1],
        "boxes": boxes,
        "references": list(next(iter(rows.values()))["references"][:MAX_REFERENCES]),
        "captions": [
            {
                "phase": phase.upper(),
                "CIDEr": row["CIDEr"],
                "words": tokens[phase],
                "initial_word": _select_initial_word(ensembles[phase], tokens[phase][:MAX_TOKENS]),
            }
            for phase, row in rows.items()
        ],
        "attention": [
            _compute_attention_maps(ensembles[phase], features, tokens[phase][:MAX_TOKENS])
            for phase in rows
        ],
    }


def _select_initial_word(ensemble: Ensemble, tokens: list[str]) -> int:
    """Return the index of the rarest token, which is usually a content word.

    Token ids are assigned in order of descending frequency.
    """
    [token_ids] = ensemble.vocabulary.encode([tokens])
    return token_ids.index(max(token_ids))


def _compute_attention_maps(
    ensemble: Ensemble, features: Streams, tokens: list[str]
) -> dict[str, list[list[int]]]:
    """Return the members' mean attention weights [tokens, cells or regions], by stream."""
    [encoded] = ensemble.vocabulary.encode([tokens])
    token_ids = torch.tensor(encoded, device=next(iter(features.values())).valid_mask.device)
    member_weights = [
        compute_attention_weights(member.model, features, token_ids) for member in ensemble.members
    ]
    return {
        name: _quantize(torch.stack([weights[name] for weights in member_weights]).mean(dim=0))
        for name in features
    }


def _quantize(values: torch.Tensor) -> list[list[int]]:
    return (QUANTIZATION_SCALE * values).round().int().tolist()


def _compute_center_crop(aspect_ratio: float, crop_width: int, crop_height: int) -> list[float]:
    """Return the crop's left, top, width and height as fractions of the image's size."""
    width = min(1, crop_width / crop_height / aspect_ratio)
    height = min(1, aspect_ratio * crop_height / crop_width)
    return [(1 - width) / 2, (1 - height) / 2, width, height]
