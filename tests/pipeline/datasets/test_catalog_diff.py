"""Differences between two versions of a catalog."""

import pandas as pd

from pipeline.datasets.changes import CatalogVersion, diff_catalogs


def create_catalog_version(*rows):
    table = pd.DataFrame(rows, columns=["image_id", "sha256", "split", "caption"])
    images = table[["image_id", "sha256"]].drop_duplicates()
    return CatalogVersion(images, table.drop(columns="sha256"))


def test_diff_lists_added_removed_changed_and_moved_entries():
    before = create_catalog_version(
        ("kept", "1", "train", "a dog"),
        ("kept", "1", "train", "a dgo"),
        ("removed", "2", "train", "a cat"),
        ("replaced", "3", "val", "a hen"),
        ("moved", "4", "val", "a cow"),
    )
    after = create_catalog_version(
        ("kept", "1", "train", "a dog"),
        ("kept", "1", "train", "a dog"),
        ("added", "5", "test", "a fox"),
        ("replaced", "6", "val", "a hen"),
        ("moved", "4", "train", "a cow"),
    )
    assert diff_catalogs(before, after) == {
        "images": {
            "added": ["added"],
            "removed": ["removed"],
            "changed": ["replaced"],
            "moved": ["moved"],
        },
        "captions": {
            "added": [{"image_id": "added", "b": "a fox"}],
            "removed": [{"image_id": "removed", "a": "a cat"}],
            "changed": [{"image_id": "kept", "a": "a dgo", "b": "a dog"}],
        },
    }
    unchanged = diff_catalogs(before, before)
    assert not any(changes for subject in unchanged.values() for changes in subject.values())
