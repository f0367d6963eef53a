"""The git commit, branch and DVC experiment that a stage runs in. No out may contain them."""

import os
import shutil
import subprocess

SOURCE_PATHS = ("params.yaml", "dvc.yaml", "pipeline", "stages")


def get_revision_name() -> str:
    """Return the DVC experiment's name, or else the branch's. It is empty without either."""
    return os.environ.get("DVC_EXP_NAME") or _query_git("branch", "--show-current")


def get_head_commit() -> str:
    """Return the abbreviated hash of HEAD, or an empty string if there is no commit."""
    return _query_git("rev-parse", "--short", "HEAD")


def list_modified_sources() -> list[str]:
    """Return those of `SOURCE_PATHS` that differ from HEAD, or contain untracked files."""
    options = ("--porcelain", "--untracked-files=all")
    return [path for path in SOURCE_PATHS if _query_git("status", *options, "--", path)]


def _query_git(*arguments: str) -> str:
    """Return git's output, or an empty string if it fails: stages also run without git."""
    if not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    return "" if result.returncode else result.stdout.strip()
