"""The regions stage."""

from pipeline.extractors.common.params import RegionParams

from .common.launcher import run_distributed_command
from .common.stage import run_stage
from .extraction import extract_stream


def main() -> None:
    """Detect each image's regions, and extract their features.

    Example: python -m stages.regions
    """
    with run_stage("regions") as stage:
        extract_stream(stage, stage.get_params("regions", RegionParams))


if __name__ == "__main__":
    run_distributed_command(main)
