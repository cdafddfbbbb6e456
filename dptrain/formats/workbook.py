"""The sheets of an xlsx workbook as a grid."""

import datetime
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.formats import grid_from_rows, sheet_choice, unpacking, workbook_sizes
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import Grid, Row
from dptrain.formats.header import MAX_TITLE_ROWS, Expected
from dptrain.formats.joined_sheets import Sheet, joined
from dptrain.formats.merges import Merges
from dptrain.formats.size_limits import Allowance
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
# A number format of hours, minutes and seconds alone, which shows no date.
_CLOCK = re.compile(r"[^dy]*h[^dy]*|m+:s[^dy]*", re.IGNORECASE)
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_CELL_TYPES = {int: NUMBER_CELL, float: NUMBER_CELL, str: TEXT_CELL, type(None): NO_CELL}


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is an office document. Other zip archives are unpacked before."""
    return start.startswith(b"PK\x03\x04")


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The table in the sheets of dataset.sheet, or in the first sheet. A formula gives its saved result."""
    with unpacking.opened(path) as stream:
        content = stream.read()
    with _faults_named(path):
        workbook_sizes.check(path, content)
        book = _Book(path, content, expected)
    titles = book.titles
    chosen = sheet_choice.chosen_titles(path, titles, config.sheet, book.top_rows, expected)
    sheets = []
    for title in chosen:
        try:
            sheets.append(book.table(title))
        except DptrainError as error:
            if len(chosen) > 1:
                advice = f"that is in the sheet {title!r}; dataset.sheet can list the others"
            elif len(titles) > 1 and not as_list(config.sheet):
                advice = f"read the sheet {title!r} of {len(titles)}; dataset.sheet picks another"
            else:
                raise
            raise DptrainError(f"{error}\n{path}: {advice}") from error
    grid, cell_types = joined(sheets)
    about_others = sheet_choice.about_other_sheets(
        grid, titles, chosen, config.sheet, book.top_rows, expected
    )
    columns = list(map(by_majority, grid.columns, cell_types.T))
    return replace(grid, columns=columns, findings=(*about_others, *grid.findings))


class _Book:
    """A workbook, whose sheets share one allowance."""

    def __init__(self, path: Path, content: bytes, expected: Expected) -> None:
        self.path = path
        self.expected = expected
        self.allowance = Allowance.of(path)
        # It is loaded a second time, with results in place of formulas, only if a formula is met.
        self.loaded = cache(lambda saved_results: _load(content, saved_results))
        self.titles = [sheet.title for sheet in self.loaded(False).worksheets]
        if not self.titles:
            raise DptrainError(f"{path} is empty")

    def table(self, title: str) -> Sheet:
        """The table in one sheet."""
        with _faults_named(self.path):
            merges = Merges(_merged_ranges(self.loaded(False)[title]) if self.expected.merges else ())
        rows = _SheetRows(self, title)
        grid = grid_from_rows.arrange(
            self.path, merges.down(rows), None, self.expected, merges, allowance=self.allowance
        )
        return Sheet(title, grid, rows.cell_types(grid))

    def top_rows(self, title: str) -> list[list[str]]:
        """The sheet's first filled rows, among which its header would be."""
        with _faults_named(self.path):
            rows = islice(self.filled_rows(title, saved_results=False), MAX_TITLE_ROWS + 1)
            return [["" if cell.value is None else str(cell.value) for cell in cells] for _, cells in rows]

    def filled_rows(self, title: str, saved_results: bool) -> Iterator[tuple[int, Any]]:
        """The number and the cells of each row that has a value, up to its last one.

        Among `saved_results`, a formula may have no value. So those rows are given whole.
        """
        from openpyxl.cell.read_only import EMPTY_CELL

        sheet = self.loaded(saved_results)[title]
        sheet.reset_dimensions()  # some programs record wrong ones, which would cut rows off
        visited = 0  # cells, with the empty ones that openpyxl makes up to the left of a far one
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            if number > workbook_sizes.MAX_ROW_NUMBER:
                raise DptrainError(
                    f"{self.path} has a row numbered past the limit of {workbook_sizes.MAX_ROW_NUMBER:,}"
                )
            if not cells:
                continue
            visited += len(cells)
            self.allowance.check(cells=visited)
            used = [cell for cell in cells if cell is not EMPTY_CELL and cell.value is not None]
            if saved_results:
                yield number, cells
            elif used:
                yield number, cells[: used[-1].column]


class _SheetRows:
    """The rows of a sheet as text. The types of their cells are kept on the way."""

    def __init__(self, book: _Book, title: str) -> None:
        self._book = book
        self._title = title
        self._types_by_row: dict[int, bytes] = {}

    def __iter__(self) -> Iterator[Row]:
        book = self._book
        with _faults_named(book.path):
            saved_rows = book.filled_rows(self._title, saved_results=True)
            previous = 0
            for number, cells in book.filled_rows(self._title, saved_results=False):
                yield from ((blank, []) for blank in range(previous + 1, number))
                previous = number
                if any(cell.data_type == "f" for cell in cells):
                    saved = next(row for saved_number, row in saved_rows if saved_number == number)
                    _refuse_uncomputed(book.path, cells, saved[: len(cells)])
                    cells = saved[: len(cells)]
                types = (_CELL_TYPES.get(type(cell.value), OTHER_CELL) for cell in cells)
                self._types_by_row[number] = bytes(types)
                yield number, [_text(cell, book.expected.first_reading) for cell in cells]

    def cell_types(self, grid: Grid) -> np.ndarray:
        """[rows, columns]: the type of each cell of the grid that was made of these rows."""
        width = len(grid.columns)
        rows = (self._types_by_row.get(number, b"") for number in grid.lines.tolist())
        padded = b"".join(types[:width].ljust(width, bytes([NO_CELL])) for types in rows)
        return np.frombuffer(padded, np.uint8).reshape(len(grid), width)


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
        return openpyxl.load_workbook(
            io.BytesIO(content), read_only=True, data_only=saved_results, keep_links=False
        )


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


def _refuse_uncomputed(path: Path, cells: Any, saved: Any) -> None:
    for cell, result in zip(cells, saved, strict=True):
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            raise DptrainError(
                f"{path}, cell {cell.coordinate}: a formula has no saved result; open the file in a "
                "spreadsheet program and save it"
            )


def _text(cell: Any, first_reading: bool) -> str:
    value = cell.value
    if type(value) in (int, float) and _PERCENT.search(cell.number_format or ""):
        return f"{Decimal(repr(value)).scaleb(2):f}%"  # as shown, and as the sheet would be saved in a CSV
    if isinstance(value, datetime.datetime):
        if not first_reading and value.year <= 1904 and _CLOCK.fullmatch(cell.number_format):
            return _long_duration(cell)
        return datetime_text(value)
    return "" if value is None else str(value)


def _long_duration(cell: Any) -> str:
    """A day or more in a format such as h:mm, which openpyxl takes for a date in 1900 or 1904."""
    from openpyxl.utils.datetime import to_excel

    days = to_excel(cell.value, cell.parent.parent.epoch)
    return str(datetime.timedelta(seconds=round(days * 86_400, 3)))
