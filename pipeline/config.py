"""The schema of params.yaml as a whole, and its validation.

The schema of each section is in the package that reads it.
"""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from difflib import get_close_matches
from typing import Annotated, Any

import dpath
from pydantic import Field, ValidationError, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from .common.errors import DualcapError, format_list
from .common.extensions import SKIP_EXTENSIONS, ExtensibleParams
from .common.schema import BaseParams, Precision
from .datasets.params import CatalogParams, DownloadParams
from .evaluation.metrics.registry import list_image_metrics
from .evaluation.params import EvaluateParams
from .extractors.common.params import GridParams, RegionParams, Test2014Params
from .generation.params import BeamParams, SearchParams
from .models.params import ModelParams
from .text.params import FinetuneParams, TokenizerName, VocabParams
from .training.params import ScstParams, XeParams


class PipelineParams(BaseParams):
    """All of params.yaml. The defaults are the `demo` preset."""

    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[1], min_length=1)
    """One model is trained for each random seed. Several models also decode as an ensemble."""
    download: DownloadParams = DownloadParams()
    """The source of the images and captions."""
    catalog: CatalogParams = CatalogParams()
    """The assignment of images to the training, validation and test splits."""
    grids: GridParams = Field(default_factory=GridParams)
    """Grid features: one vector for each cell of a backbone's feature map."""
    regions: RegionParams = Field(default_factory=RegionParams)
    """Region features: one vector and one box for each detected object."""
    tokenizer: TokenizerName = "ptb"
    """The tokenizer of the vocabulary, the reward and the metrics. `ptb` is that of COCO's metrics.
    `unicode` keeps words whole, and makes a token of each Chinese, Japanese or Thai character."""
    precision: Precision = "fp32"
    """The autocast precision of training steps. `bf16` is faster on hardware that supports it.
    Validation and prediction always run in fp32."""
    finetune: FinetuneParams = FinetuneParams()
    """The trained model that initializes training, if any."""
    vocab: VocabParams = VocabParams()
    """The vocabulary, which is built from the training captions."""
    model: ModelParams = Field(default_factory=ModelParams)
    """The architecture of the caption model."""
    validation: BeamParams = BeamParams()
    """The beam search that scores each training epoch on the validation split."""
    xe: XeParams = XeParams()
    """Cross-entropy (XE) training, the first phase."""
    scst: ScstParams = Field(default_factory=ScstParams)
    """Self-critical sequence training (SCST), the second phase."""
    predict: SearchParams = SearchParams()
    """Caption generation with the trained models."""
    evaluate: EvaluateParams = Field(default_factory=EvaluateParams)
    """Scoring of the generated captions."""
    test2014: Test2014Params = Test2014Params()
    """Features of the images that COCO's test server scores, for `dualcap submit`."""

    @property
    def streams(self) -> dict[str, GridParams | RegionParams]:
        return {"grids": self.grids, "regions": self.regions}

    def list_image_extensions(self) -> list[str]:
        """Return `PARAM: NAME` for each selected metric and reward that reads the images."""
        metrics = [
            f"evaluate.metrics: {name}" for name in list_image_metrics(self.evaluate.metrics)
        ]
        return metrics + [f"scst.reward: {name}" for name in self.scst.list_image_rewards()]

    @field_validator("seeds")
    @classmethod
    def _check_distinct_seeds(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError(f"a seed is listed twice in {seeds}")
        return seeds


class ParamsError(DualcapError):
    """The validation errors of params.yaml. Each names its param."""

    def __init__(self, errors: Collection[str]) -> None:
        super().__init__(f"params.yaml is invalid:{format_list(errors)}")


def parse_params(values: Mapping[str, Any], skip_extensions: bool = False) -> PipelineParams:
    """Validate the content of params.yaml, or raise ParamsError. Omitted keys take their defaults.

    Validating extensions' params imports the extensions, and so torch. With `skip_extensions`,
    only the names of their sections are checked.
    """
    try:
        context = SKIP_EXTENSIONS if skip_extensions else None
        params = PipelineParams.model_validate(values, context=context)
    except ValidationError as error:
        raise ParamsError([*map(_format_validation_error, error.errors())]) from None
    errors = [] if skip_extensions else list(_find_model_conflicts(params))
    errors += _find_section_conflicts(params, skip_extensions)
    if errors:
        raise ParamsError(errors)
    return params


def iterate_fields(
    schema: type[BaseParams] = PipelineParams,
) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Yield the key path and the field of each section and param, extensions' included.

    A section precedes its params.
    """
    fields = dict(schema.model_fields)
    if issubclass(schema, ExtensibleParams):
        fields |= schema.load_extension_fields()
    for key, field in fields.items():
        yield (key,), field
        section_schema = get_section_schema(field)
        if section_schema:
            for path, nested_field in iterate_fields(section_schema):
                yield (key, *path), nested_field


def get_section_schema(field: FieldInfo) -> type[BaseParams] | None:
    """Return the schema of a section, or None if `field` is a param."""
    annotation = field.annotation
    if isinstance(annotation, type) and issubclass(annotation, BaseParams):
        return annotation
    return None


def fill_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with the default of each omitted param, without validating them."""
    result = deepcopy(dict(values))
    for path, field in iterate_fields():
        parent = dpath.get(result, path[:-1], default=None)
        if not isinstance(parent, dict):
            continue
        if get_section_schema(field):
            parent.setdefault(path[-1], {})
        elif not field.is_required():
            parent.setdefault(path[-1], field.get_default(call_default_factory=True))
    return result


def merge_params(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested params. A later value replaces an earlier one, even if it is a list or null."""
    merged: dict[str, Any] = {}
    for layer in layers:
        dpath.merge(merged, deepcopy(dict(layer)), flags=dpath.MergeType.REPLACE)
    return merged


def _format_validation_error(error: ErrorDetails) -> str:
    path = tuple(map(str, error["loc"]))
    name = ".".join(path)
    if error["type"] == "extra_forbidden":
        valid_keys = [other[-1] for other, _ in iterate_fields() if other[:-1] == path[:-1]]
        matches = get_close_matches(path[-1], valid_keys, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"Valid keys: {', '.join(valid_keys)}."
        return f"{name}: no such param. {hint}"
    if error["type"] == "missing":
        return f"{name}: this param has no default, so params.yaml must set it"
    if error["type"] == "value_error":
        return f"{name}: {error['ctx']['error']}"
    return f"{name}: {error['msg']}, not {error['input']!r}"


def _find_model_conflicts(params: PipelineParams) -> Iterator[str]:
    """Yield the reasons why the model cannot read the features that the params would extract."""
    feature_configs = {
        name: stream.create_static_config()
        for name, stream in params.streams.items()
        if stream.extractor != "none"
    }
    return params.model.find_conflicts(feature_configs)


def _find_section_conflicts(params: PipelineParams, skip_extensions: bool) -> Iterator[str]:
    images_param = "download.coco.photos" if params.download.source == "coco" else "download.images"
    for name, stream in params.streams.items():
        if stream.needs_images and not params.download.has_images:
            yield f"{name}.extractor: {stream.extractor} needs images. Set {images_param}"
    if not (skip_extensions or params.download.has_images):
        for extension in params.list_image_extensions():
            yield f"{extension} needs images. Remove it, or set {images_param}"
    yield from params.evaluate.find_conflicts(params.predict.max_words)
