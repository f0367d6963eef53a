import pickle

import numpy as np
import pytest
import torch

from pipeline.common.errors import DualcapError
from pipeline.extractors.common.checkpoints import read_state_dict


class FileCreatingObject:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["weights.pth", "weights.pkl"])
def test_read_state_dict_executes_no_code_and_names_an_invalid_file(tmp_path, name):
    for content in (
        pickle.dumps({"model": FileCreatingObject(tmp_path / "executed")}, 2),
        b"<html>",
        b"",
    ):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DualcapError, match=f"{name} is not a checkpoint"):
            read_state_dict(tmp_path / name)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_read_state_dict_reads_pickled_arrays_of_any_layout(tmp_path, protocol):
    cube = np.arange(24, dtype="f4").reshape(2, 3, 4)
    arrays = {
        "c": cube,
        "fortran": cube.T,
        "permuted": cube.transpose(1, 2, 0),
        "strided": cube[:, ::2].astype("f2"),
        "scalar": np.array(7),
    }
    checkpoint = {"model": arrays, "classes": np.array(["cat", None])}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(checkpoint, protocol))
    expected = {key: torch.tensor(array).float() for key, array in arrays.items()}
    torch.testing.assert_close(read_state_dict(tmp_path / "a.pkl"), expected, rtol=0, atol=0)


def test_read_state_dict_builds_no_object_array(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"weight": np.array([1.0], object)}, 2))
    with pytest.raises(DualcapError, match="not a checkpoint of plain tensors"):
        read_state_dict(tmp_path / "a.pkl")


@pytest.mark.parametrize("use_zip_format", [False, True])
def test_read_state_dict_reads_legacy_and_zip_formats(tmp_path, use_zip_format):
    grid = torch.randn(5, 6)
    state = torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    state.update(view=grid[1:, ::2].T, base=grid, half=grid.half(), empty=torch.empty(0))
    extra = (
        {}
        if use_zip_format
        else {"scheduler": FileCreatingObject(tmp_path / "executed"), "best": np.float64(1)}
    )
    torch.save(
        {"model": state} | extra, tmp_path / "a.pth", _use_new_zipfile_serialization=use_zip_format
    )
    expected = {key: tensor.float() for key, tensor in state.items()}
    torch.testing.assert_close(read_state_dict(tmp_path / "a.pth"), expected, rtol=0, atol=0)
    assert not (tmp_path / "executed").exists()
    (tmp_path / "a.pth").write_bytes((tmp_path / "a.pth").read_bytes()[:-4])
    with pytest.raises(DualcapError, match="damaged"):
        read_state_dict(tmp_path / "a.pth")
