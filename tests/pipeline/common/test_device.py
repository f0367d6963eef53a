import os

import pytest
import torch

from pipeline.common.device import (
    ONEDNN_CACHE_VARIABLES,
    choose_device,
    configure_process,
    disable_tf32,
)


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    for name in ONEDNN_CACHE_VARIABLES:
        monkeypatch.setenv(name, "")  # so that the variable is restored after the test
        monkeypatch.delenv(name)


def test_choose_device_changes_no_global_state():
    environment = dict(os.environ)
    choose_device()
    assert torch.backends.cudnn.allow_tf32
    assert os.environ == environment


def test_configure_process_disables_tf32_and_keeps_the_users_cache_capacity(monkeypatch):
    monkeypatch.setenv("LRU_CACHE_CAPACITY", "7")
    configure_process()
    assert not torch.backends.cudnn.allow_tf32
    assert [os.environ[name] for name in ONEDNN_CACHE_VARIABLES] == ["128", "7"]


def test_disable_tf32_restores_the_setting_after_an_error():
    with pytest.raises(ZeroDivisionError), disable_tf32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        raise ZeroDivisionError
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32
