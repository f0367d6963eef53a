"""Hashing and writing files."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .errors import DualcapError

CORRUPT_FILE_HINT = (
    "Restore it from its source, or see 'A damaged file' in dualcap's docs/errors.md."
)


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_values(*values: object, length: int = 24) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:length]


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, which replaces `path` if the block succeeds."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_manifest(path: Path, max_format_version: int) -> dict[str, Any]:
    """Read a JSON manifest. Raise DualcapError if it is corrupt, or its format is too new."""
    try:
        manifest: dict[str, Any] = read_json(path)
        is_newer = manifest["format"] > max_format_version
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DualcapError(f"{path} is missing or damaged ({error}). {CORRUPT_FILE_HINT}") from None
    if is_newer:
        raise DualcapError(
            f"{path} has format {manifest['format']}, and this dualcap reads up to "
            f"{max_format_version}. Upgrade dualcap."
        )
    return manifest
