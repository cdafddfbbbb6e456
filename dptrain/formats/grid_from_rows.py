"""From the rows of a text file or a sheet to a grid: side notes, ragged rows and blank rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dptrain.errors import DptrainError
from dptrain.findings.about_files import SideNotesLeftOut
from dptrain.formats import header, table_end
from dptrain.formats.grid import Cells, Grid, Row, seldom_read
from dptrain.formats.header import Expected, filled
from dptrain.formats.merges import Merges
from dptrain.formats.shelf import Shelved
from dptrain.formats.size_limits import Allowance
from dptrain.formats.table_top import TableTop, read_top
from dptrain.user_text import quoted

BLOCK_CELLS = 1 << 16  # cells held as Python strings at once
# Gives each record's line and the cells of each column, or None if the rows must be taken one by one.
Shortcut = Callable[[TableTop], tuple[np.ndarray, list[Cells]] | None]


class RaggedError(DptrainError):
    """A row has more or fewer cells than the table has columns."""


def arrange(
    path: Path,
    rows: Iterable[Row],
    separator: str | None,
    expected: Expected,
    merges: Merges | None = None,
    allowance: Allowance | None = None,
    shortcut: Shortcut = lambda top: None,
) -> Grid:
    """The grid of a file whose header, if it has one, is a row like the others.

    A title above the table, footnotes, and blank rows at its end are left out. Other blank rows stay.

    Args:
        path: The file, for messages.
        rows: Each row's number in the file, from 1, and the texts of its cells.
        separator: That of delimited text, where a row with too few cells is a fault. With None, as for a
            sheet, such a row is filled up with empty cells.
        expected: What the format's reader was given.
        merges: A sheet's merged cells.
        allowance: That of the file, if other tables in it count too.
        shortcut: A quicker way to the records, once the top of the table is known.
    """
    rows = iter(rows)
    merges = merges or Merges()
    top = read_top(path, rows, separator is not None, expected, merges)
    records = _FittedRows(path, merges.across(chain(top.records, rows), top.width), separator, top)
    allowance = allowance or Allowance.of(path)
    lines, columns = shortcut(top) or _columns(iter(records), top.width, allowance)
    grid = Grid(path, top.names, columns, lines, separator)

    findings = list(top.findings)
    if records.first_side_note:
        line, text = records.first_side_note
        findings.append(SideNotesLeftOut(grid.place(line), text, records.side_notes))
    if top.guessed:
        findings += header.check_guess(grid, top.line, expected)
    return table_end.without_end(replace(grid, findings=tuple(findings)), expected.first_reading)


class _FittedRows:
    """The rows, padded or cut to the table's width. Side notes that are cut off are counted on the way."""

    def __init__(self, path: Path, rows: Iterable[Row], separator: str | None, top: TableTop) -> None:
        self.first_side_note: tuple[int, str] | None = None  # its line and its text
        self.side_notes = 0
        self._path = path
        self._rows = rows
        self._separator = separator
        self._top = top

    def __iter__(self) -> Iterator[Row]:
        width = self._top.width
        for line, cells in self._rows:
            if len(cells) == width:
                yield line, cells
            elif self._may_have_side_notes(len(cells)):
                self._count_side_notes(line, cells[width:])
                yield line, cells[:width]
            elif filled(cells) or self._ends_in_the_usual_separators(len(cells)):
                self._refuse_if_ragged(line, cells)
                yield line, (cells + [""] * width)[:width]
            elif self._separator is None or width == 1:  # In other text, an empty line is no row.
                yield line, [""] * width

    def _ends_in_the_usual_separators(self, length: int) -> bool:
        """Such a line is a row even if it is blank, as it is for plain_records.py."""
        return self._separator is not None and length == self._top.usual_length > self._top.width

    def _may_have_side_notes(self, length: int) -> bool:
        """In text, the header must leave room for them. A row that is longer has a stray separator."""
        if self._top.names is None or length < self._top.width:
            return False
        return self._separator is None or length == self._top.first_length == self._top.usual_length

    def _count_side_notes(self, line: int, cells: list[str]) -> None:
        notes = [cell for cell in cells if cell.strip()]
        if notes and not self.first_side_note:
            self.first_side_note = (line, notes[0])
        self.side_notes += len(notes)

    def _refuse_if_ragged(self, line: int, cells: list[str]) -> None:
        width = self._top.width
        used = filled(cells)
        if used > width:
            beyond = f"{quoted(cells[used - 1])} is beyond the last column"
            if self._separator is None:
                raise RaggedError(f"{self._path}, row {line}: {beyond} of the table; delete it")
            raise self._wrong_length(line, cells, f": {beyond}")
        # Separators at the end of every row are harmless. A sheet's rows have no length of their own.
        is_usual = len(cells) > width and len(cells) in (self._top.usual_length, self._top.first_length)
        if self._separator is not None and not is_usual:
            raise self._wrong_length(line, cells)

    def _wrong_length(self, line: int, cells: list[str], detail: str = "") -> RaggedError:
        width = self._top.width
        return RaggedError(
            f"{self._path}, line {line} has {len(cells)} cell(s) where the table has {width}{detail}. "
            "Is a value missing, or does one hold the separator without quotes?"
        )


def _columns(rows: Iterator[Row], width: int, allowance: Allowance) -> tuple[np.ndarray, list[Cells]]:
    """Each row's number in the file, and the cells of each column."""
    lines = [np.zeros(0, np.int64)]
    chunks_by_column: list[list[Shelved[pa.Array]]] = [[] for _ in range(width)]
    while block := list(islice(rows, max(256, BLOCK_CELLS // width))):
        lines.append(np.array([line for line, _ in block]))
        texts_by_column = zip(*(cells for _, cells in block), strict=True)
        for chunks, texts in zip(chunks_by_column, texts_by_column, strict=True):
            allowance.add(size=sum(map(len, texts)), cells=len(texts))
            chunks.append(Shelved(pa.array(texts, pa.large_string())))
    return seldom_read(np.concatenate(lines)), list(map(cells_of, chunks_by_column))


def cells_of(chunks: list[Shelved[pa.Array]]) -> Cells:
    """The column of these texts. It empties `chunks`, which frees them."""
    cells = Cells.of_chunks((chunk.read() for chunk in chunks), rows=sum(map(len, chunks)))
    chunks.clear()
    return cells
