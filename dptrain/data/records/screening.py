"""The owner's check of a table's rows: which are left out, and what is a reason to stop."""

from collections.abc import Iterator

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.data import earlier_splits
from dptrain.data.encoding import FIRST_READING
from dptrain.data.records import absent_ids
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
from dptrain.findings.about_follow_up import TimesMissingByOutcome
from dptrain.findings.about_rows import RepeatedIds
from dptrain.formats.grid import NUMBER, Grid
from dptrain.tables.doubts import flagged_cells
from dptrain.tables.identifiers import people_columns
from dptrain.tables.material_loss import is_material
from dptrain.tables.missing_values import DASHES, LETTERED_DOTS, MISSING
from dptrain.tables.numerals import read_numbers
from dptrain.tables.values import Values

_FEWEST_IN_A_LAST_COLUMN = 10  # units, in a file without a header
_NEARLY_ALL = 0.9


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
    times = quantities if request.objective.reads_times else []
    values = Values(grid, dataset, kinds={column: NUMBER for column in quantities if column not in times})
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
        knows_placeholders = request.reading != FIRST_READING
        if knows_placeholders:
            missing = missing | absent_ids.placeholders(cells)
            findings += _object_to_absent_ids(grid, user, missing, labels, quantities)
        absent |= missing[cells.codes]
        findings += _about_absent(
            grid, user, absent, "dataset.user", owners=None, may_skip=knows_placeholders
        )
    for column in labels:
        cells = grid.columns[column]
        missing = values.missing_labels(column, quantity=column in quantities) & ~cells.among(declared)
        if column in quantities and request.reading != FIRST_READING:
            reading = values.reading(column, NUMBER)
            missing |= np.isnan(reading.values).all(0) & ~reading.unreadable  # such as -999, or "not known"
        if not declared:
            findings += _object_to_dashes(grid, column, ~missing, owners)
        elif not declared & DASHES:
            missing |= cells.among(DASHES)
        rows = missing[cells.codes]
        part = "label"
        if column in times:
            part = "time"
            if request.reading != FIRST_READING:
                findings += _object_to_times_missing_by_outcome(grid, labels[0], column, rows, owners)
        findings += _about_absent(grid, column, rows, part, owners, may_skip=dataset.skip_unlabelled)
        absent |= rows

    if absent.all():
        lacking = "its label" if user is None else "its label or its id"
        raise DptrainError(f"{grid.path}: every row lacks {lacking}")
    if absent.any():
        grid = grid.take(np.flatnonzero(~absent))
    return grid, findings


def _object_to_absent_ids(
    grid: Grid, user: int, missing: np.ndarray, labels: list[int], quantities: list[int]
) -> Iterator[Finding]:
    """Object if the rows without an id matter, with those that share a placeholder and so weigh as one."""
    cells = grid.columns[user]
    lost = (missing | absent_ids.shared_placeholders(cells, missing))[cells.codes]
    classes = [grid.columns[column] for column in labels if column not in quantities]
    if absent_ids.loss_matters(lost, classes, [grid.columns[column] for column in quantities]):
        yield ManyIncompleteRows(flagged_cells(grid, user, lost), "dataset.user")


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


def _object_to_times_missing_by_outcome(
    grid: Grid, event: int, column: int, absent: np.ndarray, owners: np.ndarray | None
) -> Iterator[Finding]:
    """Object if nearly all the rows with some outcome lack a time, as the living lack a date of death."""
    if not is_material(absent, owners):
        return
    outcomes = grid.columns[event]
    first = int(np.argmax(absent & (outcomes.codes == np.bincount(outcomes.codes[absent]).argmax())))
    alike = outcomes.codes == outcomes.codes[first]
    if absent[alike].mean() > _NEARLY_ALL and outcomes.text(first).lower() not in MISSING:
        yield TimesMissingByOutcome(flagged_cells(grid, column, absent & alike), outcomes.text(first))


def _lower_case(classes: list[str] | None) -> set[str]:
    return {str(name).lower() for name in classes or []}
