"""Preflight checks and disk estimates of a stream, delegated to its extractor."""

from collections.abc import Iterator
from pathlib import Path

from ...common.checks import CheckResult
from ...common.errors import DualcapError
from ...features.shards import estimate_stored_bytes
from .params import GridParams, RegionParams

IMPORTED_GRID_CELL_COUNT = 49


def check_stream(stream: str, params: GridParams | RegionParams) -> Iterator[CheckResult]:
    """Check that the stream's features can be made, without loading any weights."""
    try:
        if params.extractor == "import":
            yield _check_import_file(stream, Path(params.file))
        elif params.needs_images:
            yield from params.load_extractor_class().run_preflight_checks(params)
    except DualcapError as error:
        yield CheckResult(stream, "fail", str(error))


def estimate_feature_bytes(params: GridParams | RegionParams, image_count: int) -> int:
    """Return an upper estimate of the size of the stream's shards, or 0 if it is unknown."""
    if params.needs_images:
        return image_count * params.load_extractor_class().estimate_bytes_per_image(params)
    if params.extractor == "none":
        return 0
    row_count = params.max_regions if isinstance(params, RegionParams) else IMPORTED_GRID_CELL_COUNT
    files = [Path(params.file), *Path(params.file).glob("*")]
    converted_bytes = sum(file.stat().st_size for file in files) // 2  # from fp32 to fp16
    return min(image_count * estimate_stored_bytes(row_count), converted_bytes)


def _check_import_file(stream: str, path: Path) -> CheckResult:
    from ..importers.importer import open_feature_files  # h5py is slow to import

    if not path.exists():
        return CheckResult(stream, "fail", f"{stream}.file: {path} does not exist")
    layout = open_feature_files(path, stream)[0].layout
    return CheckResult(stream, "ok", f"{path} has {layout}'s layout")
