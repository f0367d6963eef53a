"""Make an image directory with broken symbolic links usable as a DVC dependency."""

import re
from pathlib import Path
from typing import Any

from pipeline.datasets.names import list_broken_links

LINK_NAME = "images"


def exclude_broken_links(workspace: Path, download: dict[str, Any]) -> None:
    """List the image directory's broken links in .dvcignore, and update `download` in place.

    DVC cannot hash a directory that contains a broken link, and applies .dvcignore only inside
    the workspace. So the workspace gets a link to the directory, and the params name that link.
    """
    directory = Path(download["images"])
    links = list_broken_links(directory) if directory.is_absolute() else []
    if not links:
        return
    (workspace / LINK_NAME).symlink_to(directory, target_is_directory=True)
    for key in ("images", "captions"):
        if download[key] == str(directory):
            download[key] = LINK_NAME
    patterns = (re.sub(r"([\\*?\[])", r"\\\1", f"/{LINK_NAME}/{link}\n") for link in links)
    with (workspace / ".dvcignore").open("a", encoding="utf-8") as file:
        file.write("# Broken links. If you repair one, delete its line so that DVC tracks it.\n")
        file.writelines(patterns)
    print(f"Listed {len(links)} broken links of {directory} in .dvcignore.")
