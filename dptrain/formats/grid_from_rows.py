"""From the rows of a file to a grid: titles, the header, blank rows and ragged rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dptrain.data.caveats import Caveat
from dptrain.errors import DptrainError
from dptrain.formats import header
from dptrain.formats.grid import Cells, Grid, Row, check_width
from dptrain.formats.header import Expected, Start, filled
from dptrain.formats.merges import Merges
from dptrain.user_text import quoted

SAMPLE_ROWS = 200
BLOCK_CELLS = 1 << 16  # cells held as Python strings at once
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)


class RaggedError(DptrainError):
    """A row has more or fewer cells than the table has columns."""


def arrange(
    path: Path, rows: Iterator[Row], separator: str | None, expected: Expected, merges: Merges | None = None
) -> Grid:
    """The grid of a file's rows, without any title above the table or blank rows at its end.

    Rows of empty cells that lie between other rows are kept; the caller decides what to do with them.
    """
    head, sample = _first_rows(path, rows)
    short = header.above_row_names(sample, expected) if separator else None
    if short is not None:
        sample[short] = sample[short][0], ["", *sample[short][1]]
    start = header.find_start(path, merges.header_once(sample) if merges else sample, expected)
    if short is not None and (start.at, start.header) != (short, True):
        raise header.unclear_header_error(path, sample[short][0])
    if merges and start.header:
        start = _last_header_row(path, sample, start, merges, expected)
    first_line, first = sample[start.at]
    usual = Counter(len(cells) for _, cells in sample[start.at :]).most_common(1)[0][0]
    if start.header:
        width = filled(first)
    else:
        width = usual if separator else max(filled(cells) for _, cells in sample[start.at :])
    body: Iterator[Row] = chain((row for row in head if row[0] >= first_line + start.header), rows)
    findings = [f"{path}: skipped {start.at} line(s) of title above line {first_line}"] if start.at else []
    if merges and merges.below(first_line - (not start.header)):
        body = merges.across(body, width)
        findings.append(f"{path}: the value of a merged cell is read in all the cells that it covers")
    if start.header and (not separator or len(first) == usual > width):
        body = _without_side_notes(path, body, width, usual if separator else None, findings)
    # Separators at the end of every row are harmless. A sheet's rows have no length of their own.
    lengths = {width, max(usual, width), max(len(first), width)} if separator else None
    lines, columns = _columns(_rows_of_width(path, body, width, lengths), width)
    if merges and start.at:
        first = merges.names(sample[start.at], sample[start.at - 1])
    names = [" ".join(name.split()) for name in first[:width]] if start.header else None
    grid = Grid(path, names, columns, lines, separator, findings)
    if short is not None:
        findings.append(f"{path}: the header is one name short, so column 0 is taken for row names, as in R")
    if start.guessed:
        header.check_guess(grid, first_line, expected)
    return _trimmed(grid)


def _first_rows(path: Path, rows: Iterator[Row]) -> tuple[list[Row], list[Row]]:
    """The rows from the first filled one up to SAMPLE_ROWS filled ones, and those filled ones alone."""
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
    return head, sample


def _last_header_row(
    path: Path, sample: list[Row], start: Start, merges: Merges, expected: Expected
) -> Start:
    """Where cells of the header are merged downwards, its last row has the most specific names."""
    bottom = merges.bottom(sample[start.at][0])
    last = max(at for at, (line, _) in enumerate(sample) if line <= bottom)
    if last > start.at and header.could_be_record(sample, last, expected):
        raise DptrainError(
            f"{path}: merged cells join the header to row {sample[last][0]}, which could be data: split them"
        )
    return start._replace(at=last)


def _without_side_notes(
    path: Path, rows: Iterator[Row], width: int, length: int | None, findings: list[str]
) -> Iterator[Row]:
    """The rows without their cells to the right of the header's last name, which are noted.

    In a text file a row must have the usual `length`, since a longer one has a stray separator instead.
    """
    first, count = "", 0
    for line, cells in rows:
        if len(cells) > width and length in (None, len(cells)):
            extra = [cell for cell in cells[width:] if cell.strip()]
            if extra and not first:
                first = f"{path}, {'line' if length else 'row'} {line}: {quoted(extra[0])}"
            count += len(extra)
            cells = cells[:width]
        yield line, cells
    if count:
        findings.append(f"{first} is under no column name and is left out ({count:,} such cell(s) in all)")


def _rows_of_width(path: Path, rows: Iterator[Row], width: int, lengths: set[int] | None) -> Iterator[Row]:
    """The rows, padded or cut to `width` cells. `lengths` are the cell counts allowed in a text file."""
    for line, cells in rows:
        if len(cells) != width:
            used = filled(cells)
            if not used and lengths and width > 1:
                continue
            beyond = f"{quoted(cells[used - 1])} is beyond the last column" if used > width else ""
            if beyond and not lengths:
                raise RaggedError(f"{path}, row {line}: {beyond} of the table; delete it")
            if beyond or (used and lengths and len(cells) not in lengths):
                raise RaggedError(
                    f"{path}, line {line} has {len(cells)} cell(s) where the table has {width}"
                    f"{beyond and ': '}{beyond}. "
                    "Is a value missing, or does one hold the separator without quotes?"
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
            grid.findings.append(
                Caveat(
                    "rows that look like subtotals are read as records. Delete them: the guarantee does not "
                    "cover a sum of other records",
                    f"{grid.where(int(named.argmax()))} looks like a subtotal ({named.sum():,} in all)",
                )
            )
