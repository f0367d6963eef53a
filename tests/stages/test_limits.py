"""Oversized input and raise_memory_error resources produce an error message, not a traceback."""

import errno
import io
import resource
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
import torch
from PIL import Image

from pipeline.images.decoding import decode_image
from pipeline.images.readers import create_coco_reader
from stages.common.command import format_error
from tests.support.imports import ROOT
from tests.support.training import create_trainer

READ_IMAGE = "decode_image(read_image_bytes(path))"
READ_CAPTIONS = "read_captions(path, ColumnParams())"
PROGRAM_TEMPLATE = """
from pathlib import Path
from pipeline.common.limits import read_image_bytes
from pipeline.datasets.captions.reader import read_captions
from pipeline.datasets.params import ColumnParams
from pipeline.images.decoding import decode_image
from stages.common.command import run_command
from stages.common.yaml_io import read_yaml
def main(path: Path): {statement}
run_command(main)"""


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(5 * 10**9)


def write_oversized_png(path):
    buffer = io.BytesIO()
    Image.new("1", (1, 1)).save(buffer, "PNG")
    png = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def write_nested_lists(path):
    path.write_text("[" * 10**6)


def write_long_caption(path):
    path.write_text("image,caption\na.jpg," + "word " * 10**4)


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write_file", "name", "statement", "message"),
    [
        (write_sparse_file, "a.jpg", READ_IMAGE, "the limit is 1000000000"),
        (write_oversized_png, "a.png", READ_IMAGE, "exceeds limit"),
        (write_sparse_file, "a.csv", READ_CAPTIONS, "the limit is 4000000000"),
        (write_nested_lists, "a.json", READ_CAPTIONS, "not valid JSON"),
        (write_long_caption, "a.csv", READ_CAPTIONS, "longer than 20000"),
        (write_nested_lists, "params.yaml", "read_yaml(path)", "not valid YAML"),
    ],
)
def test_oversized_input_is_rejected_under_resource_limits(
    tmp_path, write_file, name, statement, message
):
    write_file(tmp_path / name)
    command = [sys.executable, "-c", PROGRAM_TEMPLATE.format(statement=statement), tmp_path / name]
    result = subprocess.run(
        command, cwd=ROOT, preexec_fn=set_resource_limits, capture_output=True, text=True
    )
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr


def test_oversized_zip_member_is_not_decompressed(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "val2014.zip", "w") as archive:
        archive.writestr("val2014/a.jpg", b"small")
        archive.getinfo("val2014/a.jpg").file_size = 2 * 10**9
    monkeypatch.setenv("DUALCAP_COCO", str(tmp_path))
    with pytest.raises(OSError, match="has 2000000000 bytes"):
        create_coco_reader()("val2014/a.jpg")


def test_full_disk_is_reported_and_preserves_the_last_checkpoint(tmp_path):
    path = tmp_path / "run"
    create_trainer(path, max_epochs=1).run()
    expected_content = path.read_bytes()
    (tmp_path / "run.partial").symlink_to("/dev/full")
    with pytest.raises((OSError, RuntimeError)) as error_info:
        create_trainer(path).run()
    assert "The disk is full" in format_error(error_info.value)
    assert path.read_bytes() == expected_content


def test_resource_errors_have_hints_and_bugs_do_not():
    with pytest.raises(RuntimeError) as error_info:
        torch.empty(2**60, dtype=torch.uint8)
    assert "increase xe.accumulation" in format_error(error_info.value)
    assert "increase xe.accumulation" in format_error(MemoryError())
    assert "another directory" in format_error(
        OSError(errno.EROFS, "Read-only file system", ".work")
    )
    assert format_error(KeyError("bug")) is None


def test_memory_error_is_not_reported_as_a_corrupt_image(monkeypatch):
    def raise_memory_error(_):
        raise MemoryError

    monkeypatch.setattr(Image, "open", raise_memory_error)
    with pytest.raises(MemoryError):
        decode_image(b"")
