"""The inputs stage.

DVC deletes a stage's outs before the stage's code starts. Every other stage descends from this one,
which reruns when a path param changes: so an input inside an out is refused while it still exists.
"""

from pipeline.common.files import write_json

from .common import paths
from .common.command import run_command
from .common.dvc_yaml import list_path_params, read_stages
from .common.stage import run_stage


def main() -> None:
    """Check that no input is in a directory that DVC deletes.

    Example: python -m stages.inputs
    """
    with run_stage("inputs") as stage:  # which calls check_layout
        # Names without values, so that a new path reruns only the stages that read it.
        write_json(stage.get_output_path(paths.CHECKED_INPUTS), list_path_params(read_stages()))


if __name__ == "__main__":
    run_command(main)
