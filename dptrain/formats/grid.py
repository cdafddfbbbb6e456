"""A table as text cells, whatever file it came from."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.formats.cells import Cells
from dptrain.formats.shelf import Shelved
from dptrain.user_text import fold, quoted, quoted_list

MAX_COLUMNS = 4096
MAX_CELL = 100_000  # characters
THREADS = min(4, pa.cpu_count())  # that work side by side, since Arrow lets go of the interpreter
# Columns of so many rows are worked on side by side. Shorter ones keep the interpreter busy, and several
# longer ones would take too much memory.
_ROWS_SIDE_BY_SIDE = range(50_000, 3_000_000)
_NAMES_SHOWN = 12


class MissingColumnError(DptrainError):
    """A file has no column of the name that was asked for."""


# What a column can hold.
NUMBER = "number"
DATE = "date"
CATEGORY = "category"
TEXT = "text"

# A row of a file, with the number of the line that it starts on.
Row = tuple[int, list[str]]
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Grid:
    """A file's columns of text, with what is needed to point to a cell in a message.

    Attributes:
        path: The file, as messages name it.
        names: The name of each column, which may be empty. None if the file has no header.
        columns: The cells of each column.
        lines: [rows], the number that each row has in the file, from 1.
        separator: None unless the file is delimited text.
        findings: What was found while the file was read.
        has_schema: Whether the file gives each column a type, rather than each cell or none.
        counted_in: What `lines` counts, if not a text file's lines or another file's rows.
        keyed: Whether the names come from the rows themselves, as JSON keys do. Then only an exact name finds
            a column, or one row's spelling or order of its keys could decide which it is.
    """

    path: Path
    names: list[str] | None
    columns: list[Cells]
    lines: np.ndarray
    separator: str | None = None
    findings: tuple[Finding, ...] = ()
    has_schema: bool = False
    counted_in: str | None = None
    keyed: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def row_word(self) -> str:
        """What a message calls a place in `lines`."""
        if self.counted_in:
            return self.counted_in
        return "line" if self.separator else "row"

    def name(self, column: int) -> str:
        """The column's name in the header, or "column 3" if the file has no header."""
        return self.names[column] if self.names else f"column {column}"

    def title(self, column: int) -> str:
        """The column as a message refers to it: "column 'age'", or "column 3" without a header."""
        return f"column {quoted(self.names[column])}" if self.names else f"column {column}"

    def place(self, line: object) -> str:
        """A line of the file for a message, such as "a.csv, line 7" or "a.xlsx, row 7"."""
        return f"{self.path}, {self.row_word} {line}"

    def where(self, row: int) -> str:
        """The `place` of one of the grid's rows."""
        return self.place(self.lines[row])

    def cell(self, row: int, column: int) -> str:
        """A cell's place and text for a message, such as "a.csv, line 7: 'x' in column 'age'"."""
        return f"{self.where(row)}: {quoted(self.columns[column].text(row))} in {self.title(column)}"

    def take(self, rows: np.ndarray) -> "Grid":
        """The grid of the given rows, which keep their line numbers."""
        return replace(
            self, columns=[cells.take(rows) for cells in self.columns], lines=seldom_read(self.lines[rows])
        )

    def find(self, key: str, wanted: Any) -> int:
        """The position of the column `wanted`, given by name or by position (from 0; -1 is the last).

        `key` is the setting that asked for it, and is named in the error if there is no such column.
        """
        if self.keyed and str(wanted) not in (self.names or []):
            cause = missing_column_message(self.path, self.names or [], str(wanted))
            raise MissingColumnError(f"{key} takes a JSON key's exact name, and {cause}")
        position = find_name(self.names or [], str(wanted))
        if position is not None:
            return position
        width = len(self.columns)
        if is_position(wanted):
            if not -width <= int(wanted) < width:
                raise DptrainError(f"{key}={wanted}: {self.path} has columns 0 to {width - 1}")
            return int(wanted) % width
        if not self.names:
            raise DptrainError(f"{key}={wanted}: {self.path} has no header, so give a position, from 0")
        raise MissingColumnError(f"{key}: {missing_column_message(self.path, self.names, str(wanted))}")


def seldom_read(lines: np.ndarray) -> np.ndarray:
    """The same `Grid.lines`. Those of a long table then take memory only where a message reads them."""
    return lines if lines.dtype.hasobject else Shelved(lines).read()


def side_by_side(function: Callable[[Item], Result], columns: Iterable[Item], rows: int) -> Iterator[Result]:
    """The function's result for each column of that many `rows`, from several threads where that pays."""
    if rows not in _ROWS_SIDE_BY_SIDE:
        yield from map(function, columns)
        return
    with ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(function, columns)


def blank_rows(grid: Grid) -> np.ndarray:
    """bool [rows]: whether all the cells of each row are empty."""
    blank = np.ones(len(grid), bool)
    for cells in grid.columns:
        blank &= cells.rows(cells.among({""}))
        if not blank.any():
            break
    return blank


def is_position(wanted: Any) -> bool:
    """Whether `wanted` is written as a whole number, and so can mean a column's position."""
    return re.fullmatch(r"-?\d+", str(wanted)) is not None


def name_key(name: str) -> str:
    """A name without case or punctuation, so that `Cost (EUR)` and `cost_eur` compare equal."""
    if is_position(name):
        return name
    key = re.sub(r"[\W_]+", "", fold(name))
    return key or name  # A name that is all punctuation, such as %, stays as it is.


def find_name(names: list[str], wanted: str) -> int | None:
    """The position of `wanted` in `names`, or None.

    An exact match is tried first, then a unique match in any letter case, then one with any punctuation.
    """
    if wanted in names:
        return names.index(wanted)
    for form in (fold, name_key):
        key = form(wanted)
        matches = [at for at, name in enumerate(names) if name and form(name) == key]
        if len(matches) == 1:
            return matches[0]
    return None


def missing_column_message(path: Path, names: list[str], wanted: str) -> str:
    """The message for a missing column. It suggests a similar name, or lists the first few names."""
    close = difflib.get_close_matches(wanted, names, n=1)
    if close:
        advice = f"did you mean {quoted(close[0])}?"
    else:
        advice = f"its first row has {quoted_list(names, _NAMES_SHOWN)}"
    return f"{path} has no column {quoted(wanted)}; {advice}"


def check_width(path: Path, width: int) -> None:
    """Refuse a table with more than MAX_COLUMNS columns."""
    if width > MAX_COLUMNS:
        raise DptrainError(f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
