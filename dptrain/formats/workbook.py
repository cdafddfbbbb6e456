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
from typing import Any

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.findings.about_files import FirstSheetRead
from dptrain.formats import grid_from_rows, unpacking
from dptrain.formats.grid import Grid, Row, find_name
from dptrain.formats.header import Expected
from dptrain.formats.merges import Merges
from dptrain.formats.typed_columns import (
    NO_CELL,
    NUMBER_CELL,
    OTHER_CELL,
    TEXT_CELL,
    by_majority,
    datetime_text,
)

# Finds a percent sign in a cell's number format. One in quotes or after a backslash is only text.
_PERCENT = re.compile(r"[0#?] ?%")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_CELL_TYPES = {int: NUMBER_CELL, float: NUMBER_CELL, str: TEXT_CELL, type(None): NO_CELL}


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is an office document. Other zip archives are unpacked before."""
    return start.startswith(b"PK\x03\x04")


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The table in dataset.sheet, or in the first sheet. A formula gives its saved result."""
    with unpacking.opened(path) as stream:
        content = stream.read()
    with _faults_named(path):
        book = _load(content, saved_results=False)
        titles = [sheet.title for sheet in book.worksheets]
        sheet = book[_chosen_title(path, titles, config.sheet)]
        merges = Merges(_merged_ranges(sheet)) if expected.merges else Merges()
    has_other_sheets = config.sheet is None and len(titles) > 1
    rows = _SheetRows(path, sheet, content)
    try:
        grid = grid_from_rows.arrange(
            path, merges.down(rows), separator=None, expected=expected, merges=merges
        )
    except DptrainError as error:
        if not has_other_sheets:
            raise
        raise DptrainError(
            f"{error}\n{path}: read the sheet {sheet.title!r} of {len(titles)}; dataset.sheet picks another"
        ) from error
    if has_other_sheets:
        grid = replace(grid, findings=(FirstSheetRead(path, sheet.title, len(titles)), *grid.findings))
    return replace(grid, columns=list(map(by_majority, grid.columns, rows.cell_types(grid).T)))


class _SheetRows:
    """The rows of a sheet as text. The types of their cells are kept on the way."""

    def __init__(self, path: Path, sheet: Any, content: bytes) -> None:
        self._path = path
        self._sheet = sheet
        self._content = content
        self._types_by_row: dict[int, bytes] = {}

    def __iter__(self) -> Iterator[Row]:
        with _faults_named(self._path):
            saved_rows = self._saved_rows()
            for number, cells in _numbered_rows(self._sheet):
                if any(cell.data_type == "f" for cell in cells):
                    saved = next(row for saved_number, row in saved_rows if saved_number == number)
                    _refuse_uncomputed(self._path, cells, saved)
                    cells = saved
                if cells:
                    types = (_CELL_TYPES.get(type(cell.value), OTHER_CELL) for cell in cells)
                    self._types_by_row[number] = bytes(types)
                yield number, [_text(cell) for cell in cells]

    def cell_types(self, grid: Grid) -> np.ndarray:
        """[rows, columns]: the type of each cell of the grid that was made of these rows."""
        width = len(grid.columns)
        rows = (self._types_by_row.get(number, b"") for number in grid.lines.tolist())
        padded = b"".join(types[:width].ljust(width, bytes([NO_CELL])) for types in rows)
        return np.frombuffer(padded, np.uint8).reshape(len(grid), width)

    def _saved_rows(self) -> Iterator[tuple[int, Any]]:
        """A second pass, with results in place of formulas. It starts only when a formula is met."""
        yield from _numbered_rows(_load(self._content, saved_results=True)[self._sheet.title])


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except DptrainError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DptrainError(
            f"cannot read {path} as an xlsx workbook: {brief(error)}; save it as .xlsx or CSV"
        ) from error


def _load(content: bytes, saved_results: bool) -> Any:
    import openpyxl  # slow to import, and most tables are not workbooks

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which are not used
        return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=saved_results)


def _numbered_rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs record wrong ones, which would cut rows off
    return enumerate(sheet.iter_rows(), start=1)


def _merged_ranges(sheet: Any) -> Iterator[Any]:
    """The sheet's merged ranges, from its XML.

    openpyxl lists them only if it loads the whole workbook. It then makes an object of each cell that they
    cover, which for whole rows or columns are millions, and erases any value that is stored in those cells.
    """
    from openpyxl.worksheet.cell_range import CellRange

    with sheet._get_source() as stream:
        rest = b""
        while block := stream.read(1 << 20):
            whole_tags, _, rest = (rest + block).rpartition(b">")
            if b"mergeCell" in whole_tags:
                yield from (CellRange(reference.decode()) for reference in _MERGED.findall(whole_tags))


def _chosen_title(path: Path, titles: list[str], wanted: str | None) -> str:
    position = 0 if wanted is None else find_name(titles, wanted)
    if position is None:
        raise DptrainError(f"dataset.sheet={wanted}: the sheets of {path} are {', '.join(titles)}")
    return titles[position]


def _refuse_uncomputed(path: Path, cells: Any, saved: Any) -> None:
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
        return datetime_text(value)
    return "" if value is None else str(value)
