"""`python -m benchmarks.scale`: each stage on as many images and captions as COCO has, or more."""

import base64
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import psutil
import typer

from pipeline.common.errors import DualcapError
from stages.cli.presets import build_import_params
from stages.cli.workspace import create_workspace
from stages.common.command import run_command

from . import synthetic

COCO_SPLIT_SIZES = {"train": 113_287, "val": 5000, "test": 5000}
STAGES = "download catalog grids regions vocab train_xe train_scst predict evaluate report"
MINIMAL_MODEL_PARAMS = {  # only the dataset's size is being measured
    "model": {"width": 8, "heads": 1, "feed_forward_width": 8, "fusion": "cascade"},
    "grids": {"extractor": "none"},
    "validation": {"beam_size": 1, "max_words": 4},
    "predict": {"beam_size": 1, "max_words": 4},
    "xe": {"max_epochs": 1, "batch_images": 64},
    "scst": {"max_epochs": 1, "batch_images": 64, "beam_size": 2, "max_words": 4},
}
MAX_OPEN_FILES = 1024


def write_dataset(directory: Path, times: float) -> None:
    """Write `times` COCO's captions, and a bottom-up TSV with three regions for each image."""
    splits = [split for split, size in COCO_SPLIT_SIZES.items() for _ in range(round(size * times))]
    rng = np.random.default_rng(0)
    boxes = base64.b64encode(np.array([[0, 0, 50, 50]] * 3, np.float32).tobytes()).decode()
    with (
        (directory / "captions.jsonl").open("w") as jsonl,
        (directory / "regions.tsv").open("w") as tsv,
    ):
        for image_id, captions in synthetic.generate_captions(len(splits)).items():
            for caption in map(synthetic.format_caption, captions):
                row = {"image": image_id, "split": splits[int(image_id)], "caption": caption}
                print(json.dumps(row), file=jsonl)
            features = base64.b64encode(rng.random((3, 16), np.float32).tobytes()).decode()
            print(image_id, 100, 100, 3, boxes, features, sep="\t", file=tsv)


def measure_stage(name: str, workspace: Path) -> tuple[float, list[float]]:
    """Run a stage. Return its seconds, and each quarter's peak MiB without memory-mapped files."""
    start = time.monotonic()
    samples_mib = []
    command = f'ulimit -n {MAX_OPEN_FILES} && exec "$0" -m stages.{name}'
    with psutil.Popen(
        ["sh", "-c", command, sys.executable], cwd=workspace, stdout=subprocess.DEVNULL
    ) as stage:
        while stage.poll() is None:
            with suppress(psutil.Error):
                memory = stage.memory_info()
                samples_mib.append((memory.rss - getattr(memory, "shared", 0)) / 2**20)
            time.sleep(0.05)
    if stage.returncode:
        raise DualcapError(f"The {name} stage exited with status {stage.returncode}.")
    return time.monotonic() - start, [quarter.max() for quarter in np.array_split(samples_mib, 4)]


def main(
    times: Annotated[float, typer.Option(help="The dataset's size, as a multiple of COCO's.")] = 1,
) -> None:
    """Time each stage on synthetic data, with a tiny model.

    Example: python -m benchmarks.scale --times 10
    """
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        write_dataset(directory, times)
        download = {
            "source": "folder",
            "captions": f"{directory}/captions.jsonl",
            "images": "presets/unused",
        }
        data = build_import_params(download, {"regions": f"{directory}/regions.tsv"})
        vocab_params = {"vocab": {"min_count": round(10_000 * times)}}
        create_workspace(
            directory / "workspace", "tiny", data | MINIMAL_MODEL_PARAMS | vocab_params
        )
        for stage in STAGES.split():
            seconds, peaks = measure_stage(stage, directory / "workspace")
            columns = "".join(f"{peak:>7.0f}" for peak in peaks)
            print(f"{stage:<12}{seconds:>8.1f} s{columns} MiB, by quarter", flush=True)


if __name__ == "__main__":
    run_command(main)
