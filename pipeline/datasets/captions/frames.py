"""Excel workbooks and Parquet files, read by pandas."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from ...common.errors import DualcapError
from ..params import ColumnParams
from .columns import Row
from .splits import parse_split_name
from .tables import find_layout, parse_table


def read_parquet_rows(path: Path) -> Iterator[Row]:
    """Read a Parquet file. A named index counts as a column."""
    try:
        frame = pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise DualcapError(f"{path} is not a readable Parquet file: {error}") from None
    frame = frame.reset_index(drop=frame.index.name is None, allow_duplicates=True)
    header = tuple(map(str, frame.columns))
    for row_number, cells in enumerate(frame.to_numpy(dtype=object, na_value=None).tolist(), 1):
        yield Row(f"{path}, row {row_number}", header, cells)


def read_workbook_rows(path: Path, params: ColumnParams) -> Iterator[Row]:
    """Read the one sheet that has caption columns, or one sheet for each split."""
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (ValueError, KeyError, SyntaxError, OSError, BadZipFile) as error:
        raise DualcapError(f"{path} is not a readable Excel workbook: {error}") from None
    # As CSV, a sheet follows the same rules for titles, headers and lists in cells.
    texts = {
        str(name): frame.to_csv(header=False, index=False, lineterminator="\n")
        for name, frame in sheets.items()
        if not frame.empty
    }
    sources = {name: f"{path}, sheet {name!r}" for name in texts}
    names = [
        name
        for name, text in texts.items()
        if parse_split_name(name) or find_layout(text, sources[name], params)
    ] or list(texts)[:1]
    if len(names) > 1 and not all(map(parse_split_name, names)):
        raise DualcapError(
            f"{path} has captions on several sheets: {', '.join(map(repr, names))}. Keep one, or "
            "name them train, val and test."
        )
    for name in names:
        split = parse_split_name(name) if len(names) > 1 else None
        for row in parse_table(texts[name], sources[name], params):
            yield row._replace(split=split or "")
