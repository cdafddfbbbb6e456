"""Rows of an xlsx sheet."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import openpyxl

from dptrain.data.tabular.grid import Row, find_name
from dptrain.errors import DptrainError, brief

# Finds a percent sign in a cell's number format. One in quotes or after a backslash is only text.
_PERCENT = re.compile(r"[0#?] ?%")


def rows(path: Path, sheet: str | None, notes: list[str]) -> Iterator[Row]:
    """The row number and the cells as text of each row of `sheet`, or of the first sheet.

    A formula gives the result that was saved with it.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise DptrainError(f"{path} is a zip archive, not xlsx: unpack it, or save it as CSV or xlsx")
        with path.open("rb") as first, path.open("rb") as second:
            book = _load(first, results=False)
            name = _choose(path, [each.title for each in book.worksheets], sheet, notes)
            results = _results(second, name)  # a second pass, started at the first formula
            book[name].reset_dimensions()  # some programs record wrong ones, which would cut rows off
            for number, cells in enumerate(book[name].iter_rows(), 1):
                if any(cell.data_type == "f" for cell in cells):
                    saved = next(row for at, row in results if at == number)
                    _check_computed(path, cells, saved)
                    cells = saved
                yield number, [_text(cell) for cell in cells]
    except DptrainError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise DptrainError(f"cannot read {path} as an xlsx workbook: {brief(error)}") from error


def _load(stream: IO[bytes], results: bool) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which are not used
        return openpyxl.load_workbook(stream, read_only=True, data_only=results)


def _results(stream: IO[bytes], name: str) -> Iterator[tuple[int, Any]]:
    sheet = _load(stream, results=True)[name]
    sheet.reset_dimensions()
    yield from enumerate(sheet.iter_rows(), 1)


def _choose(path: Path, names: list[str], wanted: str | None, notes: list[str]) -> str:
    if wanted is None:
        if len(names) > 1:
            notes.append(f"{path}: read the sheet {names[0]!r} of {len(names)}; dataset.sheet picks another")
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
