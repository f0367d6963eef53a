"""The .work directory: staged outs, and the cache directories of shards and checkpoints."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.common.distributed import is_main_process
from pipeline.common.progress import log

SCRATCH_DIRECTORY = Path(".work")
FINISHED_MARKER = "finished"
"""An empty file in each cache directory whose last run committed its outs."""


def get_scratch_directory() -> Path:
    """Return the workspace's .work, even from the temporary directory of an experiment."""
    return Path(os.environ.get("DVC_ROOT", "")) / SCRATCH_DIRECTORY


def create_lock(directory: Path) -> FileLock:
    """Return the lock of `directory`, not yet acquired."""
    return FileLock(f"{directory}.lock")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Wait for the lock of `directory`, and hold it. Only the main process locks."""
    if not is_main_process():
        yield
        return
    directory.parent.mkdir(parents=True, exist_ok=True)
    lock = create_lock(directory)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log(f"Waiting for another run that is using {directory}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
