"""The base classes of extractors.

An extractor is a module of pipeline/extractors that defines `GridExtractor` or `RegionExtractor`,
and optionally `Params`. Validating params.yaml imports the module, so it should import large
libraries inside its functions.
"""

import json
import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...common.checks import CheckResult
from ...common.errors import DualcapError
from ...common.files import CORRUPT_FILE_HINT, hash_file, hash_values
from ...common.schema import UNUSED
from ...features.config import FeatureConfig
from ...features.shards import ImageFeatures
from .availability import check_local_weights
from .params import GridParams, RegionParams, StreamParams

BATCH_SIZE_BY_DEVICE = {"cpu": 1, "cuda": 64}
"""Floating-point results depend on the batch, so a CPU extracts one image at a time."""
UNRECORDED_PARAMS = frozenset({"extractor", "file", "local_weights"})
"""`dump_params` omits these. A feature config identifies weights by their SHA-256, not by path."""
WEIGHTS_STEM = "weights"
PROBE_IMAGE_SIZE = (224, 224)


class Extractor(ABC):
    """Computes one stream's features from images. A subclass must implement `extract`."""

    batch_size = 1
    """The maximum number of images per call of `extract`."""
    supports_bf16: ClassVar[bool] = False
    """Whether the extractor applies `precision: bf16`."""
    ignored_params: ClassVar[frozenset[str]] = frozenset()
    """The keys of the stream's section that it never reads. The feature config omits them."""

    def __init__(self, params: Any) -> None:
        """`params` is the whole `grids` or `regions` section."""
        self.params = params

    def preprocess(self, image: Image.Image) -> Image.Image:
        """Resize an upright RGB image for `extract`. Runs in a decoding thread."""
        return image

    @abstractmethod
    def extract(self, images: list[Image.Image]) -> list[ImageFeatures]:
        """Return the arrays of each of `images`, which are preprocessed and of one size."""

    def postprocess(self, arrays: ImageFeatures) -> ImageFeatures:
        """Validate one image's output of `extract`, and return the arrays to store."""
        shape = getattr(arrays.get("features"), "shape", None)
        if not isinstance(arrays.get("features"), np.ndarray) or len(shape or ()) != 2:
            raise self._create_output_error("`features` as a NumPy array [rows, width]", shape)
        return arrays

    def get_metadata(self) -> dict[str, Any]:
        """Return JSON fields that determine the features, other than those of `dump_params`."""
        return {}

    @cached_property
    def feature_config(self) -> FeatureConfig:
        """Everything that determines the features, except code. Part of the shard cache key."""
        # The round trip converts tuples to lists, as storing the config does.
        fields = json.loads(json.dumps(self.get_metadata()))
        for key in fields.keys() & type(self.params).model_fields.keys():
            if self.uses_param(key) and fields[key] != getattr(self.params, key):
                raise DualcapError(
                    f"The metadata key {key!r} of the extractor {self.params.extractor!r} is also "
                    f"the param {self.params.stream}.{key}, with another value. Rename the key."
                )
        has_local_weights = self.uses_param("local_weights") and self.params.local_weights != UNUSED
        if has_local_weights and "weights_sha256" not in fields:
            fields["weights_sha256"] = _hash_path(Path(self.params.local_weights))
        fields |= self.dump_params(self.params)
        return FeatureConfig(extractor=self.params.extractor, **fields)

    @classmethod
    def uses_param(cls, key: str) -> bool:
        """Return whether the extractor may read `key` of the stream's section."""
        return key not in cls.ignored_params

    @classmethod
    def list_recorded_params(cls, params: StreamParams) -> list[str]:
        """Return the keys of the stream's section, without subsections, that affect features."""
        keys = type(params).model_fields
        return [key for key in keys if cls.uses_param(key) and key not in UNRECORDED_PARAMS]

    @classmethod
    def dump_params(cls, params: StreamParams) -> dict[str, Any]:
        """Return the fields of the feature config that record `params`.

        These are the section's keys that are not at their defaults, the extractor's whole
        subsection under the key `params`, and any other extractor's subsection that it reads.
        """
        keys = set(cls.list_recorded_params(params))
        fields = params.model_dump(include=keys, exclude_defaults=True)
        if params.extractor in (params.model_extra or {}) and cls.uses_param(params.extractor):
            fields["params"] = getattr(params, params.extractor).model_dump(mode="json")
        other_sections = set(params.model_extra or {}) - {params.extractor}
        other_sections -= params.list_unused_sections()
        return fields | params.model_dump(
            mode="json", include=set(filter(cls.uses_param, other_sections))
        )

    @classmethod
    def restore_params(cls, config: FeatureConfig, schema: type[StreamParams]) -> dict[str, Any]:
        """Return the unvalidated values of the section `schema` that reproduce `config`."""
        fields = config.to_dict()
        keys = [*schema.model_fields, *schema.load_extension_schemas()]
        values = {key: fields[key] for key in keys if key in fields}
        values = {key: value for key, value in values.items() if cls.uses_param(key)}
        if "params" in fields:
            values[config.extractor] = fields["params"]
        return values

    @classmethod
    def find_param_mismatches(
        cls, params: StreamParams, config: FeatureConfig, source: str
    ) -> Iterator[str]:
        """Yield a message for each param that differs from `config`, which `source` stores."""
        stored_fields = config.to_dict()
        schema_fields = type(params).model_fields
        expected = {
            key: stored_fields.get(key, schema_fields[key].default)
            for key in cls.list_recorded_params(params)
        }
        actual = params.model_dump(mode="json")
        yield from format_mismatches(params.stream, expected, actual, source)
        yield from format_mismatches(
            f"{params.stream}.{config.extractor}",
            stored_fields.get("params", {}),
            actual.get(config.extractor, {}),
            source,
        )

    @classmethod  # noqa: B027 (an optional hook)
    def check_params(cls, params: Any) -> None:
        """Raise ValueError if the extractor cannot apply `params`. Runs in every validation."""

    @classmethod
    def run_preflight_checks(cls, params: Any) -> Iterator[CheckResult]:
        """Check that the weights and libraries are available, without loading them."""
        if cls.uses_param("local_weights") and params.local_weights != UNUSED:
            yield check_local_weights(params, allow_directory=True)

    @classmethod
    def estimate_bytes_per_image(cls, params: Any) -> int:
        """Return an upper estimate of the size of one image's stored features, or 0 if unknown."""
        return 0

    @classmethod
    def copy_weights(cls, path: Path, directory: Path) -> None:
        """Copy `path`, the value of `local_weights`, into the empty `directory`."""
        if path.is_dir():
            shutil.copytree(path, directory / WEIGHTS_STEM, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(path, directory / f"{WEIGHTS_STEM}{path.suffix}")

    @classmethod
    def find_copied_weights(cls, directory: Path) -> Path:
        """Return the value of `local_weights` for the copy that `copy_weights` made."""
        paths = sorted(directory.glob(f"{WEIGHTS_STEM}*"))
        if not paths:
            raise DualcapError(f"{directory / WEIGHTS_STEM} is missing. {CORRUPT_FILE_HINT}")
        return paths[0]

    def _create_output_error(self, expected: str, actual: object) -> DualcapError:
        return DualcapError(
            f"{self.params.stream}.extractor: `extract` of {self.params.extractor!r} must return "
            f"{expected}; got {actual}."
        )


class BaseGridExtractor(Extractor):
    """`extract` returns `features` [rows * columns, width], with the cells in row-major order."""

    params: GridParams

    def get_grid_shape(self) -> tuple[int, int]:
        """Return the rows and columns. The default measures a square grid on a blank image."""
        [arrays] = self.extract([self.preprocess(Image.new("RGB", PROBE_IMAGE_SIZE))])
        cell_count = len(super().postprocess(arrays)["features"])
        side = math.isqrt(cell_count)
        if side**2 != cell_count:
            expected = "a square number of cells, unless the class overrides `get_grid_shape`"
            raise self._create_output_error(expected, cell_count)
        return side, side

    @cached_property
    def feature_config(self) -> FeatureConfig:
        return super().feature_config.replace(grid=list(self.get_grid_shape()))

    def postprocess(self, arrays: ImageFeatures) -> ImageFeatures:
        features = super().postprocess(arrays)["features"]
        rows, columns = self.feature_config.grid or (0, 0)
        if len(features) != rows * columns:
            raise self._create_output_error(f"{rows}x{columns} cells per image", len(features))
        return {"features": features}


class BaseRegionExtractor(Extractor):
    """`extract` returns `features` [regions, width], `boxes` [regions, 4] and `scores` [regions].

    Boxes are xyxy in 0-1. Boxes and scores are optional.
    """

    params: RegionParams

    def get_metadata(self) -> dict[str, Any]:
        return {"max_regions": self.params.max_regions}

    def postprocess(self, arrays: ImageFeatures) -> ImageFeatures:
        region_count, width = super().postprocess(arrays)["features"].shape
        expected_shapes = {
            "features": (region_count, width),
            "boxes": (region_count, 4),
            "scores": (region_count,),
        }
        shapes = {name: np.shape(array) for name, array in arrays.items()}
        if not shapes.items() <= expected_shapes.items():
            raise self._create_output_error(f"arrays among {expected_shapes}", shapes)
        boxes = arrays.get("boxes")
        if boxes is not None and ((boxes < 0) | (boxes > 1)).any():
            raise self._create_output_error("`boxes` in 0-1", f"{boxes.min()} to {boxes.max()}")
        return select_top_regions(arrays, self.params.max_regions)


def format_mismatches(
    section: str, expected: dict[str, Any], actual: dict[str, Any], source: str
) -> Iterator[str]:
    """Yield a message for each key of `expected` that has another value in `actual`."""
    for key, value in expected.items():
        if actual.get(key) != value:
            yield f"{section}.{key}: must be {value}, as in {source}"


def select_top_regions(arrays: ImageFeatures, max_regions: int | None) -> ImageFeatures:
    """Return up to `max_regions` rows by descending score, or in their order without scores."""
    scores = arrays.get("scores", np.zeros(len(arrays["features"])))
    indices = np.argsort(-scores, kind="stable")[:max_regions]
    return {name: array[indices] for name, array in arrays.items()}


def normalize_boxes(boxes: NDArray[Any], image_size: Sequence[float]) -> NDArray[np.float32]:
    """Scale xyxy `boxes` [regions, 4] from pixels of `image_size` (width, height) to 0-1.

    Coordinates are clipped to the image, and a negative side becomes 0.
    """
    scaled = (boxes / np.tile(image_size, 2)).clip(0, 1).astype(np.float32)
    scaled[:, 2:] = np.maximum(scaled[:, 2:], scaled[:, :2])
    return scaled


def _hash_path(path: Path) -> str:
    """Return the SHA-256 of a file, or of a directory's file names and contents."""
    if not path.is_dir():
        return hash_file(path)
    files = filter(Path.is_file, path.rglob("*"))
    hashes = {file.relative_to(path).as_posix(): hash_file(file) for file in files}
    return hash_values(hashes, length=64)
