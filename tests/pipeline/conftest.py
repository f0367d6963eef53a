import shutil
import sys
from importlib import import_module

import pytest

from tests.support.imports import ROOT

PACKAGE_NAME = "library_copy"


class LibraryCopy:
    """An editable copy of pipeline/, imported under another package name."""

    def __init__(self, directory):
        self.directory = directory

    def import_module(self, name):
        return import_module(f"{PACKAGE_NAME}.pipeline.{name}")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    root = tmp_path_factory.mktemp("library")
    directory = root / PACKAGE_NAME / "pipeline"
    shutil.copytree(ROOT / "pipeline", directory, ignore=shutil.ignore_patterns("__pycache__"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(root)
        yield LibraryCopy(directory)
    for name in [name for name in sys.modules if name.startswith(PACKAGE_NAME)]:
        del sys.modules[name]
