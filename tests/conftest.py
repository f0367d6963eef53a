import gc
import os
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.imports import ROOT
from tests.support.workspaces import STAGES, Workspace

gc.set_threshold(100_000)  # a full collection traverses all of torch's objects


@pytest.fixture(scope="session")
def real_data():
    """The directory of real images and captions, which are third-party data and not in git."""
    configured_path = os.environ.get("DUALCAP_TEST_DATA")
    directory = Path(configured_path) if configured_path else ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        abort_test = pytest.fail if configured_path else pytest.skip
        abort_test(f"no real data in {directory}: set DUALCAP_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def skip_or_fail():
    """A function that skips the test with a reason, or fails it if DUALCAP_TEST_ALL is set."""
    return pytest.fail if os.environ.get("DUALCAP_TEST_ALL") else pytest.skip


@pytest.fixture(scope="session")
def session_directory(tmp_path_factory, worker_id):
    """A temporary directory that all pytest-xdist workers share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory if worker_id == "master" else base_directory.parent


@pytest.fixture(scope="session")
def demo(session_directory):
    """The default preset after `dvc repro`, run once for all workers. Do not modify it."""
    workspace = Workspace(session_directory / "demo")
    with FileLock(session_directory / "demo.lock"):
        if not workspace.directory.exists():
            assert workspace.init().run_repro() == STAGES
    return workspace


@pytest.fixture(scope="session")
def tiny_template(session_directory):
    """The `tiny` preset with every stage run in-process, once for all workers. Do not modify it."""
    from tests.support.in_process import InProcessWorkspace

    workspace = InProcessWorkspace(session_directory / "tiny-template")
    with FileLock(session_directory / "tiny-template.lock"):
        if not workspace.directory.exists():
            workspace.init("--preset", "tiny").run_stages()
    return workspace


@pytest.fixture
def tiny_workspace(tiny_template, tmp_path):
    """A copy of `tiny_template` that the test may modify."""
    return tiny_template.copy_to(tmp_path / "workspace")


@pytest.fixture
def server(monkeypatch):
    """A loopback HTTP server. Downloads retry without delay."""
    from tests.support.servers import FileServer

    monkeypatch.setattr("pipeline.common.downloads.RETRY_DELAYS_SECONDS", (0, 0))
    with FileServer() as file_server:
        yield file_server


@pytest.fixture(autouse=True)
def unset_coco_variables(monkeypatch):
    for name in ("DUALCAP_COCO", "DUALCAP_COCO_MIRROR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tiny_clip(monkeypatch, tmp_path):
    """Replace CLIP with a small seeded model, and use an empty embedding cache."""
    open_clip = pytest.importorskip("open_clip")  # `make gpu` can run without it

    from tests.support.tiny_clip import create_tiny_clip

    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DUALCAP_DEVICE", "cpu")
    monkeypatch.setattr("pipeline.clip.weights.download_weights", lambda: None)
    monkeypatch.setattr("pipeline.clip.encoder.load_model", create_tiny_clip)
    monkeypatch.setattr(open_clip, "SimpleTokenizer", lambda: open_clip.tokenize)  # slow to build
    return create_tiny_clip()
