"""Running `dvc` in a subprocess."""

import os
import subprocess
import sys
from pathlib import Path


def build_environment() -> dict[str, str]:
    """Return an environment in which dvc.yaml's `python` is the running interpreter."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run_dvc(*arguments: str, quiet: bool = False, module: str = "dvc") -> bool:
    """Run `python -m MODULE ARGUMENTS`, with its output on stderr. Return whether it succeeded."""
    output = subprocess.DEVNULL if quiet else sys.stderr
    command = [sys.executable, "-m", module, *arguments]
    process = subprocess.Popen(command, stdout=output, stderr=output, env=build_environment())
    try:
        return process.wait() == 0
    finally:
        # On Ctrl-C, subprocess.run would kill DVC while it holds the user's edits in a stash.
        process.wait()
