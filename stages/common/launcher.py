"""Running a stage in several processes."""

import os
import sys
from collections.abc import Callable

from pipeline.common.distributed import get_requested_process_count, init_process_group
from pipeline.common.errors import DualcapError

from .command import run_command


def run_distributed_command(command: Callable[..., None]) -> None:
    """Run `command` in DUALCAP_PROCESSES processes, which torchrun starts if there are several."""
    try:
        process_count = get_requested_process_count()
    except DualcapError as error:
        sys.exit(f"Error: {error}")
    if process_count > 1 and "TORCHELASTIC_RUN_ID" not in os.environ and "--help" not in sys.argv:
        _run_torchrun(process_count)
        return
    with init_process_group():
        try:
            run_command(command)
        except SystemExit as system_exit:  # Typer exits even after success
            if system_exit.code:
                raise


def _run_torchrun(process_count: int) -> None:
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    main_module = sys.modules["__main__"].__spec__
    assert main_module
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={process_count}"]
    try:
        torchrun([*options, "--module", main_module.name, *sys.argv[1:]])
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        sys.exit(
            f"Error: process {rank} exited with status {failure.exitcode}: "
            "all workers were terminated."
        )
    except SignalException as error:
        sys.exit(128 + error.sigval)
