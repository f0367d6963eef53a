"""The `grids`, `regions` and `test2014` sections of params.yaml."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeVar

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ...common.errors import DualcapError
from ...common.extensions import SKIP_EXTENSIONS, ExtensibleParams, ExtensionPoint
from ...common.schema import UNUSED, BaseParams, Precision
from ...features.config import FeatureConfig

if TYPE_CHECKING:
    from .base import Extractor

GRID_EXTRACTORS = ExtensionPoint("extractor", "extractors", "GridExtractor")
REGION_EXTRACTORS = ExtensionPoint("extractor", "extractors", "RegionExtractor")
RESERVED_EXTRACTOR_NAMES = ("import", "none")
"""The values of `extractor` that run no extractor."""

StreamParamsT = TypeVar("StreamParamsT", bound="StreamParams")


class StreamParams(ExtensibleParams):
    """The params that the `grids` and `regions` sections share."""

    stream: ClassVar[str]
    """The name of the section."""

    extractor: str
    local_weights: str = UNUSED
    precision: Precision = "fp32"
    file: str = UNUSED

    @property
    def needs_images(self) -> bool:
        """Whether an extractor computes the features from images."""
        return self.extractor not in RESERVED_EXTRACTOR_NAMES

    @property
    def needs_weights(self) -> bool:
        """Whether the extractor may load weights. Imports its module."""
        return self.needs_images and self.load_extractor_class().uses_param("local_weights")

    def is_selected(self, name: str) -> bool:
        return name == self.extractor

    def load_extractor_class(self) -> "type[Extractor]":
        """Import the module of `extractor`, and return its class for this stream."""
        return self.extension_points[0].load_class(self.extractor)

    def create_static_config(self) -> FeatureConfig:
        """Return the fields of the feature config that are known without loading weights."""
        fields = self.load_extractor_class().dump_params(self) if self.needs_images else {}
        return FeatureConfig(extractor=self.extractor, **fields)

    @field_validator("extractor")
    @classmethod
    def _check_extractor_name(cls, name: str) -> str:
        if name in RESERVED_EXTRACTOR_NAMES:
            return name
        try:
            return cls.extension_points[0].check_name(name)
        except ValueError as error:
            raise ValueError(f"{error}. The values `import` and `none` run no extractor") from None

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if self.extractor == "import" and self.file == UNUSED:
            raise ValueError("extractor `import` needs `file`: the path of the features to import")
        if self.needs_images and self.file != UNUSED:
            raise ValueError(
                f"`file` ({self.file}) would be ignored: set extractor to `import`, or file to "
                f"{UNUSED}"
            )
        return self

    @model_validator(mode="after")
    def _check_extractor_params(self, info: ValidationInfo) -> Self:
        if self.extractor == "none" or info.context == SKIP_EXTENSIONS:
            return self
        supports_bf16 = False
        if self.needs_images:
            extractor_class = self.load_extractor_class()
            extractor_class.check_params(self)
            supports_bf16 = extractor_class.supports_bf16
        if self.precision == "bf16" and not supports_bf16:
            raise ValueError(f"extractor `{self.extractor}` has no bf16: set precision to fp32")
        return self


class GridParams(StreamParams):
    stream = "grids"
    extension_points = (GRID_EXTRACTORS,)

    extractor: str = "clip"
    """`clip`, `timm`, `detectron2` or another module of pipeline/extractors; `import` to read
    `file`; `none` for a model without grids; or `seeded` for tests."""
    local_weights: str = UNUSED
    """The path of the extractor's checkpoint, to load instead of downloading it."""
    precision: Precision = "fp32"
    """`fp32`, or for `clip` and `timm`, `bf16`, which is faster on hardware that supports it."""
    file: str = UNUSED
    """For `import`: an HDF5 file in DLCT's layout, or a directory of them."""
    model: str = "RN50-quickgelu"
    """An open_clip model, or a timm model such as vit_small_patch14_dinov2.lvd142m."""
    weights: str = "openai"
    """For `clip`: one of the model's pretrained tags."""
    resize: Literal["squash", "crop"] = "squash"
    """For `clip` and `timm`: `squash` stretches the whole image; `crop` keeps its center square."""
    layer: int = -1
    """For `clip` and `timm`: the index of the block or stage whose output is the grid. -1 is the
    last."""
    final_norm: bool = False
    """For `clip` and `timm`: apply the backbone's final LayerNorm to the output of `layer`."""
    pool_size: int | None = Field(default=None, ge=1)
    """For `clip` and `timm`: if set, average-pool the grid to pool_size x pool_size cells."""
    image_size: int | None = Field(default=None, ge=32, le=2048)
    """For `timm`: the input's side in pixels; null for the size that the model was trained at."""


class RegionParams(StreamParams):
    stream = "regions"
    extension_points = (REGION_EXTRACTORS,)

    extractor: str = "detr"
    """`detr`, `vinvl`, `detectron2` or another module of pipeline/extractors; `import` to read
    `file`; `none` for a model without regions; or `seeded` for tests."""
    local_weights: str = UNUSED
    """The path of the extractor's checkpoint, to load instead of downloading it. For `detr`, a
    directory with model.safetensors and config.json."""
    precision: Precision = "fp32"
    """`fp32`, or for `detr` and `vinvl`, `bf16`, which can change which regions are kept."""
    file: str = UNUSED
    """For `import`: a TSV or HDF5 file of features, or a directory of them."""
    max_regions: int = Field(default=10, ge=1, le=100)
    """The maximum number of regions per image. Those with the highest scores are kept."""
    weights: str = "facebook/detr-resnet-50"
    """For `detr`: the id of a Hugging Face repository."""
    short_side: int = Field(default=224, ge=32, le=2048)
    """For `detr`: the input's shorter side in pixels. DETR was trained at up to 800, which is far
    slower."""


class Test2014Params(BaseParams):
    extract: bool = False
    """Extract the features of the images that COCO's test server scores. `dualcap submit` sets
    it."""
    grids_file: str = UNUSED
    """If the grids are imported: the file with the grids of those images."""
    regions_file: str = UNUSED
    """If the regions are imported: the file with the regions of those images."""

    def apply_to_stream(self, params: StreamParamsT, stream: str) -> StreamParamsT:
        """Return a copy of the stream's `params` in which `file` is `test2014.STREAM_file`."""
        file = getattr(self, f"{stream}_file")
        if params.extractor == "import" and file == UNUSED:
            raise DualcapError(
                f"{stream}.extractor is `import`: set test2014.{stream}_file to the file with the "
                f"{stream} of COCO's test2014."
            )
        if params.extractor != "import" and file != UNUSED:
            raise DualcapError(
                f"test2014.{stream}_file ({file}) would be ignored, because {stream}.extractor is "
                f"not `import`. Set it to {UNUSED}."
            )
        return params.model_copy(update={"file": file})
