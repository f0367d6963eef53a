"""Failures of the Java scorers, with a shell script in place of `java`."""

import os
import subprocess

import psutil
import pytest

from pipeline.common.errors import DualcapError
from pipeline.evaluation import java
from pipeline.evaluation.scoring import compute_statistics
from tests.support.workspaces import Workspace

from .samples import create_evaluation_set


@pytest.fixture
def install_fake_java(tmp_path, monkeypatch):
    def install_script(version, commands):
        script = tmp_path / "java"
        version_check = f"""[ "$1" = -version ] && echo 'version "{version}"' >&2 && exit"""
        script.write_text(f"#!/bin/sh\n{version_check}\n{commands}\n")
        script.chmod(0o755)
        monkeypatch.setenv("DUALCAP_JAVA", str(script))

    return install_script


def has_exited(pid):
    try:
        psutil.Process(pid).wait(2)
    except psutil.TimeoutExpired:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        pass
    return True


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("echo No heap left >&2; exit 3", "failed with status 3. Java output:\nNo heap left"),
        ("exit 0", "returned statistics for 0 of 1 captions"),
    ],
)
def test_scorer_failure_is_reported(install_fake_java, commands, message):
    install_fake_java("1.8.0", commands)
    with pytest.raises(DualcapError, match=message):
        compute_statistics([create_evaluation_set("a")], ["meteor"], "ptb")


def test_timeout_kills_the_process_tree(install_fake_java, tmp_path, monkeypatch):
    pid_file = tmp_path / "pid"
    install_fake_java("1.8.0", f"echo Loading >&2; sleep 600 & echo $! > {pid_file}; wait")
    monkeypatch.setattr(java, "STARTUP_TIMEOUT_SECONDS", 1)
    with pytest.raises(DualcapError, match=r"timed out after 1 s.*\nLoading"):
        compute_statistics([create_evaluation_set("a")], ["meteor"], "ptb")
    assert has_exited(int(pid_file.read_text()))


def test_sigterm_to_the_command_kills_java(install_fake_java, tmp_path):
    pid_pipe = tmp_path / "pid"
    os.mkfifo(pid_pipe)
    install_fake_java("11.0.2", f"cat > /dev/null; echo $$ > {pid_pipe}; exec sleep 600")
    (tmp_path / "a.json").write_text('[{"image_id": 1, "caption": "a"}]')
    command = ["dualcap", "score", "a.json", "a.json", "--metrics", "meteor"]
    with subprocess.Popen(command, cwd=tmp_path, env=Workspace(tmp_path).env) as process:
        pid = int(pid_pipe.read_text())
        process.terminate()
    assert has_exited(pid)


def test_unsupported_java_version_fails_before_any_metric_runs(install_fake_java, tmp_path):
    install_fake_java("17.0.1", f"touch {tmp_path}/ran")
    with pytest.raises(DualcapError, match=r"SPICE needs Java 8 or 11, and .* is Java 17"):
        compute_statistics([create_evaluation_set("a")], ["meteor", "spice"], "ptb")
    assert not (tmp_path / "ran").exists()
