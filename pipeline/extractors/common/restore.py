"""Rebuilding the extractor of a stored feature config, and comparing params with one."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from ...common.errors import DualcapError, format_list
from ...features.config import FeatureConfig, format_differences
from ...features.shards import WEIGHTS_DIRECTORY
from .base import UNRECORDED_PARAMS, Extractor
from .params import RESERVED_EXTRACTOR_NAMES, GridParams, RegionParams, StreamParams

SCHEMA_BY_STREAM: dict[str, type[StreamParams]] = {"grids": GridParams, "regions": RegionParams}
READER_FIELDS = {"width": 0, "boxes": True}
"""Placeholders for the fields that are read from shards, which an extractor does not record."""


def restore_extractor(model_directory: Path, stream: str, config: FeatureConfig) -> Extractor:
    """Build the extractor that made a model's `stream`, and check that it reproduces `config`.

    Weights that came from `local_weights` are loaded from `model_directory`.
    """
    if config.extractor == "import":
        raise DualcapError(
            f"{model_directory} was trained on imported {stream}, so it has no extractor to run on "
            f"an image. Train with a {stream}.extractor other than `import`."
        )
    schema = SCHEMA_BY_STREAM[stream]
    extractor_class = _load_extractor_class(schema, config, model_directory)
    # A feature config records no path, so that a downloaded model can name no file to load.
    values = {
        key: value
        for key, value in extractor_class.restore_params(config, schema).items()
        if key not in UNRECORDED_PARAMS
    }
    values["extractor"] = config.extractor
    weights_directory = model_directory / WEIGHTS_DIRECTORY / stream
    if weights_directory.is_dir():
        values["local_weights"] = str(extractor_class.find_copied_weights(weights_directory))
    try:
        params = schema.model_validate(values)
    except ValidationError as error:
        lines = (
            f"{'.'.join(map(str, [stream, *detail['loc']]))}: {detail['msg']}"
            for detail in error.errors()
        )
        raise DualcapError(
            f"{model_directory} records params that this version of the extractor "
            f"{config.extractor!r} does not accept:{format_list(lines)}"
        ) from None
    extractor = extractor_class(params)
    actual_config = extractor.feature_config.replace(**READER_FIELDS)
    differences = config.replace(**READER_FIELDS).diff(actual_config)
    if differences:
        raise DualcapError(
            f"{model_directory} was trained on other {stream} than the extractor "
            f"{config.extractor!r} computes here. Restore its code, and its weights in "
            f"{weights_directory} or in the download cache:{format_differences(differences)}"
        )
    return extractor


def find_param_mismatches(
    params: StreamParams, config: FeatureConfig | None, source: str
) -> Iterator[str]:
    """Yield a message for each of a stream's params that differs from the stored `config`.

    `config` is None if the stream was not used. `source` names its owner in the messages.
    """
    if config is None:
        config = FeatureConfig(extractor="none")
    if params.extractor != config.extractor:
        yield f"{params.stream}.extractor: must be {config.extractor}, as in {source}"
    if config.extractor in RESERVED_EXTRACTOR_NAMES:
        max_regions = config.to_dict().get("max_regions")
        if isinstance(params, RegionParams) and max_regions not in (None, params.max_regions):
            yield f"regions.max_regions: must be {max_regions}, as in {source}"
        return
    try:
        extractor_class = _load_extractor_class(type(params), config, source)
        yield from extractor_class.find_param_mismatches(params, config, source)
    except DualcapError as error:
        yield str(error)


def _load_extractor_class(
    schema: type[StreamParams], config: FeatureConfig, source: object
) -> type[Extractor]:
    [extension_point] = schema.extension_points
    extension_point.require_name(config.extractor, source)
    return extension_point.load_class(config.extractor)
