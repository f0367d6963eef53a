"""Ablation files: the rows that `dualcap ablate` runs. See docs/experiments.md."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from flatten_dict import unflatten  # type: ignore[import-untyped, unused-ignore]
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from pipeline.common.errors import DualcapError, format_list
from pipeline.config import merge_params

from ..common.yaml_io import read_yaml
from .presets import PRESET_DIRECTORY

ABLATION_DIRECTORY = PRESET_DIRECTORY / "ablations"


def _nest_dotted_names(params: dict[str, Any]) -> dict[str, Any]:
    """Expand names such as `model.width`, as `dvc exp run --set-param` takes them."""
    return merge_params(*(unflatten({name: params[name]}, splitter="dot") for name in params))


ParamOverrides = Annotated[dict[str, Any], AfterValidator(_nest_dotted_names)]


class AblationSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: Any) -> Any:
        """Treat a key without a value, which YAML reads as null, as omitted."""
        if values is None:
            return {}
        if not isinstance(values, dict):
            raise ValueError(f"must be a mapping with the keys {', '.join(cls.model_fields)}")
        for key in values.keys() - cls.model_fields.keys():
            raise ValueError(f"no such key {key!r}. There are: {', '.join(cls.model_fields)}")
        return {key: value for key, value in values.items() if value is not None}


class AblationRow(AblationSection):
    label: str | None = None
    """The row's name in the table. By default its key."""
    params: ParamOverrides = {}
    """The params that the row changes."""
    paper: list[float | None] = []
    """The published scores, in the order of `paper_columns`."""


class Ablation(AblationSection):
    rows: dict[str, AblationRow] = Field(min_length=1)
    """The rows by name. The first is the baseline of the significance tests."""
    params: ParamOverrides = {}
    """The params that every row changes, before its own."""
    phase: Literal["xe", "scst"] | None = None
    """The training phase whose scores are shown. By default the last that any row runs."""
    needs_both_streams: bool = False
    """Whether the rows assume grids and regions, apart from a stream that they override."""
    paper_columns: list[str] = []
    """The names of the published scores."""
    paper_dataset: str | None = None
    """The dataset of the published scores, for their headers."""
    paper_source: str | None = None
    """The origin of the published scores, for the table's note."""

    @model_validator(mode="after")
    def _check_paper_lengths(self) -> Self:
        for name, row in self.rows.items():
            if row.paper and len(row.paper) != len(self.paper_columns):
                raise ValueError(
                    f"rows.{name}.paper has {len(row.paper)} scores, but paper_columns has "
                    f"{len(self.paper_columns)} names"
                )
        return self


def read_ablation(source: str) -> Ablation:
    """Read and validate `source`: the name of a file in presets/ablations, or else a path."""
    path_by_name = {path.stem: path for path in sorted(ABLATION_DIRECTORY.glob("*.yaml"))}
    path = path_by_name.get(source, Path(source))
    if not path.is_file():
        raise DualcapError(
            f"There is no ablation or file {source!r}. There are: {', '.join(path_by_name)}."
        )
    try:
        return Ablation.model_validate(read_yaml(path))
    except ValidationError as error:
        reasons = (
            f"{'.'.join(map(str, details['loc'])) or 'top level'}: "
            + details["msg"].removeprefix("Value error, ")
            for details in error.errors()
        )
        raise DualcapError(
            f"{path} is not a valid ablation file (see docs/experiments.md):{format_list(reasons)}"
        ) from None
