"""Writing the results file of `dualcap evaluate`, without losing another file."""

import json
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from pipeline.common.errors import DualcapError
from pipeline.common.files import atomic_write


def check_results_path(path: Path, input_paths: Iterable[Path]) -> None:
    """Raise DualcapError unless `path` is a valid `--out`, and none of `input_paths`."""
    if path.suffix != ".json":
        raise DualcapError(f"--out must name a .json file, not {path}.")
    if path.exists() and any(map(path.samefile, filter(Path.exists, input_paths))):
        raise DualcapError(f"--out would overwrite {path}, which is an input.")


def write_results(
    results: list[dict[str, int | str]], path: Path, overwrite: bool, allow_numbering: bool
) -> Path:
    """Write `results`, and return the file's path. A file with the same content is kept.

    If `path` has other content, `overwrite` replaces it, and `allow_numbering` selects the first
    usable name among STEM-2.json, STEM-3.json and so on.
    """
    content = (json.dumps(results, indent=2, ensure_ascii=False) + "\n").encode()
    numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    target = path
    while target.exists() and not overwrite:
        if target.is_file() and target.read_bytes() == content:
            return target
        if not allow_numbering:
            raise DualcapError(
                f"{path} exists, and has other content. Choose another --out, or pass --overwrite."
            )
        target = next(numbered_paths)
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as file:
        file.write(content)
    return target
