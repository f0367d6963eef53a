"""A record that DVC holds the user's edits in `git stash`, which outlives a killed DVC."""

import json
import shlex
import subprocess

from pipeline.common.errors import DualcapError
from pipeline.common.files import atomic_write, read_json

from .scratch import SCRATCH_DIRECTORY

JOURNAL_PATH = SCRATCH_DIRECTORY / "stash_journal.json"


def begin_journal() -> None:
    """Record the branch and the newest stash entry, before DVC changes either."""
    JOURNAL_PATH.parent.mkdir(exist_ok=True)
    with atomic_write(JOURNAL_PATH) as file:
        file.write(json.dumps({"branch": _get_branch(), "stash": _get_stash()}).encode())


def check_journal() -> None:
    """Raise DualcapError, with the recovery commands, unless git's state is as recorded."""
    if not JOURNAL_PATH.exists():
        return
    recorded = read_json(JOURNAL_PATH)
    is_stashed = _get_stash() != recorded["stash"]
    if not is_stashed and (_get_branch() or not recorded["branch"]):
        JOURNAL_PATH.unlink(missing_ok=True)
        return
    command = f"git checkout --force {shlex.quote(recorded['branch'] or 'HEAD')}"
    state = "HEAD is detached, and params.yaml may hold an ablation row's values"
    if is_stashed:
        command += " && git stash pop --index"
        state = "your uncommitted edits are in `git stash`"
    raise DualcapError(
        f"DVC was stopped while `dualcap ablate` set up an experiment: {state}. Copy any edit "
        f"that you have made since then, and restore the workspace with:\n  {command}\n"
        f"If you have restored it in another way, delete {JOURNAL_PATH}."
    )


def _get_branch() -> str:
    return _query_git("branch", "--show-current")


def _get_stash() -> str:
    return _query_git("rev-parse", "--quiet", "--verify", "refs/stash")


def _query_git(*arguments: str) -> str:
    """Return git's output, which is empty for a detached HEAD and for an empty stash."""
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()
