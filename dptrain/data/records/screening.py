"""The owner's check of a table's rows: which are left out, and what is a reason to stop."""

from collections.abc import Iterator

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.data import earlier_splits
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import (
    DashesAmongLabels,
    IncompleteRows,
    ManyIncompleteRows,
    SheetWithoutHeader,
    StrayCells,
)
from dptrain.findings.about_rows import RepeatedIds
from dptrain.formats.grid import Grid
from dptrain.tables.dates import read_dates
from dptrain.tables.doubts import flagged_cells
from dptrain.tables.identifiers import people_columns
from dptrain.tables.material_loss import is_material
from dptrain.tables.numerals import read_numbers
from dptrain.tables.values import DASHES, LETTERED_DOTS, Values

_FEWEST_IN_A_LAST_COLUMN = 10  # units, in a file without a header


def ask_about_people(grid: Grid, exempt: list[int], dataset: DatasetConfig) -> list[Finding]:
    """Object if a column that is not `exempt` seems to hold the ids of people who repeat.

    Columns in dataset.drop count too: leaving the ids out of the model does not protect their people.
    """
    values = Values(grid, dataset)
    candidates = [column for column in range(len(grid.columns)) if column not in exempt]
    likely = people_columns(grid, candidates, lambda column: values.missing(column, quantity=True))
    if not likely:
        return []
    column = likely[0]
    setting = grid.names[column] if grid.names and grid.names[column] else str(column)
    return [RepeatedIds(str(grid.path), grid.title(column), setting)]


def object_to_stray_cells(grid: Grid, owners: np.ndarray | None) -> Iterator[Finding]:
    """Without a header, the filled cells decide how many columns there are. Object if a few units could."""
    if grid.names is not None:
        return
    if grid.separator is None:
        yield SheetWithoutHeader(grid.path)
    last = grid.columns[-1]
    filled = ~last.among({""})[last.codes]
    if owners is None:
        owners = np.arange(len(grid))
    units = len(np.unique(owners[filled]))
    if units < _FEWEST_IN_A_LAST_COLUMN and 2 * units < len(np.unique(owners)):
        yield StrayCells(flagged_cells(grid, len(grid.columns) - 1, filled))


def complete_rows(
    grid: Grid, labels: list[int], quantities: list[int], user: int | None, request: Request
) -> tuple[Grid, list[Finding]]:
    """The rows that have their `labels` and their person. `quantities` are the labels that hold numbers."""
    dataset = request.dataset
    values = Values(grid, dataset)
    time_column = labels[-1] if request.objective.reads_times else None
    if time_column is not None:
        _refuse_impossible_times(values, time_column)
    declared = _lower_case(dataset.classes)
    if earlier_splits.by_parsed_values(request) and request.saved is not None:
        declared = _lower_case(request.saved.outputs)

    findings: list[Finding] = []
    absent = np.zeros(len(grid), bool)
    owners = None
    if user is not None:
        cells = grid.columns[user]
        owners = cells.codes
        missing = values.missing(user, quantity=True)
        if earlier_splits.is_first(request):  # such a run took these for ids
            missing = missing & ~cells.among(LETTERED_DOTS)
        absent |= missing[cells.codes]
        findings += _about_absent(grid, user, absent, "dataset.user", owners=None, may_skip=False)
    for column in labels:
        cells = grid.columns[column]
        missing = values.missing_labels(column, quantity=column in quantities) & ~cells.among(declared)
        if not declared:
            findings += _object_to_dashes(grid, column, ~missing, owners)
        elif not declared & DASHES:
            missing |= cells.among(DASHES)
        rows = missing[cells.codes]
        part = "time" if column == time_column else "label"
        findings += _about_absent(grid, column, rows, part, owners, may_skip=dataset.skip_unlabelled)
        absent |= rows

    if absent.all():
        lacking = "its label" if user is None else "its label or its id"
        raise DptrainError(f"{grid.path}: every row lacks {lacking}")
    if absent.any():
        grid = grid.take(np.flatnonzero(~absent))
    return grid, findings


def _object_to_dashes(
    grid: Grid, column: int, present: np.ndarray, owners: np.ndarray | None
) -> Iterator[Finding]:
    """A dash is a class beside a plus, and a missing label among numbers.

    The other rows must not decide how a row is read. So where they suggest the second, the user is asked.
    """
    cells = grid.columns[column]
    dashes = present & cells.among(DASHES)
    rows = dashes[cells.codes]
    if not is_material(rows, owners):
        return
    numbers = ~np.isnan(read_numbers(cells)[0])
    if 2 * cells.counts[present & numbers].sum() > cells.counts[present & ~dashes].sum():
        yield DashesAmongLabels(flagged_cells(grid, column, rows))


def _about_absent(
    grid: Grid, column: int, rows: np.ndarray, part: str, owners: np.ndarray | None, may_skip: bool
) -> Iterator[Finding]:
    """A remark on the `rows` that lack a part, and an objection too if they matter and may not be skipped."""
    if not rows.any():
        return
    cells = flagged_cells(grid, column, rows)
    yield IncompleteRows(cells, part)
    if not may_skip and is_material(rows, owners):
        yield ManyIncompleteRows(cells, part)


def _refuse_impossible_times(values: Values, column: int) -> None:
    """Refuse a time that is negative or a date. Each cell is judged alone, before any budget is spent."""
    grid = values.grid
    cells = grid.columns[column]
    present = ~values.missing(column, quantity=True)
    numbers = np.fmin(*read_numbers(cells))
    negative = (present & (numbers < 0))[cells.codes]
    if negative.any():
        raise DptrainError(
            f"{grid.cell(int(negative.argmax()), column)} is a negative time.\n"
            "Correct it, or add it to dataset.missing if it is a code."
        )
    unread = present & np.isnan(numbers)
    if not unread.any():
        return
    dated = (unread & ~np.isnan(np.fmin(*read_dates(cells))))[cells.codes]
    if dated.any():
        raise DptrainError(
            f"{grid.cell(int(dated.argmax()), column)} is a date.\n"
            "dataset.time needs the length of follow-up: subtract the date on which it began."
        )


def _lower_case(classes: list[str] | None) -> set[str]:
    return {str(name).lower() for name in classes or []}
