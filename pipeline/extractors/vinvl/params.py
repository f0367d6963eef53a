"""The `regions.vinvl` section."""

from typing import Literal

from pydantic import Field

from ...common.schema import BaseParams


class Params(BaseParams):
    weights: str = "michelecafagna26/vinvl_vg_x152c4"
    """The id of a Hugging Face repository that has vinvl_vg_x152c4.pth. The default is a third
    party's copy."""
    filter: Literal[1, 2] = 1
    """Non-maximum suppression: 1 runs it within each class; 2 runs it once for all classes."""
    short_side: int = Field(default=600, ge=32, le=2048)
    """The input's shorter side in pixels."""
    proposals: int = Field(default=300, ge=1, le=6000)
    """The number of region proposals that are classified per image."""
