"""The device checks. torch.cuda is mocked, except in the test marked `gpu`."""

import pytest
import torch

from pipeline.common import cuda
from pipeline.common.errors import DualcapError
from pipeline.preflight.device import check_device, find_gpu_workload
from stages.check import check_params
from stages.cli.presets import read_preset, read_preset_descriptions, resolve_params
from tests.support.training import NO_GPU

CUDA_13_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel"
VERSION = torch.__version__.partition("+")[0]


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in ("DUALCAP_DEVICE", "DUALCAP_PROCESSES"):
        monkeypatch.delenv(name, raising=False)
    cuda.run_test_kernels.cache_clear()
    yield
    cuda.run_test_kernels.cache_clear()


def load_preset(name, **changes):
    return check_params(resolve_params(read_preset(name), changes))


def mock_gpus(monkeypatch, capabilities, init_error=None, kernel_error=None):
    """Mock a CUDA 13 build of torch with GPUs of these compute capabilities."""
    create_ones = torch.ones

    def initialize():
        raise RuntimeError(init_error)

    def get_capability(device):
        return capabilities[device.index or 0]

    def create_ones_on_gpu(*shape, device):
        if kernel_error or get_capability(device) < (7, 5):
            raise RuntimeError(kernel_error or NO_KERNEL)
        return create_ones(*shape)

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: not init_error)
    monkeypatch.setattr(torch.cuda, "init", initialize)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", get_capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Mock GPU")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13_ARCHITECTURES)
    monkeypatch.setattr(torch, "ones", create_ones_on_gpu)


def test_find_gpu_workload_selects_the_papers_presets():
    custom_data = {"source": "folder", "images": "images", "captions": "captions.csv"}
    for changes in ({}, {"download": custom_data}):
        names = {
            name
            for name in read_preset_descriptions()
            if find_gpu_workload(load_preset(name, **changes))
        }
        assert names == {"dcct", "dcct-fast", "dlct"}


def test_gpu_without_kernels_fails_and_names_the_wheel(monkeypatch):
    mock_gpus(monkeypatch, [(7, 0)])
    with pytest.raises(DualcapError, match=rf"capability 7\.0.*torch=={VERSION}\+cu126"):
        check_params(resolve_params(read_preset("tiny")), "download")


def test_busy_gpu_error_does_not_mention_the_wheel(monkeypatch):
    mock_gpus(monkeypatch, [(8, 9)], kernel_error="CUDA-capable device(s) is/are busy")
    _, status, text = check_device(load_preset("tiny"))
    assert status == "fail"
    assert "are busy" in text and "wheel" not in text


@pytest.mark.parametrize(("preset", "expected"), [("dcct", "fail"), ("tiny", "note")])
def test_old_driver_is_reported_with_the_wheel(monkeypatch, preset, expected):
    mock_gpus(monkeypatch, [(8, 0)], init_error=OLD_DRIVER)
    _, status, text = check_device(load_preset(preset))
    assert status == expected
    assert "driver is too old" in text and f"torch=={VERSION}+cu126" in text


@pytest.mark.parametrize("stage", ["download", "grids", "regions", "train_xe"])
def test_gpu_preset_on_cpu_requires_dualcap_device(tmp_path, monkeypatch, stage):
    monkeypatch.chdir(tmp_path)
    mock_gpus(monkeypatch, [], init_error="Found no NVIDIA driver on your system")
    values = resolve_params(read_preset("tiny"), {"model": read_preset("dcct")["model"]})
    with pytest.raises(DualcapError, match=r"needs a GPU.*no NVIDIA driver.*DUALCAP_DEVICE=cpu"):
        check_params(values, stage)
    monkeypatch.setenv("DUALCAP_DEVICE", "cpu")
    assert check_params(values, stage).model.width == 512


@pytest.mark.parametrize(
    ("variables", "status", "text"),
    [
        ({"DUALCAP_PROCESSES": "2"}, "ok", "torch will use cuda"),
        ({"DUALCAP_PROCESSES": "3"}, "fail", "cannot run a kernel on cuda:2"),
        ({"DUALCAP_PROCESSES": "4"}, "fail", "Set DUALCAP_PROCESSES to 3 or less"),
        ({"DUALCAP_PROCESSES": "4", "DUALCAP_DEVICE": "cpu"}, "ok", "torch will use cpu"),
        ({"DUALCAP_PROCESSES": "2", "DUALCAP_DEVICE": "cuda:1"}, "fail", "CUDA_VISIBLE_DEVICES"),
        ({"DUALCAP_PROCESSES": "two"}, "fail", "must be a positive integer"),
    ],
)
def test_each_process_requires_a_working_gpu(monkeypatch, variables, status, text):
    mock_gpus(monkeypatch, [(8, 0), (8, 0), (7, 0)])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = check_device(load_preset("dcct"))
    assert result.status == status
    assert text in result.text


@NO_GPU
@pytest.mark.gpu
def test_check_device_passes_on_a_real_gpu():
    assert check_device(load_preset("dcct")) == ("device", "ok", "torch will use cuda")
