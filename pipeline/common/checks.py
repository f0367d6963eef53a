"""The result of a preflight check."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    topic: str
    """What was checked, such as `device` or `grids`."""
    status: Literal["ok", "note", "fail"]
    text: str
    """For a failure: the param or file, the cause and the remedy."""
