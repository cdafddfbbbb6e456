"""The owner's check of a table's cells: a note on those misread, and an objection if that matters."""

from dataclasses import dataclass

import numpy as np

from dptrain.data.caveats import Objection
from dptrain.findings import Fault
from dptrain.formats.grid import DATE, NUMBER, Grid
from dptrain.tables.material_loss import is_material

_QUESTIONS = {
    NUMBER: "could have a decimal or a thousands mark: set dataset.decimal=point or dataset.decimal=comma",
    DATE: "could have the day or the month first: set dataset.day_first=true or dataset.day_first=false",
}
_SETTINGS = {NUMBER: "dataset.decimal", DATE: "dataset.day_first"}


@dataclass(frozen=True)
class Doubts:
    """Each method takes something of every distinct value of a column, and adds to the grid's notes."""

    owners: np.ndarray | None = None  # a number for each row's person, if rows have ids
    strict: bool = False  # for rows to score, each of which must be read rightly

    def matter(self, rows: np.ndarray) -> bool:
        """Whether misreading these rows, given as bool [rows], is a reason to stop."""
        return bool(rows.any()) if self.strict else is_material(rows, self.owners)

    def about_unreadable(self, grid: Grid, column: int, wanted: str, unreadable: np.ndarray) -> None:
        """For cells that are not what is `wanted`, such as a number in kg, and so count as missing."""
        rows = unreadable[grid.columns[column].codes]
        if not rows.any():
            return
        cause = f"{grid.cell(int(rows.argmax()), column)} is not a {wanted} like the others"
        grid.findings.append(f"{cause}, and counts as missing ({rows.sum():,} in all)")
        if self.matter(rows):
            advice = (
                "Correct it, or add it to dataset.missing; or, to train, the column to dataset.categorical."
            )
            grid.findings.append(Objection(Fault.LOSS, f"{cause} ({rows.sum():,} in all).\n{advice}"))

    def about_spelling(self, grid: Grid, column: int, kind: str, ambiguous: np.ndarray) -> None:
        """For cells that can be read in two ways, where it is not clear which is meant."""
        rows = ambiguous[grid.columns[column].codes]
        if not rows.any():
            return
        question = f"{grid.cell(int(rows.argmax()), column)} {_QUESTIONS[kind]}"
        grid.findings.append(Objection(Fault.LOSS, question) if self.matter(rows) else question)

    def about_points_in_text(self, grid: Grid, column: int, points: np.ndarray) -> None:
        """For text such as 1.234 beside decimal commas, in a file that could have stored it as a number."""
        rows = points[grid.columns[column].codes]
        if not rows.any():
            return
        note = (
            f"{grid.cell(int(rows.argmax()), column)} could have a decimal or a thousands mark, beside text "
            "with decimal commas: store the column as numbers, or set dataset.decimal=point for a fraction"
        )
        grid.findings.append(Objection(Fault.LOSS, note) if self.matter(rows) else note)

    def about_contrary_cells(self, grid: Grid, column: int, kind: str, contrary: np.ndarray) -> None:
        """For cells that contradict the settings' spelling, in a column where others depend on it."""
        rows = contrary[grid.columns[column].codes]
        if self.matter(rows):
            message = (
                f"{grid.cell(int(rows.argmax()), column)} does not fit {_SETTINGS[kind]} ({rows.sum():,} in "
                "all), by which others there are read.\nCorrect the setting, or write the column in one way."
            )
            grid.findings.append(Objection(Fault.LOSS, message))

    def about_units(self, grid: Grid, column: int, units: np.ndarray, counted: np.ndarray) -> None:
        """For `counted` numbers in several units. Having none is one: `6 months` may be among years."""
        cells = grid.columns[column]
        if len(set(units[counted])) < 2:
            return
        names, places = np.unique(units, return_inverse=True)
        usual = names[np.bincount(places, cells.counts * counted).argmax()]
        rows = (counted & (units != usual))[cells.codes]
        note = (
            f"{grid.cell(int(rows.argmax()), column)} has another unit than most, which have "
            f"{usual or 'none'} ({rows.sum():,} in all), and units are not converted: write the column in "
            "one unit, or add the value to dataset.missing"
        )
        grid.findings.append(Objection(Fault.LOSS, note) if self.matter(rows) else note)
