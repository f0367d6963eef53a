"""Parse delimited text: CSV, TSV, and tables separated by semicolons, pipes or spaces."""

import ast
import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from ...common.errors import DualcapError
from ...images.decoding import has_image_suffix
from ..params import ColumnParams
from .columns import DEFAULT_HEADER, Row, create_columns_error, find_columns
from .records import iterate_lines

DELIMITERS = "\t,;|"
MAX_TITLE_LINES = 20
STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


class Layout(NamedTuple):
    delimiter: str
    header: tuple[str, ...]
    first_caption_index: int
    first_line_index: int
    """The index of the first line of data."""


def parse_table(text: str, source: str, params: ColumnParams) -> Iterator[Row]:
    """Yield the data rows of a table, each padded_cells to the length of its header."""
    layout = find_layout(text, source, params)
    if layout is None:
        raise create_columns_error(*next(iterate_lines(text, source), (source, "")), params)
    header = layout.header
    # pandas writes its index as leading columns with no name.
    index_column_count = next(index for index, name in enumerate(header) if name)
    for location, cells in _split_rows(text, source, layout):
        if not any(cells) or tuple(cells) == header:  # concatenated files repeat the header
            continue
        unnamed_cells = (cell for name, cell in zip_longest(header, cells) if not name)
        if any(islice(unnamed_cells, index_column_count, None)):
            raise DualcapError(
                f"{location} has more cells than the header has names. Put a caption containing "
                f"{layout.delimiter!r} in double quotes, or name the extra column."
            )
        if 1 < len(cells) <= layout.first_caption_index:
            cells = _restore_delimiter(cells, layout, location)
        padded_cells = [*map(_parse_list_cell, cells), *[""] * len(header)]
        yield Row(location, header, padded_cells[: len(header)])


def find_layout(text: str, source: str, params: ColumnParams) -> Layout | None:
    """Find the header below any title lines. Without one, a row is an image and its caption."""
    first_lines = [line[:65536] for line in text.split("\n", MAX_TITLE_LINES + 1)]
    first_row = next(filter(str.strip, first_lines), "")
    headerless_layout = (
        _find_headerless_layout(first_row, text) if params == ColumnParams() else None
    )
    if headerless_layout and has_image_suffix(
        _split_line(first_row, headerless_layout.delimiter)[0]
    ):
        return headerless_layout
    for line_number, line in enumerate(first_lines[: MAX_TITLE_LINES + 1], 1):
        for delimiter in DELIMITERS:
            header = tuple(_split_line(line, delimiter))
            if columns := find_columns(header, params, f"{source}, line {line_number}"):
                return Layout(delimiter, header, columns.captions[0], line_number)
    return headerless_layout


def _find_headerless_layout(first_row: str, text: str) -> Layout | None:
    def is_image_name(cell: str) -> bool:
        return has_image_suffix(cell) or bool(
            re.fullmatch(r"[\w./\\-]+", cell) and re.search(r"\d", cell)
        )

    for delimiter in DELIMITERS:
        cells = _split_line(first_row, delimiter)
        if len(cells) > 1 and is_image_name(cells[0]):
            return Layout(delimiter, DEFAULT_HEADER, 1, 0)
    # Any prose has spaces, so every line must start with an image name.
    if " " in first_row and all(
        is_image_name(line.split()[0]) for _, line in iterate_lines(text, "")
    ):
        return Layout(" ", DEFAULT_HEADER, 1, 0)
    return None


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.strip().split(maxsplit=1)
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _split_rows(text: str, source: str, layout: Layout) -> Iterator[tuple[str, list[str]]]:
    """Parse each row independently, so that a stray quote affects no other row."""
    lines = text.split("\n")
    index = layout.first_line_index
    while index < len(lines):
        location = f"{source}, line {index + 1}"
        try:
            cells, line_count = _parse_row(lines, index, layout.delimiter)
        except csv.Error as error:
            if layout.delimiter in ",;":
                raise DualcapError(
                    f"{location} has a quote that does not enclose a whole cell ({error}). Write "
                    'a caption\'s own quotes twice, as in "A ""stop"" sign".'
                ) from None
            # Scripts join cells with tabs or pipes without quoting, so the quote is caption text.
            cells = [unquote_cell(cell) for cell in lines[index].split(layout.delimiter)]
            line_count = 1
        yield location, cells
        index += line_count


def _parse_row(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the row at index `start`, and how many lines it spans."""
    if delimiter == " ":
        return _split_line(lines[start], delimiter), 1
    remaining_lines = (lines[index].rstrip(" ") + "\n" for index in range(start, len(lines)))
    reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    cells = [cell.strip() for cell in next(reader)]
    # An unbalanced quote that a later row closes would merge the rows in between into one cell.
    for line in (line for cell in cells for line in cell.split("\n")[1:]):
        if delimiter in line and (
            delimiter in "\t|" or any(map(has_image_suffix, line.split(delimiter)))
        ):
            raise csv.Error("a quoted cell extends into the next row")
    return cells, reader.line_num


def unquote_cell(cell: str) -> str:
    """Remove the quotes that a spreadsheet puts around a whole cell, and no others."""
    match = '"' in cell and QUOTED_CELL.fullmatch(cell.strip())
    return (match[1].replace('""', '"') if match else cell).strip()


def _restore_delimiter(cells: list[str], layout: Layout, location: str) -> list[str]:
    """Separate a caption's number from its text, as one row of Flickr30k's results.csv needs."""
    match = re.fullmatch(r"(\d+)\s{2,}(\S.*)", cells[-1])
    if match and len(cells) == layout.first_caption_index == len(layout.header) - 1:
        return [*cells[:-1], *match.groups()]
    raise DualcapError(
        f"{location} has {len(cells)} cells and no caption; the header has {len(layout.header)}. "
        f"Add the missing {layout.delimiter!r}, or remove the row."
    )


def _parse_list_cell(cell: str) -> object:
    """Parse the list, tuple or NumPy array (which has no commas) that pandas writes in a cell."""
    if re.fullmatch(r"""[\[(]\s*(['"]|(nan|None|null)\b).*[\])]""", cell, re.DOTALL):
        with suppress(ValueError, SyntaxError, RecursionError):
            tree = ast.parse(re.sub(rf"({STRING_LITERAL})(\s*,)?", r"\1,", cell), mode="eval").body
            if isinstance(tree, ast.List | ast.Tuple):  # a name in it is nan or null
                return [ast.literal_eval(node) for node in tree.elts if type(node) is not ast.Name]
    return cell
