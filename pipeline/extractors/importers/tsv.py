"""Feature files in TSV, with one line per image: the layouts of VinVL, Oscar and Bottom-up."""

import base64
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import DualcapError
from ...common.progress import log
from ...features.shards import ImageFeatures
from ..common.base import normalize_boxes
from .hdf5 import normalize_pixel_boxes

MAX_LINE_BYTES = 2**27  # 100 regions take about 1 MB
GEOMETRY_WIDTH = 6
"""The values that follow each region's features, in 0-1: xyxy, then the sides in either order."""
LAYOUT_BY_COLUMN_COUNT = {2: "oscar", 3: "vinvl", 6: "bottom-up"}
VINVL_PREDICTIONS_LAYOUT = "vinvl-predictions"  # the official extractor's predictions.tsv
MAX_LEADING_DAMAGED_ROWS = 3
LOG_INTERVAL_LINES = 20_000


class TsvFile:
    def __init__(self, path: Path) -> None:
        """Detect the file's layout. Raise ValueError if it has none of the known layouts."""
        self.path = path
        # An image without boxes has no feature width, and a damaged row may have a duplicate.
        errors: list[ValueError] = []
        for _, fields in self._read_lines():
            self.layout = _detect_layout(fields)
            try:
                arrays = _parse_line(fields, self.layout, None)
                if arrays:
                    self._empty_arrays = {name: array[:0] for name, array in arrays.items()}
                    return
            except ValueError as error:
                errors.append(error)
            if len(errors) > MAX_LEADING_DAMAGED_ROWS:
                break
        raise errors[0] if errors else ValueError("no image in it has a box")

    def list_entries(self) -> Iterator[tuple[str, int]]:
        """Yield each image's id, and its byte offset for `read_entry`."""
        for line_count, (offset, fields) in enumerate(self._read_lines(max_splits=1), 1):
            if line_count % LOG_INTERVAL_LINES == 0:
                log(f"{self.path.name}: {line_count} images indexed")
            yield fields[0].decode(errors="replace").strip(), offset

    def read_entry(self, offset: int, image_size: tuple[float, float] | None) -> ImageFeatures:
        """Read an image's arrays. VinVL's predicted boxes are in pixels and need `image_size`."""
        with self.path.open("rb") as file:
            file.seek(offset)
            fields = _strip_line(file.readline()).split(b"\t")
        arrays = _parse_line(fields, self.layout, image_size)
        if arrays is None and image_size and self.layout == VINVL_PREDICTIONS_LAYOUT:
            return self._empty_arrays | {"boxes": np.zeros((0, 4), np.float32)}
        return arrays or self._empty_arrays

    def _read_lines(self, max_splits: int = -1) -> Iterator[tuple[int, list[bytes]]]:
        """Yield the byte offset and the fields of each line that is neither blank nor a header."""
        with self.path.open("rb", buffering=2**20) as file:
            offset = 0
            while line := file.readline(MAX_LINE_BYTES):
                if len(line) == MAX_LINE_BYTES:
                    raise DualcapError(f"{self.path} has a line of over {MAX_LINE_BYTES} bytes.")
                stripped_line = _strip_line(line)
                if stripped_line and not stripped_line.startswith(b"image_id\t"):
                    yield offset, stripped_line.split(b"\t", max_splits)
                offset += len(line)


def _strip_line(line: bytes) -> bytes:
    """Remove a BOM and white space, but not the tabs of empty arrays after a region count of 0."""
    line = line.removeprefix(BOM_UTF8)
    stripped_line = line.strip()
    return line.strip(b" \r\n") if stripped_line.endswith(b"\t0") else stripped_line


def _detect_layout(fields: list[bytes]) -> str:
    """Return the name of a line's layout, or an empty string."""
    if len(fields) == 2 and re.match(rb'\[|\{\s*"(objects|relations)"', fields[1]):
        return VINVL_PREDICTIONS_LAYOUT
    return LAYOUT_BY_COLUMN_COUNT.get(len(fields), "")


def _parse_line(
    fields: list[bytes], layout: str, image_size: tuple[float, float] | None
) -> ImageFeatures | None:
    """Return a line's arrays, or None for an image without boxes."""
    if not layout or _detect_layout(fields) != layout:
        raise ValueError(f"it has {len(fields)} columns")
    if layout == VINVL_PREDICTIONS_LAYOUT:
        return _parse_predictions(json.loads(fields[1]), image_size)
    if layout == "bottom-up":
        return _parse_bottom_up(fields)
    if layout == "oscar":
        entry = json.loads(fields[1])
        if not isinstance(entry, dict) or not {"features", "num_boxes"} <= entry.keys():
            raise ValueError("its JSON has no `features` and `num_boxes`")
        return _split_geometry(_decode_array(entry["features"].encode(), entry["num_boxes"]))
    _, region_count, encoded_array = fields
    return _split_geometry(_decode_array(encoded_array, region_count))


def _parse_bottom_up(fields: list[bytes]) -> ImageFeatures | None:
    _, width, height, region_count, encoded_boxes, encoded_features = fields
    image_size = (float(width), float(height))
    if min(image_size) <= 0:
        raise ValueError(f"its image size {image_size} is not positive")
    boxes = _decode_array(encoded_boxes, region_count)
    features = _decode_array(encoded_features, region_count)
    if not len(boxes):
        return None
    return {"features": features, "boxes": normalize_boxes(boxes, image_size)}


def _split_geometry(array: NDArray[Any]) -> ImageFeatures | None:
    """Split `array` [regions, width + GEOMETRY_WIDTH] into features and boxes."""
    if not len(array):
        return None
    features, boxes, sides = np.split(array, [-GEOMETRY_WIDTH, -2], axis=1)
    # In a file without the geometry, the last feature values would be misread as a box.
    expected_sides = boxes[:, 2:] - boxes[:, :2]
    if not features.size or not any(
        np.allclose(expected_sides, ordered, atol=0.05) for ordered in (sides, sides[:, ::-1])
    ):
        raise ValueError("its rows do not end in a box and that box's width and height")
    return {"features": features, "boxes": normalize_boxes(boxes, (1, 1))}


def _parse_predictions(entry: Any, image_size: tuple[float, float] | None) -> ImageFeatures | None:
    """Parse the objects of scene_graph_benchmark. Their boxes need `image_size`."""
    try:
        regions = entry["objects"] if isinstance(entry, dict) else entry
        if not regions:
            return None
        features = [_decode_array(region["feature"].encode(), 1) for region in regions]
        arrays = {"features": np.concatenate(features)}
        boxes = np.array([region["rect"] for region in regions], np.float32)
        boxes = boxes.reshape(len(regions), 4)
        if "conf" in regions[0]:
            arrays["scores"] = np.array([region["conf"] for region in regions], np.float32)
    except (KeyError, TypeError, AttributeError):
        raise ValueError(
            "its objects lack `rect` or `feature`. Extract with TEST.OUTPUT_FEATURE True, and "
            "both in TEST.TSV_SAVE_SUBSET"
        ) from None
    if image_size:
        arrays["boxes"] = normalize_pixel_boxes(boxes, image_size)
    return arrays


def _decode_array(encoded: bytes, row_count: bytes | int) -> NDArray[Any]:
    """Decode base64 of little-endian float32 to an array [row_count, width]."""
    if encoded.startswith(b"b'"):  # Python 3's csv module writes the repr of bytes
        encoded = encoded[2:-1]
    values = np.frombuffer(base64.b64decode(encoded), "<f4")
    return values.reshape(int(row_count), -1 if int(row_count) else 0)
