"""The owner's check of a table's cells: a remark on those misread, and an objection if that matters."""

from dataclasses import dataclass

import numpy as np

from dptrain.findings import Finding, Remark
from dptrain.findings.about_cells import (
    AmbiguousCells,
    ContraryCells,
    FlaggedCells,
    ManyUnreadableCells,
    MaterialLoss,
    MixedUnits,
    PointsBesideCommas,
    UnreadableCells,
)
from dptrain.formats.grid import Grid
from dptrain.tables.material_loss import is_material


def flagged_cells(grid: Grid, column: int, rows: np.ndarray) -> FlaggedCells:
    """For a finding: a column's cells in `rows`, which is bool [rows] and has at least one."""
    first = int(rows.argmax())
    text = grid.columns[column].text(first)
    return FlaggedCells(grid.where(first), grid.title(column), text, int(rows.sum()))


@dataclass(frozen=True)
class Doubts:
    """Judges cells that may be misread. Each `about` method takes arrays over a column's distinct values."""

    owners: np.ndarray | None = None  # a number for each row's person, if rows have ids
    strict: bool = False  # whether one row matters. To refuse it and go on, see row_doubts.py

    def matter(self, rows: np.ndarray) -> bool:
        """Whether misreading these rows, given as bool [rows], is a reason to stop."""
        return bool(rows.any()) if self.strict else is_material(rows, self.owners)

    def weigh(self, remark: Remark, rows: np.ndarray) -> Finding:
        """The remark on these rows, or an objection in its place if they matter."""
        return MaterialLoss(remark) if self.matter(rows) else remark

    def about_unreadable(
        self, grid: Grid, column: int, kind: str, unit: str | None, unreadable: np.ndarray
    ) -> list[Finding]:
        """For cells that are not of the column's kind and unit, and so count as missing."""
        rows = grid.columns[column].rows(unreadable)
        if not rows.any():
            return []
        remark = UnreadableCells(flagged_cells(grid, column, rows), kind, unit)
        if self.matter(rows):
            return [remark, ManyUnreadableCells(remark)]
        return [remark]

    def about_spelling(self, grid: Grid, column: int, kind: str, ambiguous: np.ndarray) -> Finding | None:
        """For cells that can be read in two ways, where it is not clear which is meant."""
        rows = grid.columns[column].rows(ambiguous)
        if not rows.any():
            return None
        return self.weigh(AmbiguousCells(flagged_cells(grid, column, rows), kind), rows)

    def about_points_in_text(self, grid: Grid, column: int, points: np.ndarray) -> Finding | None:
        """For text such as 1.234 beside decimal commas, in a file that could have stored it as a number."""
        rows = grid.columns[column].rows(points)
        if not rows.any():
            return None
        return self.weigh(PointsBesideCommas(flagged_cells(grid, column, rows)), rows)

    def about_contrary_cells(
        self, grid: Grid, column: int, kind: str, contrary: np.ndarray
    ) -> Finding | None:
        """For cells that contradict the settings' spelling, in a column where others depend on it."""
        rows = grid.columns[column].rows(contrary)
        if not self.matter(rows):
            return None
        return ContraryCells(flagged_cells(grid, column, rows), kind)

    def about_units(self, grid: Grid, column: int, units: np.ndarray, counted: np.ndarray) -> Finding | None:
        """For `counted` numbers in several units. No unit is a unit too: `6 months` may be among years."""
        cells = grid.columns[column]
        if len(set(units[counted])) < 2:
            return None
        names, places = np.unique(units, return_inverse=True)
        usual = names[np.bincount(places, np.where(counted, cells.counts, 0)).argmax()]
        rows = (counted & (units != usual))[cells.codes]
        return self.weigh(MixedUnits(flagged_cells(grid, column, rows), usual), rows)
