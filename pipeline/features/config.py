"""The typed record of how a feature set was made, and the comparison of two such records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ..common.errors import DualcapError, format_list

PROVENANCE_FIELDS = frozenset({"address", "files_sha256"})
"""Where the weights or an imported file came from. The other fields determine the features."""


class FeatureConfig(BaseModel):
    """How one stream's features were made: the key `recipe` of a feature set's manifest.

    An extractor adds fields of its own, such as its weights' SHA-256 and its preprocessing. Only
    the fields that were set are stored and compared.
    """

    model_config = ConfigDict(extra="allow", frozen=True)

    extractor: str
    width: int = 0
    """The size of a feature vector. The reader sets it from the shards."""
    boxes: bool = True
    """Whether each feature vector has a box. The reader sets it from the shards."""
    grid: list[int] | None = None
    """For grids: [rows, columns]."""
    resize: str | None = None
    """For grids: the value of `grids.resize`."""
    size: list[int] | None = None
    """For grids: the backbone's input [width, height] in pixels."""

    def to_dict(self) -> dict[str, Any]:
        """Return the stored JSON form."""
        return self.model_dump(exclude_unset=True)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with `fields` set."""
        return self.model_validate(self.to_dict() | fields)

    def diff(self, other: Self, compare_provenance: bool = False) -> dict[str, tuple[Any, Any]]:
        """Return the pair (this value, `other`'s value) of each field that differs."""
        first = self.to_dict()
        second = other.to_dict()
        ignored_fields = frozenset() if compare_provenance else PROVENANCE_FIELDS
        return {
            field: (first.get(field), second.get(field))
            for field in first | second
            if field not in ignored_fields and first.get(field) != second.get(field)
        }


FeatureConfigs = Mapping[str, FeatureConfig]
"""By stream name, for the streams in use: `regions`, `grids`, or both in that order."""


def parse_feature_configs(values: Mapping[str, Mapping[str, Any]]) -> dict[str, FeatureConfig]:
    """Parse the key `features` of a model's manifest."""
    return {stream: FeatureConfig.model_validate(fields) for stream, fields in values.items()}


def format_differences(differences: Mapping[str, tuple[Any, Any]]) -> str:
    """Format the result of `expected.diff(actual)` as indented lines."""
    return format_list(
        f"{field}: expected {expected!r}, got {actual!r}"
        for field, (expected, actual) in differences.items()
    )


def check_same_features(
    model_directory: Path,
    expected: FeatureConfigs,
    actual: FeatureConfigs,
    compare_provenance: bool = True,
) -> None:
    """Raise DualcapError unless a model that was trained on `expected` can read `actual`.

    Without `compare_provenance`, imported features may come from another file of the same layout.
    """
    unused = FeatureConfig(extractor="none")
    for stream in sorted({*expected, *actual}):
        differences = expected.get(stream, unused).diff(
            actual.get(stream, unused), compare_provenance
        )
        if differences:
            raise DualcapError(
                f"{model_directory} was trained on other {stream}. Match them in params.yaml, or "
                f"train it again with `dvc repro`:{format_differences(differences)}"
            )
