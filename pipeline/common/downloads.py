"""Downloading large files, with resumption, retries and checksum verification."""

import base64
import errno
import math
import re
import shutil
import time
from collections.abc import Sequence
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes
from urllib.request import Request, urlopen

from filelock import FileLock

from .cache import get_free_bytes
from .errors import DualcapError, format_list
from .files import hash_file
from .progress import log, track_progress

RETRY_DELAYS_SECONDS = (1, 2, 5, 15, 30, 60)
"""The delays after consecutive failures. An attempt that downloads new bytes resets the count."""
TIMEOUT_SECONDS = 60
MIB = 2**20
CREDENTIALS_PATTERN = re.compile("(?<=://)[^/]*@")


class RemoteFile(NamedTuple):
    urls: Sequence[str]
    """Mirrors, tried in order."""
    size: int | None = None
    sha256: str | None = None


class _PermanentError(Exception):
    """A URL cannot provide the file, and retrying will not help."""


def download_file(remote: RemoteFile, target: Path) -> Path:
    """Download `remote` to `target`, which exists only once it is complete and verified."""
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        required_bytes = count_remaining_bytes(remote, target)
        free_bytes = get_free_bytes(target)
        if required_bytes > free_bytes:
            raise DualcapError(
                f"{target.name} needs {required_bytes / 1e9:.1f} GB more, and {target.parent} has "
                f"{free_bytes / 1e9:.1f} GB free. Free some space, or set DUALCAP_CACHE to another "
                "directory."
            )
        failures = []
        for url in remote.urls:
            try:
                if not target.exists():  # another run may have held the lock
                    _download(url, remote, _get_partial_path(target))
                    _get_partial_path(target).replace(target)
                return target
            except _PermanentError as error:
                failures.append(f"{_strip_credentials(url)}: {error}")
    raise DualcapError(
        f"Could not download {target.name}:{format_list(failures)}\n"
        f"Run this again to resume, or get the file elsewhere and save it as {target}."
    )


def check_urls(remote: RemoteFile) -> str | None:
    """Return None if any URL serves the file, and otherwise each URL's error."""
    failures = []
    for url in remote.urls:
        try:
            _open_url(url, remote, 0)[0].close()
            return None
        except (OSError, HTTPException, _PermanentError) as error:
            failures.append(f"{_strip_credentials(url)}: {error}")
    return "; ".join(failures)


def count_remaining_bytes(remote: RemoteFile, target: Path) -> int:
    """Return the bytes left to download to `target`, or 0 if the size is unknown."""
    return (
        0 if target.exists() else max(0, (remote.size or 0) - _get_size(_get_partial_path(target)))
    )


def verify_file(remote: RemoteFile, path: Path) -> str | None:
    """Return how the size or checksum of `path` differs from `remote`'s, or None if they match."""
    if remote.size is not None and _get_size(path) != remote.size:
        return f"it has {_get_size(path)} bytes, not {remote.size}"
    sha256 = hash_file(path) if remote.sha256 else remote.sha256
    if sha256 != remote.sha256:
        return f"its SHA-256 is {sha256}, not {remote.sha256}"
    return None


def _download(url: str, remote: RemoteFile, partial: Path) -> None:
    log(f"Downloading {_strip_credentials(url)} to {partial.parent}")
    failure_count = 0
    max_size = _get_size(partial)
    while _get_size(partial) != remote.size:
        try:
            _attempt_download(url, remote, partial)
            break
        except (OSError, HTTPException) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            status = error.code if isinstance(error, HTTPError) else None
            if status == 416:  # the partial file is longer than the remote file
                partial.unlink(missing_ok=True)
            elif status and status < 500 and status not in (408, 429):
                raise _PermanentError(error) from None
            if _get_size(partial) > max_size:
                failure_count = 0
                max_size = _get_size(partial)
            if failure_count == len(RETRY_DELAYS_SECONDS):
                raise _PermanentError(f"{error}, {failure_count + 1} times") from None
            log(f"{error}. Retrying in {RETRY_DELAYS_SECONDS[failure_count]} s.")
            time.sleep(RETRY_DELAYS_SECONDS[failure_count])
            failure_count += 1
    mismatch = verify_file(remote, partial)
    if mismatch:
        partial.unlink()
        raise _PermanentError(f"the download was corrupt and was deleted: {mismatch}")


def _attempt_download(url: str, remote: RemoteFile, partial: Path) -> None:
    """Send one request. `partial` is truncated only after the response has been validated."""
    response, start, total = _open_url(url, remote, _get_size(partial))
    with response, partial.open("ab" if start else "wb") as file:
        chunk_indices = range(math.ceil(((total or 0) - start) / MIB))
        for _ in track_progress(chunk_indices, f"{partial.stem}, MiB"):
            if not file.write(response.read(MIB)):
                break
        shutil.copyfileobj(response, file)  # the whole body, if its length is unknown
    if total and _get_size(partial) < total:
        raise ConnectionError(f"The connection dropped after {_get_size(partial)} of {total} bytes")


def _open_url(url: str, remote: RemoteFile, start: int) -> tuple[HTTPResponse, int, int | None]:
    """Return the response, the offset of its first byte, and the size of the whole file."""
    headers = {"User-Agent": "dualcap"} | ({"Range": f"bytes={start}-"} if start else {})
    request = Request(_strip_credentials(url), headers=headers)
    credentials = CREDENTIALS_PATTERN.search(url)
    if credentials:  # not forwarded on a redirect
        token = base64.b64encode(unquote_to_bytes(credentials[0].removesuffix("@"))).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    response = urlopen(request, timeout=TIMEOUT_SECONDS)
    if response.status != 206:  # the server ignores Range, and sends the whole file
        start = 0
    starts_with_tag = not start and response.peek(1).startswith(b"<")
    if response.headers.get_content_type() == "text/html" or starts_with_tag:
        raise _PermanentError("the response is HTML. Check for a proxy or a login page")
    total = remote.size if response.length is None else start + response.length
    if remote.size not in (None, total):
        raise _PermanentError(f"the remote file has {total} bytes, not {remote.size}")
    return response, start, total


def _strip_credentials(url: str) -> str:
    return CREDENTIALS_PATTERN.sub("", url)


def _get_partial_path(target: Path) -> Path:
    return target.with_name(f"{target.name}.partial")


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
