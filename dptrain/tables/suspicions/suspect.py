"""What a suspicion is shown of a column."""

from typing import NamedTuple

import numpy as np

from dptrain.findings.about_cells import FlaggedCells
from dptrain.formats.grid import Cells
from dptrain.tables.column_places import setting_name
from dptrain.tables.doubts import flagged_cells
from dptrain.tables.values import Values


class Suspect(NamedTuple):
    """One column of the training file."""

    values: Values  # the file's parser
    column: int
    parsed: np.ndarray  # [distinct values] of a column of numbers or dates, with NaN where missing
    bounds: tuple[float, float] | None  # if dataset.bounds gives them

    @property
    def cells(self) -> Cells:
        """The column's texts."""
        return self.values.grid.columns[self.column]

    @property
    def setting(self) -> str:
        """How a setting names the column."""
        return setting_name(self.values.grid, self.column)

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """bool [rows], from bool [distinct values]."""
        return self.cells.rows(chosen)

    def flagged(self, chosen: np.ndarray) -> FlaggedCells:
        """For a finding: the cells that hold the `chosen` distinct values."""
        return flagged_cells(self.values.grid, self.column, self.rows(chosen))
