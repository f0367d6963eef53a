import base64
import errno
import hashlib
import random

import pytest

from pipeline.common.downloads import RemoteFile, check_urls, download_file
from pipeline.common.errors import DualcapError

# The second half starts like a web page.
CONTENT = (
    b"PK" + random.Random(0).randbytes(1_499_998) + b"<" + random.Random(1).randbytes(1_499_999)
)
HALF = len(CONTENT) // 2


@pytest.fixture
def remote(server):
    server.files["a.zip"] = CONTENT
    return RemoteFile([f"{server.url}/a.zip"], len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        ([], [0]),
        (["no length"], [0]),
        (["disconnect"], [0, HALF]),
        (["disconnect, no length"], [0, HALF]),
        (["disconnect", "no range"], [0, HALF]),
        ([503, 429, "disconnect", 500], [0, 0, 0, HALF, HALF]),
        (["disconnect"] * 4, [0, 1_500_000, 2_250_000, 2_625_000, 2_812_500]),
    ],
)
def test_download_resumes_after_transient_errors(
    server, remote, tmp_path, faults, expected_offsets
):
    server.faults["a.zip"] = faults
    for _ in range(2):
        assert download_file(remote, tmp_path / "a.zip").read_bytes() == CONTENT
    assert [offset for _, offset in server.requests] == expected_offsets


@pytest.mark.parametrize(
    ("faults", "message", "resume_offset"),
    [
        (["html"], "the response is HTML", HALF),
        (["html without content type"], "the response is HTML", HALF),
        ([503] * 2, "503", HALF),
        ([403], "403", HALF),
        (["corrupt"], "corrupt and was deleted: its SHA-256", 0),
    ],
)
def test_download_reports_a_permanent_error_and_resumes_on_rerun(
    server, remote, tmp_path, faults, message, resume_offset
):
    server.faults["a.zip"] = ["disconnect", *faults]
    with pytest.raises(DualcapError, match=message):
        download_file(remote, tmp_path / "a.zip")
    assert not (tmp_path / "a.zip").exists()
    assert download_file(remote, tmp_path / "a.zip").read_bytes() == CONTENT
    assert server.requests[-1] == ("a.zip", resume_offset)


def test_download_without_a_known_size_discards_a_stale_partial_file(server, remote, tmp_path):
    (tmp_path / "a.zip.partial").write_bytes(CONTENT + b"of another file")
    server.faults["a.zip"] = [None, "disconnect"]
    assert download_file(RemoteFile(remote.urls), tmp_path / "a.zip").read_bytes() == CONTENT


def test_urls_are_tried_in_order(server, remote, tmp_path):
    server.files["b.zip"] = b"PK another file"
    invalid_urls = [f"{server.url}/missing.zip", f"{server.url}/b.zip"]
    reasons = check_urls(remote._replace(urls=invalid_urls))
    assert "404" in reasons and "has 15 bytes, not 3000000" in reasons
    remote = remote._replace(urls=invalid_urls + remote.urls)
    assert check_urls(remote) is None
    assert download_file(remote, tmp_path / "a.zip").read_bytes() == CONTENT


def test_insufficient_disk_space_is_reported_before_any_request(server, remote, tmp_path):
    with pytest.raises(DualcapError, match=r"GB free\. Free some space"):
        download_file(remote._replace(size=10**18), tmp_path / "a.zip")
    assert server.requests == []


def test_credentials_are_sent_and_never_logged(server, tmp_path, capsys):
    url = server.url.replace("//", "//me:s3%2Fcr@t@")
    server.files["v@1/a.zip"] = b"content"
    assert (
        download_file(RemoteFile([f"{url}/v@1/a.zip"]), tmp_path / "a.zip").read_bytes()
        == b"content"
    )
    assert server.authorization_headers == [f"Basic {base64.b64encode(b'me:s3/cr@t').decode()}"]
    missing = RemoteFile([f"{url}/b.zip"])
    with pytest.raises(DualcapError, match="404") as error:
        download_file(missing, tmp_path / "b.zip")
    assert "me:" not in f"{error.value} {check_urls(missing)} {capsys.readouterr()}"


def test_disk_full_error_is_not_retried(server, remote, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfileobj", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        download_file(remote, tmp_path / "a.zip")
    assert len(server.requests) == 1
