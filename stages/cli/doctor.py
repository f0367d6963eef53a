"""`dualcap doctor`: check that the current params can run on this machine."""

import os

from ..check import check_workspace, run_workspace_checks
from ..common import paths
from .roots import find_workspace_root


def run_doctor() -> bool:
    """Print the result of each check, and return whether none failed."""
    os.chdir(find_workspace_root())
    params = check_workspace()
    print(f"ok    {'params':<11}{paths.PARAMS} is consistent")
    has_failure = False
    for topic, status, text in run_workspace_checks(params, full_check=True):
        has_failure |= status == "fail"
        print(f"{'FAIL' if status == 'fail' else status:<6}{topic:<11}{text}")
    print("Fix the failures, and run this again." if has_failure else "Ready: run `dvc repro`.")
    return not has_failure
