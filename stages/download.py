"""The download stage."""

from pathlib import Path

from pipeline.common.files import write_json
from pipeline.common.progress import log
from pipeline.datasets.params import DownloadParams
from pipeline.datasets.sources import load_source

from .common import paths
from .common.command import run_command
from .common.stage import run_stage

DEMO_DIRECTORY_NAME = "scenes"
"""The demo's images are inside the stage's out, so that the run cache restores them."""


def get_image_location(params: DownloadParams) -> str | None:
    """Return `photos` of source.json: a directory, "" for COCO, or None without image files."""
    if not params.has_images:
        return None
    if params.source == "coco":
        return ""
    if params.source == "demo":
        return (paths.DOWNLOAD / DEMO_DIRECTORY_NAME).as_posix()
    return Path(params.images).as_posix()


def main() -> None:
    """Load the source's captions, and list its images with their checksums.

    Example: python -m stages.download
    """
    with run_stage("download") as stage:
        params = stage.get_params("download", DownloadParams)
        output_directory = stage.create_output_directory(paths.DOWNLOAD)
        captions, inventory, skipped = load_source(
            params, output_directory / DEMO_DIRECTORY_NAME, paths.COCO_ARCHIVES
        )
        inventory.to_parquet(output_directory / "inventory.parquet", index=False)
        captions.to_parquet(output_directory / "captions.parquet", index=False)
        write_json(output_directory / "skipped.json", skipped)
        source = {"source": params.source, "photos": get_image_location(params)}
        write_json(output_directory / "source.json", source)
        log(f"{len(captions)} captions for {captions['image_id'].nunique()} images.")
        if skipped:
            log(f"Skipped {len(skipped)} unreadable images: see {paths.DOWNLOAD}/skipped.json.")


if __name__ == "__main__":
    run_command(main)
