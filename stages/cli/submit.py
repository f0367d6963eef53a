"""`dualcap submit`: write the zip for COCO's test server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pandas as pd

from pipeline.coco_server import estimate_disk_usage, generate_server_captions, save_submission
from pipeline.common.device import choose_device
from pipeline.common.errors import DualcapError
from pipeline.common.files import atomic_write, read_json
from pipeline.common.progress import log
from pipeline.config import PipelineParams
from pipeline.evaluation.submission import get_member_names
from pipeline.features.config import check_same_features
from pipeline.generation.ensemble import Ensemble
from pipeline.models.inputs import FeatureLoader
from pipeline.preflight.disk import check_disk

from ..check import check_workspace
from ..common import paths
from ..common.scratch import get_scratch_directory
from ..common.yaml_io import read_yaml
from .dvc_process import run_dvc
from .params_file import write_params
from .roots import find_workspace_root

SERVER_NOTICE = (
    "COCO's caption test server ran on CodaLab, and appears to have closed with it. Check on "
    "cocodataset.org that there is a server to upload to; Ctrl-C stops this command."
)


def submit_captions(name: str, model_directory: Path | None, output_path: Path) -> None:
    """Extract the missing features, caption val2014 and test2014, and write `output_path`."""
    get_member_names(name)  # validates the name before the long steps
    if output_path.exists() or not output_path.parent.is_dir():
        raise DualcapError(f"--out must be a new file in an existing directory, not {output_path}.")
    output_path = output_path.absolute()
    model_directory = model_directory and model_directory.absolute()
    os.chdir(find_workspace_root())
    params = check_workspace()
    for stream_name, stream_params in params.streams.items():
        params.test2014.apply_to_stream(stream_params, stream_name)  # validates test2014's files
    model_directory = model_directory or _get_default_model_directory(params)
    device = choose_device()
    ensemble = Ensemble.from_directory(model_directory, device)
    catalog_configs = FeatureLoader(paths.FEATURES, [], device).feature_configs
    check_same_features(model_directory, ensemble.feature_configs, catalog_configs)
    log(SERVER_NOTICE)
    _check_disk_usage(params)
    with nullcontext() if params.test2014.extract else _enable_test2014():
        if not run_dvc("repro", "test2014"):
            raise DualcapError("The test2014 stage failed: see above. Run this again to resume.")
        extra_directories = {stream: paths.TEST2014 / stream for stream in paths.FEATURES}
        extra_loader = FeatureLoader(extra_directories, [], device)
        check_same_features(
            model_directory,
            ensemble.feature_configs,
            extra_loader.feature_configs,
            compare_provenance=False,
        )
        log(f"Captioning with {model_directory}.")
        ids_by_subset = read_json(paths.TEST2014 / "ids.json")
        captions = generate_server_captions(
            ensemble, ids_by_subset, extra_loader, paths.FEATURES, device
        )
        save_submission(output_path, name, ids_by_subset, captions)
    sizes = " and ".join(f"{len(ids)} of {subset}" for subset, ids in ids_by_subset.items())
    print(f"Wrote and checked {output_path}: a caption for each image, {sizes}.")


def _get_default_model_directory(params: PipelineParams) -> Path:
    if not run_dvc("status", "--quiet", "--with-deps", "predict", quiet=True):
        raise DualcapError("The models are not up to date. Run `dvc repro`, or pass --model.")
    return paths.CAPTIONERS / paths.format_system_name("scst", *params.seeds)


def _check_disk_usage(params: PipelineParams) -> None:
    """Log the bytes to download and to extract, and raise if they exceed the free space."""
    catalog_files = list(pd.read_parquet(paths.IMAGES)["file"]) if paths.IMAGES.exists() else []
    download_bytes, feature_bytes = estimate_disk_usage(params, paths.COCO_ARCHIVES, catalog_files)
    extraction_bytes = max(0, feature_bytes - _count_extra_shard_bytes())
    log(
        f"This downloads {download_bytes / 1e9:.1f} GB of images, and writes up to "
        f"{extraction_bytes / 1e9:.1f} GB of features to {paths.TEST2014}."
    )
    for result in check_disk(extraction_bytes, download_bytes, Path.cwd()):
        if result.status == "fail":
            raise DualcapError(f"{result.text}.")


def _count_extra_shard_bytes() -> int:
    """Return the size of the shards beyond the catalog's, left by an earlier `submit`."""

    def count_bytes(directory: Path, pattern: str) -> int:
        return sum(path.stat().st_size for path in directory.glob(pattern))

    scratch_directory = get_scratch_directory()
    cached_bytes = sum(count_bytes(scratch_directory, f"{name}-*/*.npz") for name in paths.FEATURES)
    catalog_bytes = sum(count_bytes(directory, "*.npz") for directory in paths.FEATURES.values())
    return max(cached_bytes - catalog_bytes, count_bytes(paths.TEST2014, "*/*.npz"))


@contextmanager
def _enable_test2014() -> Iterator[None]:
    """Set test2014.extract in params.yaml, and undo that if the block fails or is interrupted."""
    log(f"Setting test2014.extract to true in {paths.PARAMS}.")
    original_content = paths.PARAMS.read_bytes()
    _set_extract(True)
    modified_content = paths.PARAMS.read_bytes()
    try:
        yield
    except BaseException:
        if paths.PARAMS.read_bytes() == modified_content:
            with atomic_write(paths.PARAMS) as file:
                file.write(original_content)
        else:  # the user edited it meanwhile
            _set_extract(False)
        raise


def _set_extract(enabled: bool) -> None:
    values = read_yaml(paths.PARAMS)
    values.setdefault("test2014", {})["extract"] = enabled
    write_params(paths.PARAMS, values)
