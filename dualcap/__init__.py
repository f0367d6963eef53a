"""Image captioners on grid and region features, as a DVC pipeline.

    from dualcap import Captioner
    captioner = Captioner()  # or a model directory, such as data/captioners/scst-seed-1
    print(captioner("dog.jpg"))

Inside a workspace these names use that workspace's code, and elsewhere the installed code. The
first one that is imported fixes the choice for the process.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Captioner", "DualcapError"]

if TYPE_CHECKING:
    from .captioner import Captioner
    from .errors import DualcapError
else:

    def __getattr__(name: str) -> type:
        """Import on first access: the launcher imports this package too, and torch is slow."""
        module_names = {"Captioner": ".captioner", "DualcapError": ".errors"}
        if name not in module_names:
            raise AttributeError(f"module 'dualcap' has no attribute {name!r}")
        return getattr(import_module(module_names[name], __name__), name)
