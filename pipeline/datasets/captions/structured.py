"""JSON: COCO's annotations, Karpathy's splits, and lists, lines or mappings of objects."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...common.errors import DualcapError
from ..params import ColumnParams
from .columns import Row, convert_cell, find_columns
from .records import SPLIT_NAMES, iterate_lines, load_json


def parse_json(text: str, source: str, params: ColumnParams) -> Iterator[Row]:
    """Parse one JSON document or JSON Lines: files of either kind have either suffix."""
    try:
        document = load_json(text, source)
    except DualcapError as error:
        cause = error.__cause__
        if not isinstance(cause, json.JSONDecodeError) or cause.msg != "Extra data":
            raise
        lines = iterate_lines(text, source)
        return (_create_row(load_json(line, location), location) for location, line in lines)
    return _parse_document(document, source, params)


def _parse_document(document: object, source: str, params: ColumnParams) -> Iterator[Row]:
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield _create_row(item, f"{source}, item {number}")
        return
    document = _require_object(document, source)
    table_keys = [key for key, value in document.items() if _is_object_list(value)]
    if "annotations" in document:
        yield from _parse_coco(document, source)
    elif "images" in table_keys and "sentences" in document["images"][0]:
        yield from parse_karpathy(document, source)
    elif any(key.lower() in SPLIT_NAMES for key in table_keys):
        for key in table_keys:
            for row in _parse_document(document[key], f"{source}, {key}", params):
                yield row._replace(split=key)
    elif len(table_keys) == 1 or "data" in table_keys:  # the rows, beside metadata
        key = "data" if "data" in table_keys else table_keys[0]
        yield from _parse_document(document[key], f"{source}, {key}", params)
    elif find_columns(list(document), params, source):
        yield _create_row(document, source)
    else:
        yield from _parse_mapping(document, source)


def _parse_mapping(document: dict[str, Any], source: str) -> Iterator[Row]:
    """Parse {image: value}. A value is a caption, an object, or a list of either."""
    for key, value in document.items():
        for item in value if _is_object_list(value) else [value]:
            fields = item if isinstance(item, dict) else {"caption": item}
            yield _create_row({"image_id": key} | fields, f"{source}, key {key!r}")


def parse_karpathy(document: dict[str, Any], source: str) -> Iterator[Row]:
    """Yield a row for each sentence of a Karpathy split file, such as dataset_coco.json."""
    for location, image in _iterate_objects(document, "images", source):
        file = _get_text(image, "filename", location)
        if directory := convert_cell(image.get("filepath"), location):
            file = f"{directory}/{file}"
        image_id = convert_cell(image.get("cocoid"), location)
        image_fields = {key: image[key] for key in image if key != "sentences"} | {"filename": file}
        for sentence_location, sentence in _iterate_objects(image, "sentences", location):
            fields = image_fields | sentence
            if isinstance(fields.get("tokens"), list):  # the words of one caption
                fields["tokens"] = " ".join(map(str, fields["tokens"]))
            yield Row(sentence_location, tuple(fields), list(fields.values()), image_id=image_id)


def _parse_coco(document: dict[str, Any], source: str) -> Iterator[Row]:
    images: dict[str, dict[str, Any]] = {}
    for location, image in _iterate_objects({"images": []} | document, "images", source):
        image_id = _get_text(image, "id", location)
        first_image = images.setdefault(image_id, image)
        if any(
            first_image.get(key) != image.get(key) for key in image if re.match("file|path", key)
        ):
            raise DualcapError(f"{location}: two images have the id {image_id}.")
    for location, annotation in _iterate_objects(document, "annotations", source):
        # Without `images`, the annotations are ordinary rows.
        if not images:
            yield _create_row(annotation, location)
            continue
        image_id = _get_text(annotation, "image_id", location)
        if image_id not in images:
            raise DualcapError(f"{location}: `images` has no id {image_id}.")
        image = images[image_id]
        yield _create_row(image | annotation, location)._replace(
            image_id=image_id,
            width=_parse_pixels(image.get("width")),
            height=_parse_pixels(image.get("height")),
        )


def _create_row(item: object, location: str) -> Row:
    fields = _require_object(item, location)
    return Row(location, tuple(fields), list(fields.values()))


def _is_object_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _iterate_objects(
    parent: dict[str, Any], key: str, location: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(parent.get(key), list):
        raise DualcapError(f"{location} should have a list named `{key}`.")
    for index, item in enumerate(parent[key]):
        item_location = f"{location}, {key}[{index}]"
        yield item_location, _require_object(item, item_location)


def _require_object(item: object, location: str) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise DualcapError(f"{location} should be an object, not {type(item).__name__}.")
    return item


def _get_text(item: dict[str, Any], key: str, location: str) -> str:
    if key not in item:
        raise DualcapError(f"{location} has no `{key}`. Its keys are: {', '.join(item)[:200]}.")
    return convert_cell(item[key], location)


def _parse_pixels(value: object) -> int | None:
    match = re.fullmatch(r"([0-9]{1,9})(\.0*)?", str(value))
    return int(match[1]) if match else None
