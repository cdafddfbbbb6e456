"""Holding the cells of new rows against what the run saved of their columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from dptrain.data.encoding import TableInputs
from dptrain.data.records.record_files import Records
from dptrain.findings import Finding
from dptrain.findings.about_cells import (
    EmptyNewColumn,
    RowsWithoutInputs,
    UndeclaredCategories,
    UnfamiliarColumn,
    UnitUnlikeTraining,
)
from dptrain.findings.about_scoring import FarValues, MisfitCells, UnknownCategories
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, blank_rows
from dptrain.tables import features, misfits
from dptrain.tables.category_names import Reading, category_name
from dptrain.tables.descriptions import Description
from dptrain.tables.doubts import flagged_cells
from dptrain.tables.misfits import NewColumn
from dptrain.tables.values import Values

_FAR = 10  # times the reach of a column's range, which even a skewed one seldom passes
_FEW_CATEGORIES = 6  # up to here, another one is likelier a slip than one of a long tail


def refuse_misfits(
    records: Records, values: Values, table: TableInputs, parsed: Sequence[np.ndarray]
) -> list[Finding]:
    """Hand the cells that break a rule of misfits.py to the doubts of `values`."""
    places = []
    columns = []
    for at, column, unit, cells in zip(records.inputs, table.columns, table.units, parsed, strict=False):
        if column["kind"] in (NUMBER, DATE) or misfits.known_names(column):
            places.append(at)
            columns.append(_new_column(values, at, column, unit or "", cells))
    findings = []
    for misfit in misfits.find_misfits(columns):
        remark = MisfitCells(flagged_cells(records.grid, places[misfit.column], misfit.rows), misfit.rule)
        findings.append(values.doubts.weigh(remark, misfit.rows))
    return findings


def _new_column(values: Values, at: int, column: Description, unit: str, parsed: np.ndarray) -> NewColumn:
    cells = values.grid.columns[at]
    if column["kind"] == CATEGORY:
        reading = Reading.of(column)
        names = ["", *(category_name(text, reading) for text in cells.values.to_pylist())]
        codes = np.where(parsed == 0, 0, cells.codes + 1)
        return NewColumn(column, unit, np.full(len(parsed), np.nan), names, codes)
    if column["kind"] == DATE:
        return NewColumn(column, unit, parsed, [""], np.zeros(len(parsed), int))
    if values.reading(at, NUMBER).units is None:
        return NewColumn(column, unit, parsed, [""], np.zeros(len(parsed), np.int8))
    units, places = np.unique(values.cell_units(at), return_inverse=True)
    return NewColumn(column, unit, parsed, units.tolist(), places[cells.codes])


def odd_inputs(
    records: Records, source: str, table: TableInputs, parsed: Sequence[np.ndarray], scored: np.ndarray
) -> Iterator[Finding]:
    """Remarks on what tells the model little or nothing, among the rows that are `scored`."""
    grid = records.grid
    all_missing = scored & ~blank_rows(grid)  # blank rows have a remark already
    among = slice(None) if scored.all() else scored  # a slice copies nothing
    for at, column, values in zip(records.inputs, table.columns, parsed, strict=True):
        missing = values == 0 if column["kind"] == CATEGORY else np.isnan(values)
        all_missing &= missing
        if missing[among].all():
            yield EmptyNewColumn(source, column["name"])
        elif features.unfamiliar(column, values[among]):
            yield UnfamiliarColumn(column["name"])
        elif "categories" in column:
            others = scored & ~missing & ~np.isin(values, features.declared_digests(column))
            if others.any():
                yield UndeclaredCategories(grid.title(at), int(others.sum()))
        elif 2 <= len(misfits.known_names(column)) <= _FEW_CATEGORIES and column.get("clear", True):
            others = scored & ~missing & ~np.isin(values, features.declared_digests(column))
            if others.any():
                yield UnknownCategories(flagged_cells(grid, at, others), tuple(misfits.known_names(column)))
        elif column["kind"] == NUMBER and misfits.has_range(column):
            far = scored & (np.abs(values - column["centre"]) > _FAR * column["limit"] * column["scale"])
            if far.any():
                yield FarValues(flagged_cells(grid, at, far))
    if all_missing.any():
        yield RowsWithoutInputs(grid.where(int(all_missing.argmax())), int(all_missing.sum()))


def assumed_units(records: Records, values: Values, trained_units: list[str | None]) -> Iterator[Finding]:
    """Remarks on columns that have a unit in only one of training and this file, and are read as they stand.

    A bare number is taken to be in training's unit. Beside percentages, it could also be a fraction.
    """
    grid = records.grid
    for at, trained in zip((*records.inputs, *records.labels), trained_units, strict=False):
        unit = values.commonest_unit(at) if values.kind(at) == NUMBER else None
        if (unit and trained == "") or (unit == "" and trained == "%"):
            yield UnitUnlikeTraining(grid.path, grid.title(at), unit, trained)
