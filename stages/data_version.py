"""The data_version stage.

It has no outs, so DVC never restores it from the run cache. After a switch of branches DVC can
restore every other stage with another branch's data, and then no other code runs.
"""

import subprocess
from pathlib import Path
from typing import Any

from pipeline.common.errors import format_list
from pipeline.common.progress import log
from pipeline.common.schema import UNUSED

from .common import paths
from .common.command import run_command
from .common.lockfile import parse_lockfile, read_locked_stages


def get_data_hashes(stages: dict[str, Any]) -> dict[str, str]:
    """Return the MD5 of each user data path of the download stage, from dvc.lock's `stages`."""
    stage = stages.get("download", {})
    values = stage.get("params", {}).get(paths.PARAMS.name, {}).get("download", {}).values()
    data_paths = {Path(value) for value in values if isinstance(value, str) and value != UNUSED}
    return {
        dep["path"]: dep["md5"] for dep in stage.get("deps", []) if Path(dep["path"]) in data_paths
    }


def describe_data_change(committed: dict[str, str], current: dict[str, str]) -> str | None:
    """Return a warning if a path has different hashes in the two mappings."""
    changed_paths = [path for path, md5 in current.items() if committed.get(path, md5) != md5]
    if not changed_paths:
        return None
    committed_files = "dvc.lock metrics plots"
    if all(Path(path).is_relative_to(paths.RAW) for path in changed_paths):
        condition = "If you switched branches without `dvc checkout`"
        committed_files += f" {paths.RAW}.dvc"
    else:
        condition = (
            "`git switch` and `dvc checkout` do not restore untracked data; `dualcap init "
            "--track-data` makes a workspace where they do. If the change is unintended"
        )
    return (
        "WARNING: the data differs from what this branch committed, so this run replaces the "
        f"branch's results with results on other data:{format_list(changed_paths)}\n{condition}, "
        f"restore the committed results with `git restore {committed_files} && dvc checkout`."
    )


def main() -> None:
    """Warn if the images or captions differ from those in the committed dvc.lock.

    Example: python -m stages.data_version
    """
    result = subprocess.run(["git", "show", "HEAD:./dvc.lock"], capture_output=True)
    if result.returncode:  # HEAD has no dvc.lock
        return
    committed = get_data_hashes(parse_lockfile(result.stdout, "HEAD"))
    current = get_data_hashes(read_locked_stages())
    if warning := describe_data_change(committed, current):
        log(warning)


if __name__ == "__main__":
    run_command(main)
