"""The grids stage."""

from pipeline.extractors.common.params import GridParams

from .common.launcher import run_distributed_command
from .common.stage import run_stage
from .extraction import extract_stream


def main() -> None:
    """Extract each image's grid features.

    Example: python -m stages.grids
    """
    with run_stage("grids") as stage:
        extract_stream(stage, stage.get_params("grids", GridParams))


if __name__ == "__main__":
    run_distributed_command(main)
