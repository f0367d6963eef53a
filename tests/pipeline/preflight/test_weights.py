"""The extractors' weight files, as the preflight checks read them."""

import zipfile

import pytest

from pipeline.common.errors import DualcapError
from pipeline.extractors.common import checkpoints
from pipeline.extractors.common.params import RegionParams


def test_torchscript_file_is_refused_with_the_file_to_use(tmp_path):
    with zipfile.ZipFile(tmp_path / "RN50x4.pt", "w") as archive:  # torch no longer writes one
        for member in ("data.pkl", "constants.pkl", "code/__torch__/multimodal.py", "version"):
            archive.writestr(f"RN50x4/{member}", b"")
    with pytest.raises(DualcapError, match=r"TorchScript.*open_clip_model\.safetensors"):
        checkpoints.read_state_dict(tmp_path / "RN50x4.pt")


@pytest.mark.weights
def test_default_detector_is_read_at_a_pinned_commit(monkeypatch):
    repository = RegionParams().weights
    expected_revision = checkpoints.HUB_REVISIONS[repository]
    config = checkpoints.download_from_hub(repository, "config.json", "regions")
    assert config.parent.name == expected_revision
    monkeypatch.setattr(checkpoints, "hf_hub_download", lambda *_, revision: revision)
    assert (
        checkpoints.download_from_hub(repository, "config.json", "regions").name
        == expected_revision
    )
