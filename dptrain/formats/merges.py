"""Merged cells of a sheet. Only the first cell of a range is stored, and its value holds for the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from dptrain.formats.grid import Row

if TYPE_CHECKING:
    from openpyxl.worksheet.cell_range import CellRange

HEADER_ROWS = 3  # the most that a merged header is expected to have


class Merges:
    """A sheet's merged ranges, as openpyxl has them: rows and columns count from 1.

    Values are repeated in two steps: `down` before the header is sought, and `across` only below it. So a
    title or a banner stays one cell, and a row that is blank in the file stays blank.
    """

    def __init__(self, ranges: Iterable["CellRange"] = ()) -> None:
        self._starting_in: dict[int, list[CellRange]] = defaultdict(list)  # by row
        for merged in ranges:
            self._starting_in[merged.min_row].append(merged)
        # For each row that `down` has given, its ranges of several columns.
        self._wide_in: dict[int, list[CellRange]] = defaultdict(list)

    def down(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The sheet's rows, with the value of each range repeated down its first column."""
        open_ranges: dict[int, tuple[CellRange, str]] = {}  # by first column, from 0, with the value
        for number, cells in rows:
            for merged in self._starting_in.get(number, ()):
                column = merged.min_col - 1
                if column < len(cells) and cells[column]:
                    open_ranges[column] = (merged, cells[column])
            if open_ranges and any(cells):
                for column, (merged, text) in list(open_ranges.items()):
                    if merged.max_row < number:
                        del open_ranges[column]
                        continue
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = cells[column] or text
                    if merged.max_col > merged.min_col:
                        self._wide_in[number].append(merged)
            yield number, cells

    def across(self, rows: Iterable[Row], width: int) -> Iterator[Row]:
        """Rows that came from `down`, with each value repeated across its range, up to `width` columns."""
        for number, cells in rows:
            if number in self._wide_in and _has_several_values(cells):
                cells = self._spread(number, cells, width)
            yield number, cells

    def header_once(self, sample: list[Row]) -> list[Row]:
        """The first rows without what `down` repeated of a header, whose names would seem to be values."""
        top = next((number for number, cells in sample if _has_several_values(cells)), 0)
        rows = {number: list(cells) for number, cells in sample}
        for merged in self._starting_in.get(top, ()):
            if merged.max_row >= top + HEADER_ROWS:
                continue
            for number in range(top + 1, merged.max_row + 1):
                if merged.min_col <= len(rows.get(number, ())):
                    rows[number][merged.min_col - 1] = ""
        return list(rows.items())

    def bottom(self, number: int) -> int:
        """The last row of the ranges that start in this row: where a header of several rows ends."""
        return max((merged.max_row for merged in self._starting_in.get(number, ())), default=number)

    def any_from(self, number: int) -> bool:
        """Whether any range starts in this row or below it."""
        return any(top >= number for top in self._starting_in)

    def names(self, header: Row, above: Row) -> list[str]:
        """The header's cells. A name that is repeated gets the name of the group above it in front."""
        number, names = header
        above_number, above_cells = above
        if above_number != number - 1 or above_number not in self._wide_in:
            return names
        groups = self._spread(above_number, above_cells, len(names))
        uses = Counter(names)
        return [
            f"{group} {name}" if name and uses[name] > 1 else name
            for group, name in zip(groups, names, strict=False)
        ]

    def _spread(self, number: int, cells: list[str], width: int) -> list[str]:
        cells = cells + [""] * (width - len(cells))
        for merged in self._wide_in[number]:
            first_column = merged.min_col - 1
            for column in range(first_column + 1, min(merged.max_col, width)):
                cells[column] = cells[column] or cells[first_column]
        return cells


def _has_several_values(cells: list[str]) -> bool:
    """A title or a banner has only one."""
    return sum(map(bool, cells)) > 1
