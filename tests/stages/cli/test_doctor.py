import pytest

from tests.support.in_process import InProcessWorkspace


@pytest.fixture
def workspace(tmp_path):
    return InProcessWorkspace(tmp_path / "workspace").init("--preset", "tiny")


def test_doctor_prints_each_check_from_any_subdirectory(workspace):
    *lines, summary = workspace.run_dualcap(
        "doctor", cwd=workspace.directory / "stages"
    ).stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["ok", topic] for topic in ("params", "device", "data", "disk")
    ]
    assert "36 synthetic images" in lines[2]
    assert summary == "Ready: run `dvc repro`."


def test_doctor_reports_every_failure_and_exits_with_an_error(workspace):
    workspace.set_param("regions.extractor", "import")
    workspace.set_param("regions.file", "missing.tsv")
    workspace.env["DUALCAP_DEVICE"] = "cuda:99"
    lines = workspace.run_dualcap("doctor", fails=True).stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("FAIL")] == ["regions", "device"]
