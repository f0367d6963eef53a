"""`dvc exp run --temp`, with signals deferred while DVC holds the user's edits in `git stash`.

To set up an experiment, DVC stashes the working tree, detaches HEAD and edits params.yaml.

Usage: python -m stages.cli.guarded_dvc NAME [OVERRIDE...]
"""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from scmrepo.exceptions import SCMError
from scmrepo.git import Git

from pipeline.common.errors import DualcapError

from ..common.command import run_command
from ..common.stash_journal import begin_journal, check_journal

DEFERRED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class GuardedGit(Git):
    """DVC's git client, which defers signals and keeps a journal while the workspace is stashed."""

    @contextmanager
    def stash_workspace(
        self, reinstate_index: bool = False, **options: Any
    ) -> Iterator[str | None]:
        with _defer_signals():
            begin_journal()
            try:
                with super().stash_workspace(reinstate_index, **options) as revision:
                    yield revision
            finally:
                with suppress(DualcapError):  # the journal stays, and `ablate` reports it
                    check_journal()


@contextmanager
def _defer_signals() -> Iterator[None]:
    received: list[int] = []
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in DEFERRED_SIGNALS
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        for pending_number in received:
            signal.raise_signal(pending_number)


def main(arguments: list[str]) -> None:
    """Run an experiment in a temporary directory. `arguments` are its name and its overrides."""
    name, *overrides = arguments
    try:
        with Repo(scm=GuardedGit()) as repository:
            repository.experiments.run(name=name, params=overrides, tmp_dir=True)
    except (DvcException, SCMError):
        logging.getLogger("dvc").exception("")  # prints the causes, without a traceback
        sys.exit(1)


if __name__ == "__main__":
    run_command(main)
