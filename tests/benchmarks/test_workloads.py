"""`make gpu`, which must run on a machine that has torch but neither DVC nor open_clip."""

import json
import re
import subprocess
import sys
from importlib import import_module
from inspect import signature

import pytest

from benchmarks.registry import WORKLOADS
from tests.support.imports import ROOT


@pytest.fixture
def without_dvc_or_open_clip(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules.update(dvc=None, open_clip=None)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_each_registered_workload_names_a_function_that_takes_its_arguments():
    for name, (function_path, *arguments) in WORKLOADS.items():
        module_name, _, workload_name = function_path.partition(".")
        function = getattr(
            import_module(f"benchmarks.{module_name}"), f"create_{workload_name}_workload"
        )
        assert signature(function).bind(*arguments, "config"), name


@pytest.mark.slow
@pytest.mark.usefixtures("without_dvc_or_open_clip")
def test_make_gpu_collects_every_file_with_gpu_tests():
    recipe = subprocess.check_output(["make", "--dry-run", "gpu"], cwd=ROOT, text=True)
    files = re.findall(r"tests/\S+", recipe)
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu", *files]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    expected = {
        path.relative_to(ROOT).as_posix()
        for path in ROOT.glob("tests/**/test_*.py")
        if re.search(r"mark\.gpu\b|, DEVICES\)$", path.read_text(), re.MULTILINE)
    }
    assert expected
    assert set(re.findall(r"^(\S+)::", output, re.MULTILINE)) == expected


@pytest.mark.slow
@pytest.mark.usefixtures("without_dvc_or_open_clip")
def test_beam_benchmark_reports_its_rate_memory_and_flops():
    command = [sys.executable, "-m", "benchmarks", "beam", "--json"]
    results = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert list(results) == ["beam"]
    result = results["beam"]
    assert result["unit"] == "images"
    assert result["per_second"] > 0
    assert result["peak_mib"] > 240  # the weights alone
    assert 5 < result["gflop_each"] < 10
