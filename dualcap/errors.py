"""The library's `DualcapError`, whose module path is known only at run time."""

from typing import TYPE_CHECKING

from .code_root import import_library_module

if TYPE_CHECKING:

    class DualcapError(Exception):
        """An error in the caller's input. The message names the cause and the remedy."""

else:
    DualcapError = import_library_module("common.errors").DualcapError
