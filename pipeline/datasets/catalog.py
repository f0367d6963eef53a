"""The catalog: the images in use, with their captions and splits."""

from typing import NamedTuple

import pandas as pd

from ..common.errors import DualcapError, format_list
from ..common.progress import log
from .content_hashes import match_hashes, stack_hashes
from .inventory import drop_unsplit_images
from .params import CatalogParams
from .training_images import TRAINING_IMAGES_FILENAME, ContentHashes

SPLITS = ("train", "val", "test")
MIN_SPLIT_SIZE = 2
DROPPED_DUPLICATE = "dropped_duplicate"
TRAINED_BY_BASE_MODEL = "trained_by_base_model"
ID_MATCH_HINT = (
    "Without image files, the training images of finetune.model are matched by id. If yours are "
    "other images with the same ids, add a prefix to the ids in the captions and the feature "
    f"files, or set finetune.model to a copy of the model without {TRAINING_IMAGES_FILENAME}."
)


class Catalog(NamedTuple):
    splits: pd.DataFrame
    """image_id, split."""
    captions: pd.DataFrame
    """image_id, split, caption."""
    exclusions: pd.DataFrame
    """image_id, excluded_from (a split), reason, duplicate_of (a held-out image's id, or null)."""
    training_hashes: ContentHashes
    """The content hashes of the train split."""


def build_catalog(
    inventory: pd.DataFrame,
    captions: pd.DataFrame,
    params: CatalogParams,
    base_model_hashes: ContentHashes,
) -> Catalog:
    """Join a source's images and captions, and assign splits with no held-out image in train.

    Splits that the source omits are assigned by content hash. `base_model_hashes` lists the
    training images of `finetune.model`, and is empty when training from scratch.
    """
    captions = drop_unsplit_images(captions)[["image_id", "split", "caption"]]
    source_splits = set(captions["split"].dropna())
    captions = captions[captions["image_id"].isin(inventory["image_id"])]
    images = captions.drop_duplicates("image_id")[["image_id", "split"]].merge(inventory)
    images = images.sort_values("image_id", ignore_index=True)
    images["split"] = images["split"].astype(object).fillna("train")
    images["in_base_model"] = _match_base_model(images, base_model_hashes)
    # Equal ids may be the same image, and a model stores nothing else to compare.
    is_matched_by_id = images["in_base_model"].any() and images["width"].isna().all()
    hint = f"\n{ID_MATCH_HINT}" if is_matched_by_id else ""
    _require_unseen_held_out_images(images, hint)

    images, dropped = _drop_training_duplicates(images)
    images, kept_in_train = _assign_missing_splits(images, source_splits, params)
    columns = ["image_id", "excluded_from", "reason", "duplicate_of"]
    exclusions = pd.concat(
        [table.reindex(columns=columns).astype("string") for table in (dropped, kept_in_train)],
        ignore_index=True,
    )

    _require_split_sizes(images, source_splits, exclusions, hint)
    if is_matched_by_id and len(kept_in_train):
        log(ID_MATCH_HINT)
    missing_splits = [split for split in SPLITS if split not in source_splits]
    if source_splits and missing_splits:
        log(f"The source has no {' or '.join(missing_splits)} split: sampled from its train split.")
    if shared_count := (images.groupby("group_id")["split"].nunique() > 1).sum():
        log(f"{shared_count} images are in both the source's val and test splits, and stay there.")
    splits = images[["image_id", "split"]].astype(str).reset_index(drop=True)
    captions = splits.merge(captions[["image_id", "caption"]].astype(str))
    training_hashes = stack_hashes(list(images.loc[images["split"] == "train", "content_hash"]))
    return Catalog(splits, captions, exclusions, training_hashes)


