"""The error that users see as a message, without a traceback."""

from collections.abc import Iterable


class DualcapError(Exception):
    """Invalid params, files or environment. The message names the cause and the remedy."""


def format_list(items: Iterable[object], limit: int = 50) -> str:
    """Format up to `limit` items for a message, each on its own indented line."""
    lines = [str(item) for item in items]
    if len(lines) > limit:
        lines[limit:] = [f"and {len(lines) - limit} more"]
    return "".join(f"\n  {line}" for line in lines)
