"""The Flickr8k benchmark's rows and baselines. Its training takes hours, and is not run here."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.coco.__main__ import ROWS as COCO_ROWS
from benchmarks.flickr8k.__main__ import RESULTS, ROWS
from benchmarks.scores.baselines import generate_baseline_captions
from pipeline.common.files import read_json
from pipeline.features.config import FeatureConfig
from pipeline.features.manifest import write_manifest
from pipeline.features.source import FeatureSource
from pipeline.features.store import build_shards, parse_shard_sha256
from stages.cli.params_file import flatten_params
from stages.cli.presets import read_preset, resolve_params
from stages.common import paths


@pytest.mark.slow
def test_each_row_has_valid_params_that_match_its_recorded_result():
    results = read_json(RESULTS)
    assert list(results) == [name for name, row in ROWS.items() if not row.get("unmeasured")]
    for row in [*ROWS.values(), *COCO_ROWS.values()]:
        resolve_params(read_preset(row.get("preset", "small")), row.get("params", {}))
    for name, result in results.items():
        assert result["params"] == dict(flatten_params(ROWS[name].get("params", {})))


def test_baselines_use_only_training_captions(tmp_path):
    # With a dot product in place of the cosine, `d` would have another nearest neighbor.
    cells = {"a": [19, 10], "b": [12, 11], "c": [-1, 9], "d": [13, 12], "e": [5, 10]}
    images = pd.DataFrame({"image_id": list(cells), "sha256": [name * 64 for name in cells]})

    def generate_features(hashes):
        return ({"features": np.array([cells[sha256[0]]] * 2)} for sha256 in hashes)

    grids = tmp_path / paths.FEATURES["grids"]
    grids.mkdir(parents=True)
    source = FeatureSource(FeatureConfig(extractor="synthetic"), "", images, generate_features)
    shards = build_shards(source, tmp_path)
    for name, file in shards.items():
        file.rename(grids / name)
    write_manifest(grids, source, {name: parse_shard_sha256(file) for name, file in shards.items()})
    captions = {"a": ["A", "usual"], "b": ["B", "usual"], "c": ["C"], "d": ["D"] * 3, "e": ["E"]}
    table = [
        (image_id, "train" if image_id in "abc" else "test", caption)
        for image_id in captions
        for caption in captions[image_id]
    ]
    (tmp_path / paths.CAPTIONS).parent.mkdir()
    pd.DataFrame(table, columns=["image_id", "split", "caption"]).to_parquet(
        tmp_path / paths.CAPTIONS
    )
    assert generate_baseline_captions(tmp_path, "fixed", "test") == {"d": "usual", "e": "usual"}
    assert generate_baseline_captions(tmp_path, "nearest", "test") == {"d": "B", "e": "C"}
