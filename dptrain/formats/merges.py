"""Merged cells of a sheet. Only the first cell of a range is stored, and its value holds for the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dptrain.formats.grid import Row

HEADER_ROWS = 3  # the most that a merged header is expected to have


class Range(NamedTuple):
    """The cells that are merged: rows by their numbers, columns from 0, and both with the last included."""

    top: int
    bottom: int
    left: int
    right: int


class Merges:
    """A sheet's merged ranges. A row that is blank in the file stays blank, and so do titles and banners."""

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        self._by_top: dict[int, list[Range]] = defaultdict(list)
        for each in ranges:
            self._by_top[each.top].append(each)
        self._wide: dict[
            int, list[Range]
        ] = {}  # for each row that `down` gave, its ranges of several columns

    def down(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The sheet's rows, with the value of each range repeated down its first column."""
        current: dict[int, tuple[Range, str]] = {}  # by first column
        for number, cells in rows:
            for each in self._by_top.get(number, ()):
                if each.left < len(cells) and cells[each.left]:
                    current[each.left] = each, cells[each.left]
            if current and any(cells):
                current = {left: entry for left, entry in current.items() if entry[0].bottom >= number}
                for left, (each, text) in current.items():
                    cells += [""] * (left + 1 - len(cells))
                    cells[left] = cells[left] or text
                    if each.right > left:
                        self._wide.setdefault(number, []).append(each)
            yield number, cells

    def across(self, rows: Iterable[Row], width: int) -> Iterator[Row]:
        """Rows that came from `down`, with each value repeated across its range, up to `width` columns."""
        for number, cells in rows:
            if number in self._wide and sum(map(bool, cells)) > 1:
                cells = self._spread(number, cells, width)
            yield number, cells

    def header_once(self, sample: list[Row]) -> list[Row]:
        """The first rows without what `down` repeated of a header, whose names would seem to be values."""
        top = next((number for number, cells in sample if sum(map(bool, cells)) > 1), 0)
        ends = {
            each.left: each.bottom for each in self._by_top.get(top, ()) if each.bottom < top + HEADER_ROWS
        }
        return [
            (number, ["" if top < number <= ends.get(at, 0) else cell for at, cell in enumerate(cells)])
            for number, cells in sample
        ]

    def bottom(self, number: int) -> int:
        """The last row of the ranges that start in this row: where a header of several rows ends."""
        return max((each.bottom for each in self._by_top.get(number, ())), default=number)

    def below(self, number: int) -> bool:
        """Whether any range starts after this row."""
        return any(top > number for top in self._by_top)

    def names(self, header: Row, above: Row | None) -> list[str]:
        """The header's cells. A name that is repeated gets the name of the group above it in front."""
        number, cells = header
        if above is None or above[0] != number - 1 or above[0] not in self._wide:
            return cells
        groups, counts = self._spread(*above, len(cells)), Counter(cells)
        return [
            f"{group} {name}" if name and counts[name] > 1 else name
            for group, name in zip(groups, cells, strict=False)
        ]

    def _spread(self, number: int, cells: list[str], width: int) -> list[str]:
        cells = cells + [""] * (width - len(cells))
        for each in self._wide[number]:
            for column in range(each.left + 1, min(each.right + 1, width)):
                cells[column] = cells[column] or cells[each.left]
        return cells
