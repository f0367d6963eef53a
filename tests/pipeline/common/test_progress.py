import os
import pty
import subprocess
import sys

import pytest

from pipeline.common import progress
from tests.support.imports import ROOT


def test_progress_is_plain_lines_in_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    assert list(progress.track_progress("ab", "work")) == ["a", "b"]
    assert capsys.readouterr().err.splitlines()[-1] == "work: 2/2, 0:00:00 left"


@pytest.mark.parametrize(
    ("durations", "warmup_count"),
    [
        pytest.param([30] + [0.5] * 120, 1, id="slow first item"),
        pytest.param([30] + [0] * 19 + ([10] + [0] * 19) * 5 + [10], 1, id="batches"),
        pytest.param([60, 60, 0.5, 60] + [0.5] * 120, 10, id="recompilations"),
    ],
)
def test_estimates_ignore_start_up(durations, warmup_count):
    estimator = progress.TimeEstimator(warmup_count)
    estimates = []
    for seconds in durations:
        estimator.record_item(seconds)
        if seconds:
            estimates.append(estimator.estimate_seconds(100))
    assert estimates[0] is None
    assert set(estimates) == {None, 50}


def test_log_lines_omit_the_estimate_until_an_item_after_the_first_is_done(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    durations = [600, 30, 30]
    for seconds in progress.track_progress(durations, "work", estimate_total_seconds=lambda: 90):
        now += seconds
    assert capsys.readouterr().err.splitlines()[:2] == [
        "work: 1/3",
        "work: 2/3, 0:00:30 left, 0:01:30 in total",
    ]


def test_progress_is_a_bar_on_a_terminal():
    reader, terminal = pty.openpty()
    code = "from pipeline.common.progress import track_progress; list(track_progress('ab', 'work'))"
    env = {"TERM": "xterm", "LANG": "C.UTF-8"}
    subprocess.run([sys.executable, "-c", code], stderr=terminal, cwd=ROOT, env=env, check=True)
    output = os.read(reader, 65536).decode()
    assert all(part in output for part in ("work", "━", "2/2", "left"))
