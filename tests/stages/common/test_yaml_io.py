import pytest

from pipeline.common.errors import DualcapError
from stages.common.yaml_io import read_yaml


@pytest.mark.parametrize("text", ["a: [1", "a: 1\na: 2", "", "- 1"])
def test_invalid_yaml_is_reported_with_the_file_name(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(DualcapError, match=r"params\.yaml"):
        read_yaml(tmp_path / "params.yaml")


def test_exponent_notation_that_dvc_writes_is_a_number(tmp_path):
    (tmp_path / "params.yaml").write_text("rate: 1e-05")
    assert read_yaml(tmp_path / "params.yaml") == {"rate": 0.00001}
