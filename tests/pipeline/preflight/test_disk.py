import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.config import parse_params
from pipeline.extractors.common.params import GridParams, RegionParams
from pipeline.extractors.common.preflight import estimate_feature_bytes
from pipeline.preflight import disk
from stages.cli import submit
from stages.cli.presets import read_preset
from stages.common import paths
from tests.support.imports import ROOT

COCO_IMAGE_COUNT = 123_287


def test_feature_size_estimate_matches_the_papers_features():
    grids = GridParams(model="RN50x4-quickgelu")
    regions = RegionParams(max_regions=50)
    assert estimate_feature_bytes(grids, 1) == 2 * 81 * 2560
    total_bytes = sum(
        estimate_feature_bytes(stream, COCO_IMAGE_COUNT) for stream in (grids, regions)
    )
    assert round(total_bytes / 1e9) == 76
    assert estimate_feature_bytes(GridParams(model="ViT-B-32"), 1) == 2 * 49 * 768


def test_submit_reports_its_disk_usage_and_refuses_what_does_not_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(paths, "COCO_ARCHIVES", ROOT / paths.COCO_ARCHIVES)
    monkeypatch.setattr(disk, "get_free_bytes", lambda _: 30e9)
    paths.IMAGES.parent.mkdir(parents=True)
    pd.DataFrame({"file": ["val2014/a.jpg"] * 40_504}).to_parquet(paths.IMAGES)
    with pytest.raises(DualcapError, match=r"needs up to 38\.6 GB more, and has 30\.0 GB free"):
        submit._check_disk_usage(parse_params(read_preset("dcct")))
    assert "13.3 GB of images, and writes up to 25.3 GB" in capsys.readouterr().err
