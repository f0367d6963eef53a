"""The checks of `dualcap doctor` and the download stage: weights, device, Java, data and disk."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..common.checks import CheckResult
from ..common.errors import DualcapError
from ..config import PipelineParams
from ..extractors.common.factory import create_extractor
from ..extractors.common.params import GridParams, RegionParams
from ..extractors.common.preflight import check_stream, estimate_feature_bytes
from .data import inspect_data
from .device import check_device
from .disk import check_disk


class WorkspacePaths(NamedTuple):
    root: Path
    coco_archives_file: Path
    """The list of COCO's archives, with their URLs and checksums."""
    feature_directories: Mapping[str, Path]
    """By stream name: where its finished features are stored."""
    shard_cache_directories: Mapping[str, list[Path]]
    """By stream name: the shards of earlier runs, finished or not."""


def run_checks(
    params: PipelineParams, paths: WorkspacePaths, full_check: bool
) -> Iterator[CheckResult]:
    """Yield the result of each check. The weights are loaded last, and only if nothing failed.

    `full_check` adds the checks of the data that the download stage itself starts with.
    """
    results = []
    for result in _run_quick_checks(params, paths, full_check):
        results.append(result)
        yield result
    if any(result.status == "fail" for result in results):
        return
    # A stream has a note if the hub is unreachable. Its features may be in DVC's cache, so skip its
    # weights, unless that risks downloading COCO in vain.
    skipped_streams = {result.topic for result in results if result.status == "note"}
    if params.download.source == "coco":
        skipped_streams &= {
            name for name, directory in paths.feature_directories.items() if directory.exists()
        }
    for name, stream in params.streams.items():
        if stream.needs_weights and name not in skipped_streams:
            yield _check_weights(name, stream)


def _check_weights(name: str, stream: GridParams | RegionParams) -> CheckResult:
    """Build the stream's extractor as its stage will, downloading the weights if needed."""
    try:
        create_extractor(stream)
    except DualcapError as error:
        return CheckResult(name, "fail", f"{name}: {error}")
    return CheckResult(name, "ok", f"{stream.extractor} loads its weights")


def _run_quick_checks(
    params: PipelineParams, paths: WorkspacePaths, full_check: bool
) -> Iterator[CheckResult]:
    stream_results = [
        result for name, stream in params.streams.items() for result in check_stream(name, stream)
    ]
    yield from stream_results
    yield check_device(params)
    # A metric and a reward can have the same requirement.
    yield from dict.fromkeys([*params.evaluate.check_metrics(), *params.scst.check_rewards()])
    try:
        data = inspect_data(params.download, paths.coco_archives_file, full_check)
    except (DualcapError, OSError) as error:
        yield CheckResult("data", "fail", str(error))
        return
    yield CheckResult("data", "ok", data.description)
    if all(result.status != "fail" for result in stream_results):
        feature_bytes = sum(
            max(
                0,
                estimate_feature_bytes(stream, data.image_count) - _count_shard_bytes(name, paths),
            )
            for name, stream in params.streams.items()
        )
        yield from check_disk(feature_bytes, data.download_bytes, paths.root)


def _count_shard_bytes(stream: str, paths: WorkspacePaths) -> int:
    """Return the size of the largest existing set of shards, most of which a rerun reuses."""
    directories = [paths.feature_directories[stream], *paths.shard_cache_directories[stream]]
    return max(
        sum(file.stat().st_size for file in directory.glob("*.npz")) for directory in directories
    )
