"""From the rows of a file to a grid: titles, the header, blank rows and ragged rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dptrain.data.tabular.grid import Cells, Grid, Row, check_width
from dptrain.data.tabular.header import Expected, filled, find_start
from dptrain.errors import DptrainError

SAMPLE_ROWS = 200
BLOCK_CELLS = 1 << 16  # cells held as Python strings at once
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)


class RaggedError(DptrainError):
    """A row has more or fewer cells than the table has columns."""


def arrange(path: Path, rows: Iterator[Row], separator: str | None, expected: Expected) -> Grid:
    """The grid of a file's rows, without any title above the table or blank rows at its end.

    Rows of empty cells that lie between other rows are kept; the caller decides what to do with them.
    """
    head, sample = [], []
    for row in rows:
        if filled(row[1]):
            check_width(path, filled(row[1]))
            sample.append(row)
        if sample:
            head.append(row)
        if len(sample) == SAMPLE_ROWS:
            break
    if not sample:
        raise DptrainError(f"{path} is empty")
    start, has_header = find_start(path, sample, expected)
    first_line, first = sample[start]
    usual = Counter(len(cells) for _, cells in sample[start:]).most_common(1)[0][0]
    if has_header:
        width = filled(first)
    else:
        width = usual if separator else max(filled(cells) for _, cells in sample[start:])
    body = chain((row for row in head if row[0] >= first_line + has_header), rows)
    # Separators at the end of every row are harmless. A sheet's rows have no length of their own.
    lengths = {width, max(usual, width), max(len(first), width)} if separator else None
    lines, columns = _columns(_rows_of_width(path, body, width, lengths), width)
    names = [" ".join(name.split()) for name in first[:width]] if has_header else None
    grid = Grid(path, names, columns, lines, separator)
    if start:
        grid.notes.append(f"{path}: skipped {start} line(s) of title above line {first_line}")
    return _trimmed(grid)


def _rows_of_width(path: Path, rows: Iterator[Row], width: int, lengths: set[int] | None) -> Iterator[Row]:
    """The rows, padded or cut to `width` cells. `lengths` are the cell counts allowed in a text file."""
    for line, cells in rows:
        if len(cells) != width:
            used = filled(cells)
            if not used and lengths and width > 1:
                continue
            if used > width or (used and lengths and len(cells) not in lengths):
                raise RaggedError(
                    f"{path}, {'line' if lengths else 'row'} {line} has {len(cells)} cell(s) where the table "
                    f"has {width}. Is a value missing, or does one hold the separator without quotes?"
                )
            cells = (cells + [""] * width)[:width]
        yield line, cells


def _columns(rows: Iterator[Row], width: int) -> tuple[np.ndarray, list[Cells]]:
    lines = [np.zeros(0, np.int64)]
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while block := list(islice(rows, max(256, BLOCK_CELLS // width))):
        lines.append(np.array([line for line, _ in block]))
        for column, texts in zip(chunks, zip(*(cells for _, cells in block), strict=True), strict=True):
            column.append(pa.array(texts, pa.large_string()))
    columns = []
    while chunks:  # frees each column's text as soon as it is encoded
        columns.append(Cells.of(pa.chunked_array(chunks.pop(0), pa.large_string())))
    return np.concatenate(lines), columns


def blank_rows(grid: Grid) -> np.ndarray:
    """bool [rows]: whether all the cells of each row are empty."""
    blank = np.ones(len(grid), bool)
    for cells in grid.columns:
        blank &= cells.among({""})[cells.codes]
    return blank


def _trimmed(grid: Grid) -> Grid:
    """The grid without the blank rows at its end. A last row of totals is refused."""
    used = np.flatnonzero(~blank_rows(grid))
    if not len(used):
        return replace(grid, lines=grid.lines[:0])
    if used[-1] + 1 < len(grid):
        grid = grid.take(np.arange(used[-1] + 1))
    last = [cells.text(len(grid) - 1) for cells in grid.columns]
    first_filled = next(at for at, text in enumerate(last) if text)
    cells = grid.columns[first_filled]
    occurs_once = cells.counts[cells.codes[-1]] == 1
    if (
        len(last) > 1
        and occurs_once
        and _TOTAL.fullmatch(last[first_filled])
        and (first_filled == 0 or "" in last)
    ):
        raise DptrainError(f"{grid.where(len(grid) - 1)} is a row of totals, not a record: delete it")
    _note_subtotals(grid)
    return grid


def _note_subtotals(grid: Grid) -> None:
    """Add a note about rows that look like subtotals. They are not refused: "total" can be a category."""
    first, *others = grid.columns
    named = first.among({"total", "totals", "subtotal", "subtotals", "sub-total"})[first.codes]
    if others and named.any():
        named &= np.any([cells.among({""})[cells.codes] for cells in others], axis=0)
        if named.any():
            grid.notes.append(
                f"{grid.where(int(named.argmax()))} looks like a subtotal ({named.sum():,} in all). "
                "Delete such rows: the guarantee does not cover a sum of other records"
            )
