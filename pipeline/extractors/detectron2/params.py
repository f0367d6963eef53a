"""The `grids.detectron2` and `regions.detectron2` sections."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from ...common.schema import AMBIGUOUS_CREDENTIALS_PATTERN, UNUSED, BaseParams


class Params(BaseParams):
    config: str | None = "X-101"
    """`X-101` (DLCT's configuration), a config of the model zoo, or a file in `config_folder`."""
    config_folder: str = UNUSED
    """A directory that contains `config` and each `_BASE_` file that it includes."""
    options: list[Annotated[str, Field(pattern=r"^[\w.]+=")]] = Field(default=[])
    """Overrides of the config, such as INPUT.MIN_SIZE_TEST=480."""
    weights: str | None = None
    """A URL, or OWNER/REPO/FILE on the Hugging Face hub; null for the config's published
    weights."""

    @field_validator("weights")
    @classmethod
    def _reject_credentials(cls, url: str | None) -> str | None:
        if url and re.search(f"://[^/]*@|{AMBIGUOUS_CREDENTIALS_PATTERN}", url):
            raise ValueError("a password in this URL would reach git. Use local_weights")
        return url
