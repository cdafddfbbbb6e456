"""The owner's check of a table's parsed columns, and of another file's against those of training."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dptrain.data.estimates.column_descriptions import InputColumn
from dptrain.data.records.record_files import Records
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import (
    CodesReadAsNumbers,
    EmptyColumn,
    MostlyUniqueColumn,
    UndeclaredCategories,
    UnitUnlikeTraining,
)
from dptrain.formats.distinct import distinct_numbers
from dptrain.formats.grid import CATEGORY, NUMBER, Grid
from dptrain.tables import codes, features
from dptrain.tables.column_places import setting_name
from dptrain.tables.spellings import CONVENTION
from dptrain.tables.suspicions import SUSPICIONS
from dptrain.tables.suspicions.suspect import Suspect
from dptrain.tables.values import Values


def odd_columns(
    records: Records, columns: list[InputColumn], parsed: Sequence[np.ndarray]
) -> Iterator[Finding]:
    """Remarks on input columns of the training file that the model can make little or wrong use of."""
    grid = records.grid
    for at, column, values in zip(records.inputs, columns, parsed, strict=True):
        cells = grid.columns[at]
        if column.kind == CATEGORY:
            yield from _odd_categories(grid, at, column, values)
        elif np.isnan(values).all():
            yield EmptyColumn(grid.title(at))
        elif cells.counts[codes.zero_padded(cells)].sum() >= CONVENTION:
            yield CodesReadAsNumbers(grid.title(at), setting_name(grid, at))


def suspicions(records: Records, values: Values, declared: Collection[int]) -> Iterator[Finding]:
    """What seems misread in whole columns of the training file. `declared` are those with stated types."""
    for column, kind in values.kinds.items():
        if kind == CATEGORY:
            suspect = Suspect(values, column, parsed=np.zeros(0), bounds=None)
        else:
            suspect = Suspect(
                values, column, values.distinct_quantities(column, kind), values.bounds_of(column, kind)
            )
        if kind != CATEGORY or column not in declared:
            for suspicion in SUSPICIONS[kind]:
                yield from suspicion(suspect)


def _odd_categories(grid: Grid, at: int, column: InputColumn, digests: np.ndarray) -> Iterator[Finding]:
    title = grid.title(at)
    if not (column.reading and column.reading.exact):
        yield from codes.twin_categories(title, [grid.columns[at]])
    present = digests[digests != 0]
    if not len(present):
        yield EmptyColumn(title)
    elif column.categories:
        listed = features.declared_digests(column.description | {"categories": column.categories})
        others = int(np.count_nonzero(~np.isin(present, listed)))
        if others:
            yield UndeclaredCategories(title, others)
    elif _are_mostly_unique(present, grid.columns[at].distinct):
        yield MostlyUniqueColumn(title, setting_name(grid, at))


def _are_mostly_unique(digests: np.ndarray, spellings: int) -> bool:
    most = max(50, len(digests) / 2)
    return spellings > most and len(distinct_numbers(digests)[0]) > most


def compare_units(records: Records, values: Values, trained_units: list[str | None]) -> list[Finding]:
    """Hold the units of another file against training's, which has one for each input and then each label."""
    grid = records.grid
    findings: list[Finding] = []
    for column, trained in zip((*records.inputs, *records.labels), trained_units, strict=False):
        unit = values.commonest_unit(column) if values.kind(column) == NUMBER else None
        if unit is None or trained is None or unit == trained:
            continue
        if unit and trained:
            raise DptrainError(
                f"{grid.path}: {grid.title(column)} is in {unit}, and training had {trained}: convert it"
            )
        # A bare number is taken to be in training's unit. Beside percentages, it could also be a fraction.
        if unit or trained == "%":
            findings.append(UnitUnlikeTraining(grid.path, grid.title(column), unit, trained))
    return findings


def compare_codes(training: Records, test: Records, test_values: Values) -> Iterator[Finding]:
    """Remarks on codes that have leading zeros in one of the two files only."""
    for training_column, column in zip(training.inputs, test.inputs, strict=True):
        if test_values.kind(column) == CATEGORY and not test_values.is_typed_text(column):
            both = [training.grid.columns[training_column], test.grid.columns[column]]
            yield from codes.twin_categories(test.grid.title(column), both)
