import pytest


@pytest.fixture(autouse=True)
def use_cpu(monkeypatch):
    monkeypatch.setenv("DUALCAP_DEVICE", "cpu")
