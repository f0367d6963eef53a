"""The test2014 stage."""

from pathlib import Path

from pipeline.common.distributed import is_main_process
from pipeline.common.files import write_json
from pipeline.extractors.common.params import GridParams, RegionParams, Test2014Params

from .common import paths
from .common.launcher import run_distributed_command
from .common.stage import Stage, run_stage


def _extract_server_images(
    stage: Stage, params: Test2014Params, output_directory: Path
) -> dict[str, list[int]]:
    """Write the features that the catalog lacks, and return the server's image ids by split."""
    # These imports take seconds, and `test2014.extract` is false in most runs.
    import pandas as pd

    from pipeline.datasets.archives import CocoArchives
    from pipeline.datasets.coco import read_server_images
    from pipeline.extractors.common.server_images import build_missing_image_table
    from pipeline.images.readers import create_coco_reader

    from .extraction import write_features

    streams = [
        params.apply_to_stream(stage.get_params("grids", GridParams), "grids"),
        params.apply_to_stream(stage.get_params("regions", RegionParams), "regions"),
    ]
    archives = CocoArchives(paths.COCO_ARCHIVES)
    server_images = read_server_images(archives)
    needs_images = any(stream_params.needs_images for stream_params in streams)
    catalog_images = pd.read_parquet(paths.IMAGES)
    images = build_missing_image_table(archives, server_images, catalog_images, needs_images)
    for stream_params in streams:
        stream_directory = output_directory / stream_params.stream
        write_features(stage, stream_params, images, create_coco_reader(), stream_directory)
    splits = server_images.groupby("split")
    return {split: sorted(map(int, rows["image_id"])) for split, rows in splits}


def main() -> None:
    """If `test2014.extract` is true, extract the images of COCO's test server.

    Example: python -m stages.test2014
    """
    with run_stage("test2014") as stage:
        params = stage.get_params("test2014", Test2014Params)
        output_directory = stage.create_output_directory(paths.TEST2014)
        image_ids = {}
        if params.extract:
            image_ids = _extract_server_images(stage, params, output_directory)
        if is_main_process():
            write_json(output_directory / "ids.json", image_ids)


if __name__ == "__main__":
    run_distributed_command(main)
