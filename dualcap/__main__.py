"""The launcher: it runs a workspace's own code inside one, and the installed copy elsewhere."""

import sys
from importlib import import_module

from .code_root import find_installed_root, find_workspace


def main() -> None:
    """Run the `dualcap` command."""
    sys.path.insert(0, str(find_workspace() or find_installed_root()))
    import_module("stages.cli.main").main()


if __name__ == "__main__":
    main()
