"""The base class and shared types of the params' schemas."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

UNUSED = "presets/unused"
"""The value of a path param that is not in use: DVC cannot depend on a null path."""

AMBIGUOUS_CREDENTIALS_PATTERN = "://[^/@]*:[^@]*/[^@]*@"
"""A URL with a slash in its password, or else with a port and an @ in its path."""

Precision = Literal["fp32", "bf16"]


class BaseParams(BaseModel):
    """A section of params.yaml. The docstring under a field is that param's description."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )
