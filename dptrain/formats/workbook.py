"""An xlsx sheet as a grid."""

import datetime
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.formats import grid_from_rows, typed_columns, unpacking
from dptrain.formats.grid import Grid, Row, find_name
from dptrain.formats.header import Expected
from dptrain.formats.merges import Merges, Range

# Finds a percent sign in a cell's number format. One in quotes or after a backslash is only text.
_PERCENT = re.compile(r"[0#?] ?%")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_MARKS = {
    int: typed_columns.NUMBER_CELL,
    float: typed_columns.NUMBER_CELL,
    str: typed_columns.TEXT_CELL,
    type(None): typed_columns.NO_CELL,
}


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is an office document. Other zip archives are unpacked before."""
    return start.startswith(b"PK\x03\x04")


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The table in dataset.sheet, or in the first sheet. A formula gives its saved result."""
    with unpacking.opened(path) as stream:
        content = stream.read()
    findings: list[str] = []
    marks: dict[int, bytes] = {}  # by row, the type of each cell
    with _faults(path):
        book = _load(io.BytesIO(content), results=False)
        sheet = book[_choose(path, [each.title for each in book.worksheets], config.sheet, findings)]
        merges = Merges(_merged_ranges(sheet) if expected.merges else ())
    try:
        grid = grid_from_rows.arrange(
            path, merges.down(_rows(path, sheet, content, marks)), None, expected, merges
        )
    except DptrainError as error:  # the note, if any, says that there are other sheets
        raise DptrainError("\n".join([str(error), *findings])) from error
    width = len(grid.columns)
    padded = (
        marks.get(line, b"")[:width].ljust(width, bytes([typed_columns.NO_CELL]))
        for line in grid.lines.tolist()
    )
    table = np.frombuffer(b"".join(padded), np.uint8).reshape(len(grid), width)
    columns = list(map(typed_columns.by_majority, grid.columns, table.T)) if len(grid) else grid.columns
    return replace(grid, columns=columns, findings=findings + grid.findings)


@contextmanager
def _faults(path: Path) -> Iterator[None]:
    try:
        yield
    except DptrainError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DptrainError(
            f"cannot read {path} as an xlsx workbook: {brief(error)}; save it as .xlsx or CSV"
        ) from error


def _rows(path: Path, sheet: Any, content: bytes, marks: dict[int, bytes]) -> Iterator[Row]:
    """The row number and the cells as text of each row. The types of the cells are added to `marks`."""
    with _faults(path):
        results = _results(io.BytesIO(content), sheet.title)  # a second pass, started at the first formula
        sheet.reset_dimensions()  # some programs record wrong ones, which would cut rows off
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if any(cell.data_type == "f" for cell in cells):
                saved = next(row for at, row in results if at == number)
                _check_computed(path, cells, saved)
                cells = saved
            if cells:
                marks[number] = bytes(
                    _MARKS.get(type(cell.value), typed_columns.OTHER_CELL) for cell in cells
                )
            yield number, [_text(cell) for cell in cells]


def _merged_ranges(sheet: Any) -> Iterator[Range]:
    """openpyxl's streaming mode hides merges, and its other mode makes an object of each cell in them."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as stream:
        rest = b""
        while block := stream.read(1 << 20):
            tags, _, rest = (rest + block).rpartition(b">")
            for reference in _MERGED.findall(tags) if b"mergeCell" in tags else ():
                left, top, right, bottom = range_boundaries(reference.decode())
                yield Range(top, bottom, left - 1, right - 1)


def _load(stream: IO[bytes], results: bool) -> Any:
    import openpyxl  # slow to import, and most tables are not workbooks

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which are not used
        return openpyxl.load_workbook(stream, read_only=True, data_only=results)


def _results(stream: IO[bytes], name: str) -> Iterator[tuple[int, Any]]:
    sheet = _load(stream, results=True)[name]
    sheet.reset_dimensions()
    yield from enumerate(sheet.iter_rows(), 1)


def _choose(path: Path, names: list[str], wanted: str | None, findings: list[str]) -> str:
    if wanted is None:
        if len(names) > 1:
            findings.append(
                f"{path}: read the sheet {names[0]!r} of {len(names)}; dataset.sheet picks another"
            )
        return names[0]
    found = find_name(names, wanted)
    if found is None:
        raise DptrainError(f"dataset.sheet={wanted}: the sheets of {path} are {', '.join(names)}")
    return names[found]


def _check_computed(path: Path, cells: Any, saved: Any) -> None:
    for cell, result in zip(cells, saved, strict=True):
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            raise DptrainError(
                f"{path}, cell {cell.coordinate}: a formula has no saved result; open the file in a "
                "spreadsheet program and save it"
            )


def _text(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float) and _PERCENT.search(cell.number_format or ""):
        return f"{Decimal(repr(value)).scaleb(2):f}%"  # as shown, and as the sheet would be saved in a CSV
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)
