"""Running a Typer command, with input errors and resource limits reported without a traceback."""

import errno
import signal
import sys
from collections.abc import Callable

import typer

from pipeline.common.errors import DualcapError

RERUN_HINT = "Then run this again: finished shards and the last checkpoint are kept."
DISK_FULL_HINT = (
    f"The disk is full. Free some space, for example with `dualcap clean`. {RERUN_HINT}"
)
PERMISSION_HINT = "Change the permissions of that path, or use another directory."
HINT_BY_ERRNO = {
    errno.ENOSPC: DISK_FULL_HINT,
    errno.EDQUOT: DISK_FULL_HINT,
    errno.EROFS: PERMISSION_HINT,
    errno.EACCES: PERMISSION_HINT,
    errno.EPERM: PERMISSION_HINT,
}
OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "can't allocate memory",
    "Cannot allocate memory",
    "bad_alloc",
)


def create_app(help_text: str | None = None) -> typer.Typer:
    """Create a Typer app with plain-text help and plain tracebacks."""
    return typer.Typer(
        help=help_text, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def run_app(app: typer.Typer, name: str | None = None) -> None:
    """Run `app`, and exit with `Error: MESSAGE` on any error that `format_error` recognizes."""
    # SIGTERM raises SystemExit, so that child processes are stopped and scratch files removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name=name)
    except Exception as error:
        message = format_error(error)
        if message:
            sys.exit(f"Error: {message}")
        raise


def format_error(error: BaseException) -> str | None:
    """Return the message for `error`, or None if it is a bug, which keeps its traceback."""
    if isinstance(error, DualcapError):
        return str(error)
    if isinstance(error, MemoryError) or any(text in str(error) for text in OUT_OF_MEMORY_MESSAGES):
        return (
            f"Out of memory: {str(error)[:200]}\nClose other programs. {RERUN_HINT}\n"
            "If training still does not fit, increase xe.accumulation or scst.accumulation, which "
            "restarts that phase."
        )
    if isinstance(error, OSError):
        return f"{error}\n{HINT_BY_ERRNO.get(error.errno or 0, '')}".strip()
    # torch.save reports a full disk by another error, raised while it cleans up.
    cause = error.__context__
    return (
        format_error(cause) if isinstance(cause, OSError) and cause.errno in HINT_BY_ERRNO else None
    )


def run_command(command: Callable[..., None]) -> None:
    """Run `command` with the process's command-line arguments."""
    app = create_app()
    app.command()(command)
    run_app(app)
