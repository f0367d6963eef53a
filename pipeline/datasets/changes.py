"""The differences between two versions of a catalog."""

from collections import Counter
from typing import Any, NamedTuple

import pandas as pd


class CatalogVersion(NamedTuple):
    images: pd.DataFrame
    """image_id, sha256."""
    captions: pd.DataFrame
    """image_id, split, caption."""


def diff_catalogs(before: CatalogVersion, after: CatalogVersion) -> dict[str, dict[str, list[Any]]]:
    """Return what `after` adds, removes and changes. Images in no split count as absent.

    `images` holds ids under `added`, `removed`, `changed` (another file) and `moved` (another
    split). `captions` holds {image_id, a, b} under `added`, `removed` and `changed`.
    """
    old = _index_images(before)
    new = _index_images(after)
    shared_ids = old.index.intersection(new.index).sort_values()
    is_different = old.loc[shared_ids] != new.loc[shared_ids]
    images = {
        "added": sorted(new.index.difference(old.index)),
        "removed": sorted(old.index.difference(new.index)),
        "changed": list(shared_ids[is_different["sha256"]]),
        "moved": list(shared_ids[is_different["split"]]),
    }
    return {"images": images, "captions": _diff_captions(before.captions, after.captions)}


def _index_images(version: CatalogVersion) -> pd.DataFrame:
    splits = version.captions[["image_id", "split"]].drop_duplicates()
    return splits.merge(version.images[["image_id", "sha256"]]).set_index("image_id")


def _diff_captions(before: pd.DataFrame, after: pd.DataFrame) -> dict[str, list[Any]]:
    """Pair each image's removed and added captions, in order, as changed captions."""
    old = Counter(zip(before["image_id"], before["caption"], strict=True))
    new = Counter(zip(after["image_id"], after["caption"], strict=True))
    removed = _enumerate_captions(old - new, "a")
    added = _enumerate_captions(new - old, "b")
    pairs = removed.merge(added, how="outer", on=["image_id", "position"], indicator="side")
    columns = {
        "added": ("right_only", ["image_id", "b"]),
        "removed": ("left_only", ["image_id", "a"]),
        "changed": ("both", ["image_id", "a", "b"]),
    }
    return {
        kind: pairs.loc[pairs["side"] == side, names].to_dict("records")
        for kind, (side, names) in columns.items()
    }


def _enumerate_captions(captions: Counter[tuple[str, str]], column: str) -> pd.DataFrame:
    table = pd.DataFrame(list(captions.elements()), columns=["image_id", column], dtype=str)
    return table.assign(position=table.groupby("image_id").cumcount())
