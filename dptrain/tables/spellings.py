"""Which of two spellings a file's numbers and dates are read in, and the owner's check of that choice.

Spelling 0 is the decimal point or the month first, and spelling 1 is the decimal comma or the day first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.findings import Finding
from dptrain.formats.grid import DATE, NUMBER, TEXT, Grid
from dptrain.tables.doubts import Doubts

CONVENTION = 10  # so many cells show how a file spells its values, where others contradict them


@dataclass
class Spellings:
    """For one grid. `values` reads each cell alone, and the other methods look at whole columns."""

    grid: Grid
    config: DatasetConfig
    read: Callable[[int, str], np.ndarray]  # a column as a kind: [2 spellings, distinct values], or NaN
    surveyed: dict[str, int]  # by kind
    kinds: dict[int, str]  # by column
    doubts: Doubts
    inherits: bool  # whether those `surveyed` have passed the owner's check, on the training file

    def values(self, column: int, kind: str) -> np.ndarray:
        """float64 [distinct values]: the numbers or dates in the spelling in use."""
        both = self.read(column, kind)
        first = both[0]
        second = both[1]
        if self._spelling(kind) == 0:
            takes_second = np.isnan(first)
        elif kind == NUMBER and not self.grid.separator:  # numeric cells of xlsx or Parquet have a point
            takes_second = np.isnan(first) | (self._has_comma(column) & ~np.isnan(second))
        else:
            takes_second = ~np.isnan(second)
        return np.where(takes_second, second, first)  # a cell that has only one reading gets that one

    def own(self) -> dict[str, int]:
        """By kind, the spellings that this file clearly shows."""
        shown = {}
        for kind in (NUMBER, DATE):
            evidence = self._evidence(kind, self.kinds)
            lead_needed = CONVENTION if evidence.min() > 0 else 1
            if evidence.max() - evidence.min() >= lead_needed:
                shown[kind] = int(evidence.argmax())
        return shown

    def _readable(self, column: int, kind: str) -> np.ndarray:
        return ~np.isnan(self.read(column, kind))

    def _ambiguous(self, column: int, kind: str) -> np.ndarray:
        """For each distinct value, whether it has one meaning in each of the two spellings."""
        first, second = self.read(column, kind)
        return (first < second) | (first > second)

    def _evidence(self, kind: str, kinds: dict[int, str]) -> np.ndarray:
        """How many cells of that kind make sense in the first spelling only, and in the second only."""
        total = np.zeros(2)
        for column in _columns_of(kind, kinds):
            first, second = self._readable(column, kind)
            counts = self.grid.columns[column].counts
            total += counts.sum(where=first & ~second), counts.sum(where=second & ~first)
        return total

    def _contrary(self, column: int, kind: str) -> np.ndarray:
        """For each distinct value, whether it makes sense only in the spelling that is not in use."""
        first, second = self._readable(column, kind)
        contrary = second & ~first if self._spelling(kind) == 0 else first & ~second
        if kind == NUMBER and not self.grid.separator:  # a numeric cell's point says nothing about text
            contrary &= self._has_comma(column)
        return contrary

    def is_shown(self, kind: str, kinds: dict[int, str]) -> bool:
        """Whether the columns of that kind bear out the spelling in use, which the noise may have chosen."""
        contrary = np.zeros(len(self.grid), bool)
        for column in _columns_of(kind, kinds):
            contrary |= self.grid.columns[column].rows(self._contrary(column, kind))
        first, second = self._evidence(kind, kinds)
        supported = first > second if self._spelling(kind) == 0 else second > first
        inherited = self.inherits and kind in self.surveyed
        return (supported or inherited) and not self.doubts.matter(contrary)

    def _has_comma(self, column: int) -> np.ndarray:
        return self.grid.columns[column].matching(",", any_case=False)

    def about_ambiguous(self, column: int, kind: str, shown: bool) -> Finding | None:
        """A finding on the cells that can be read in two ways, unless the spelling in use is beyond doubt."""
        grid = self.grid
        ambiguous = self._ambiguous(column, kind)
        points_are_decimal = not grid.separator or (grid.separator != ";" and self._spelling(kind) == 0)
        if kind == NUMBER and points_are_decimal and ambiguous.any():
            ambiguous &= self._has_comma(column)  # the others are left to `about_points`
        if not ambiguous.any():
            return None
        if self._set_spelling(kind) is not None:
            return self.doubts.about_contrary_cells(grid, column, kind, self._contrary(column, kind))
        if kind == NUMBER and not grid.separator:  # the points in other columns may be those of numeric cells
            shown = self.is_shown(kind, {column: kind})
        return None if shown else self.doubts.about_spelling(grid, column, kind, ambiguous)

    def about_points(self, column: int) -> Finding | None:
        """A finding on cells such as 1.234, which are plain fractions unless decimal commas are near."""
        grid = self.grid
        ambiguous = self._ambiguous(column, NUMBER)
        if grid.separator == ";" or not ambiguous.any():
            return None
        points = ambiguous & ~self._has_comma(column)
        given = self._set_spelling(NUMBER)
        if grid.separator:
            if given is None and (self._spelling(NUMBER) == 1 or self._has_decimal_commas):
                return self.doubts.about_spelling(grid, column, NUMBER, points)
        elif given != 0:  # the point is then read as a numeric cell's, whatever dataset.decimal says
            as_text = grid.columns[column].declared == TEXT and (given == 1 or self._has_decimal_commas)
            if as_text or self.doubts.matter(self._decimal_commas(column)):
                return self.doubts.about_points_in_text(grid, column, points)
        return None

    @cached_property
    def _has_decimal_commas(self) -> bool:
        rows = np.zeros(len(self.grid), bool)
        for column in _columns_of(NUMBER, self.kinds):
            rows |= self._decimal_commas(column)
        return self.doubts.matter(rows)

    def _decimal_commas(self, column: int) -> np.ndarray:
        """bool [rows]: the cells that make sense with a decimal comma alone."""
        first, second = self._readable(column, NUMBER)
        return self.grid.columns[column].rows(second & ~first)

    def _spelling(self, kind: str) -> int:
        """The spelling in use, 0 or 1: the settings', or else the survey's, or else the usual one."""
        given = self._set_spelling(kind)
        if given is not None:
            return given
        usual = 1 if kind == NUMBER and self.grid.separator == ";" else 0
        return self.surveyed.get(kind, usual)

    def _set_spelling(self, kind: str) -> int | None:
        """The spelling that the settings give, if they do."""
        if kind == NUMBER and self.config.decimal != "auto":
            return int(self.config.decimal == "comma")
        if kind == DATE and self.config.day_first is not None:
            return int(self.config.day_first)
        return None


def _columns_of(kind: str, kinds: dict[int, str]) -> list[int]:
    return [column for column in kinds if kinds[column] == kind]
