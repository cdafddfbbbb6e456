"""The owner's check of a table's rows: which are left out, and what is a reason to stop. See caveats.py."""

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.data import earlier_splits
from dptrain.data.caveats import Objection, people_question
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Fault
from dptrain.formats.grid import Grid
from dptrain.tables.dates import read_dates
from dptrain.tables.identifiers import people_columns
from dptrain.tables.material_loss import is_material
from dptrain.tables.numerals import read_numbers
from dptrain.tables.values import DASHES, LETTERED_DOTS, Values
from dptrain.user_text import quoted

_FEWEST_IN_A_LAST_COLUMN = 10  # units, in a file without a header


def ask_about_people(grid: Grid, exempt: list[int], dataset: DatasetConfig) -> None:
    """Object if a column that is not `exempt` seems to hold the ids of people who repeat.

    Columns in dataset.drop count too: leaving the ids out of the model does not protect their people.
    """
    columns, values = [at for at in range(len(grid.columns)) if at not in exempt], Values(grid, dataset)
    for column in people_columns(grid, columns, lambda at: values.missing(at, quantity=True))[:1]:
        setting = grid.names[column] if grid.names and grid.names[column] else column
        evidence = f"{grid.path}: {grid.title(column)} looks like people's ids, some of which repeat"
        grid.findings.append(people_question(evidence, setting))


def object_to_stray_cells(grid: Grid, owners: np.ndarray | None) -> None:
    """Without a header, the filled cells decide how many columns there are. One unit's must not."""
    if grid.names is not None:
        return
    if grid.separator is None:
        grid.findings.append(
            Objection(Fault.LEAK, f"{grid.path} has no header, which a sheet needs: add one")
        )
    last = grid.columns[-1]
    filled = ~last.among({""})[last.codes]
    owners = np.arange(len(grid)) if owners is None else owners
    units = len(np.unique(owners[filled]))
    if units < _FEWEST_IN_A_LAST_COLUMN and 2 * units < len(np.unique(owners)):
        message = (
            f"{grid.cell(int(filled.argmax()), len(grid.columns) - 1)} is one of very few cells in the last "
            "column, which would be saved for their sake: delete them, or add a header"
        )
        grid.findings.append(Objection(Fault.LEAK, message))


def complete_rows(
    grid: Grid, labels: list[int], quantities: list[int], user: int | None, request: Request
) -> Grid:
    """The rows that have their `labels` and their person. `quantities` are the labels that hold numbers."""
    dataset, timed = request.dataset, request.objective.reads_times
    values, owners = Values(grid, dataset), None if user is None else grid.columns[user].codes
    if timed:
        _refuse_impossible_times(values, labels[-1])
    declared = _lower_case(dataset.classes)
    if earlier_splits.by_parsed_values(request) and request.saved is not None:
        declared = _lower_case(request.saved.outputs)
    absent = np.zeros(len(grid), bool)
    if user is not None:
        cells, missing = grid.columns[user], values.missing(user, quantity=True)
        if earlier_splits.is_first(request):  # such a run took these for ids
            missing = missing & ~cells.among(LETTERED_DOTS)
        absent |= missing[cells.codes]
        _report_absent(grid, user, absent, "dataset.user", None, "Fill it in: every row needs its person.")
    for column in labels:
        cells = grid.columns[column]
        missing = values.missing_labels(column, column in quantities) & ~cells.among(declared)
        if not declared:
            _ask_about_dashes(grid, column, ~missing, owners)
        elif not declared & DASHES:
            missing |= cells.among(DASHES)
        rows = missing[cells.codes]
        part = "time" if timed and column == labels[-1] else "label"
        advice = "Fill it in, or train with dataset.skip_unlabelled=true to leave such rows out."
        _report_absent(grid, column, rows, part, owners, None if dataset.skip_unlabelled else advice)
        absent |= rows
    if absent.all():
        raise DptrainError(f"{grid.path}: every row lacks its label{'' if user is None else ' or its id'}")
    return grid.take(np.flatnonzero(~absent)) if absent.any() else grid


def _ask_about_dashes(grid: Grid, column: int, present: np.ndarray, owners: np.ndarray | None) -> None:
    """A dash is a class beside a plus, and no label among numbers. Other rows may not decide which."""
    cells = grid.columns[column]
    dashes = present & cells.among(DASHES)
    rows = dashes[cells.codes]
    if not is_material(rows, owners):
        return
    numbers = ~np.isnan(read_numbers(cells)[0])
    if 2 * cells.counts[present & numbers].sum() > cells.counts[present & ~dashes].sum():
        message = (
            f"{grid.cell(int(rows.argmax()), column)} looks like a missing label ({rows.sum():,} in all).\n"
            "To leave such rows out, add it to dataset.missing and set dataset.skip_unlabelled=true. If it "
            "is a class, declare dataset.classes."
        )
        grid.findings.append(Objection(Fault.LOSS, message))


def _report_absent(
    grid: Grid, column: int, rows: np.ndarray, part: str, owners: np.ndarray | None, advice: str | None
) -> None:
    """A note on the rows that lack a part. If there is `advice` and they are many, an objection too."""
    if not rows.any():
        return
    row = int(rows.argmax())
    place, count = grid.where(row), f"{rows.sum():,} such row(s) in all"
    cell = f"{grid.title(column)} has {quoted(grid.columns[column].text(row))}"
    grid.findings.append(f"{place} is left out, as it lacks its {part} ({count}): {cell}")
    if advice is not None and is_material(rows, owners):
        grid.findings.append(
            Objection(Fault.LOSS, f"{place}: its {part} is missing ({count}): {cell}.\n{advice}")
        )


def _refuse_impossible_times(values: Values, column: int) -> None:
    """Refuse a time that is negative or a date. Each cell is judged alone, before any budget is spent."""
    grid = values.grid
    cells, present = grid.columns[column], ~values.missing(column, quantity=True)
    numbers = np.fmin(*read_numbers(cells))
    faults = {"is a negative time.\nCorrect it, or add it to dataset.missing if it is a code.": numbers < 0}
    if (unread := np.isnan(numbers) & present).any():
        dated = "is a date.\ndataset.time needs the length of follow-up: subtract the date on which it began."
        faults[dated] = unread & ~np.isnan(np.fmin(*read_dates(cells)))
    for fault, faulty in faults.items():
        if (rows := (faulty & present)[cells.codes]).any():
            raise DptrainError(f"{grid.cell(int(rows.argmax()), column)} {fault}")


def _lower_case(classes: list[str] | None) -> set[str]:
    return {str(name).lower() for name in classes or []}