def describe_split_sizes(catalog: Catalog, inventory: pd.DataFrame) -> list[str]:
    """Return sentences with each split's image count, and the count of images in no split."""
    sizes = catalog.splits["split"].value_counts()
    sentences = [f"Images: {', '.join(f'{sizes[split]} {split}' for split in SPLITS)}."]
    listed_ids = {*catalog.splits["image_id"], *catalog.exclusions["image_id"]}
    if unlisted_count := len(inventory) - len(listed_ids):
        sentences.append(f"Omitted: {unlisted_count} that have captions but are in no split.")
    return sentences


def describe_exclusions(exclusions: pd.DataFrame) -> list[str]:
    """Return one sentence for each reason in `Catalog.exclusions`."""
    descriptions = {
        DROPPED_DUPLICATE: "Dropped from train as copies of held-out images",
        TRAINED_BY_BASE_MODEL: "Kept out of val and test because finetune.model trained on them",
    }
    counts = exclusions["reason"].value_counts().sort_index()
    return [f"{descriptions[reason]}: {count}." for reason, count in counts.items()]


def _match_base_model(images: pd.DataFrame, base_model_hashes: ContentHashes) -> pd.Series:
    """Return, for each image, whether the base model trained on any image of its group."""
    matches = match_hashes(stack_hashes(list(images["content_hash"])), base_model_hashes)
    return images["group_id"].isin(images.loc[matches, "group_id"])


def _require_unseen_held_out_images(images: pd.DataFrame, hint: str) -> None:
    leaked = images[images["in_base_model"] & (images["split"] != "train")]
    if len(leaked):
        raise DualcapError(
            f"finetune.model was trained on {len(leaked)} of the images that the source holds out, "
            "so their scores would be inflated. Move them to the train split or remove them, or "
            "choose another finetune.model:"
            + format_list(leaked["image_id"] + " (" + leaked["split"] + ")")
            + hint
        )


def _drop_training_duplicates(images: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the images to keep, and the training images that are copies of held-out ones."""
    held_out = images[images["split"] != "train"].drop_duplicates("group_id")
    duplicate_of = images["group_id"].map(held_out.set_index("group_id")["image_id"])
    is_dropped = (images["split"] == "train") & duplicate_of.notna()
    dropped = images.assign(
        excluded_from="train", reason=DROPPED_DUPLICATE, duplicate_of=duplicate_of
    )
    return images[~is_dropped], dropped[is_dropped]


def _assign_missing_splits(
    images: pd.DataFrame, source_splits: set[str], params: CatalogParams
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Move training images to the splits that are not in `source_splits`.

    Return all images, and those that stay in train only because the base model trained on them.
    """
    hashed_splits = images["split_key"].map(lambda split_key: _choose_split(split_key, params))
    is_selected = (images["split"] == "train") & ~hashed_splits.isin([*source_splits, "train"])
    splits = images["split"].mask(is_selected & ~images["in_base_model"], hashed_splits)
    exclusions = images.assign(excluded_from=hashed_splits, reason=TRAINED_BY_BASE_MODEL)
    return images.assign(split=splits), exclusions[is_selected & images["in_base_model"]]


def _choose_split(split_key: str, params: CatalogParams) -> str:
    """Map a key to a split. An image's split is independent of the other images in the dataset."""
    quantile = int(split_key, 16) / 16 ** len(split_key)
    if quantile < params.test_share:
        return "test"
    return "val" if quantile < params.test_share + params.val_share else "train"


def _require_split_sizes(
    images: pd.DataFrame, source_splits: set[str], exclusions: pd.DataFrame, hint: str
) -> None:
    for split in SPLITS:
        image_count = (images["split"] == split).sum()
        if image_count >= MIN_SPLIT_SIZE:
            continue
        remedy = "Add images to it"
        if split not in source_splits:
            remedy = "Add images, or change catalog.val_share and catalog.test_share"
        causes = describe_exclusions(exclusions[exclusions["excluded_from"] == split])
        raise DualcapError(
            f"The {split} split has {image_count} of the {len(images)} images. It needs at least "
            f"{MIN_SPLIT_SIZE}, because CIDEr weights n-grams by document frequency. {remedy}."
            + format_list(causes)
            + hint
        )
