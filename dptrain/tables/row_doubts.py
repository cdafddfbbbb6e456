"""The check of the cells of rows to score, each of which must be read rightly or get no score."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dptrain.findings import Finding, Remark
from dptrain.findings.about_cells import UnreadableCells
from dptrain.findings.about_scoring import CellsRefused, ContradictedCells
from dptrain.formats.grid import NUMBER, Grid
from dptrain.tables.dates import read_dates
from dptrain.tables.doubts import Doubts, flagged_cells
from dptrain.tables.numerals import read_numbers


class Refusal(NamedTuple):
    """A doubt, and the rows that it leaves without a score."""

    remark: Remark  # has `cells`, the FlaggedCells of these rows
    rows: np.ndarray  # bool [rows]


@dataclass(frozen=True)
class RowDoubts(Doubts):
    """Every doubt matters, and none stops the work: its rows are added to `refusals`."""

    strict: bool = True
    labels: tuple[int, ...] = ()  # the columns that are no inputs
    refusals: list[Refusal] = field(default_factory=list)

    def weigh(self, remark: Remark, rows: np.ndarray) -> Finding:
        """Refuse these rows, and say so."""
        self.refusals.append(Refusal(remark, rows))
        return CellsRefused(remark)

    def about_unreadable(
        self, grid: Grid, column: int, kind: str, unit: str | None, unreadable: np.ndarray
    ) -> list[Finding]:
        """For cells that are not of the column's kind and unit."""
        rows = grid.columns[column].rows(unreadable)
        if not rows.any():
            return []
        return [self.weigh(UnreadableCells(flagged_cells(grid, column, rows), kind, unit), rows)]

    def about_contrary_cells(
        self, grid: Grid, column: int, kind: str, contrary: np.ndarray
    ) -> Finding | None:
        """Cells that contradict the settings have one meaning. It is those with two that are in doubt."""
        cells = grid.columns[column]
        if not cells.rows(contrary).any():
            return None
        first, second = read_numbers(cells) if kind == NUMBER else read_dates(cells)
        rows = ((first != second) & ~np.isnan(first + second))[cells.codes]
        if kind == NUMBER and not grid.separator:  # numeric cells of xlsx or Parquet always have a point
            rows &= cells.rows(cells.matching(",", any_case=False))
        if not rows.any():
            return None
        contradiction = cells.text(int(contrary[cells.codes].argmax()))
        return self.weigh(ContradictedCells(flagged_cells(grid, column, rows), kind, contradiction), rows)

    def about_units(self, grid: Grid, column: int, units: np.ndarray, counted: np.ndarray) -> Finding | None:
        """For labels alone. misfits.py holds an input to training's unit, and not to its neighbours'."""
        return super().about_units(grid, column, units, counted) if column in self.labels else None
