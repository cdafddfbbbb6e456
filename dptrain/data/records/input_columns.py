"""What the settings, a saved run and the file's schema say about each input column of a table."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dptrain.data.encoding import required
from dptrain.data.estimates.column_descriptions import InputColumn, NamedColumn
from dptrain.data.estimates.follow_up import FollowUp
from dptrain.data.estimates.target_scales import TargetScales
from dptrain.data.records.label_columns import declared_target_scales, label_kinds
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.formats import column_settings
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, Cells, name_key
from dptrain.tables.descriptions import Description
from dptrain.tables.features import is_text
from dptrain.tables.missing_values import declared_words
from dptrain.tables.numerals import read_numbers
from dptrain.tables.values import MISSING, Reading, Values, category_name, name_digests
from dptrain.user_text import fold


def in_name_order(records: Records) -> Records:
    """The records with their inputs sorted by name, if the file has a header.

    Neither the model inputs nor the test split then depend on the order of the file's columns.
    """
    grid = records.grid
    if not grid.names:
        return records
    inputs = list(records.inputs)
    if grid.keyed:  # the order of JSON keys comes from the rows, so it must not even break a tie
        inputs.sort(key=grid.name)
    inputs.sort(key=lambda column: name_key(grid.name(column)))
    return replace(records, inputs=inputs)


def declare(records: Records, values: Values, request: Request) -> tuple[list[InputColumn], TargetScales]:
    """The input columns with their types and declarations, and the declared bounds of numeric labels."""
    grid = records.grid
    dataset = request.dataset
    bounds = column_settings.declared_bounds(grid, dataset.bounds)
    categories = column_settings.declared_categories(grid, dataset.categories)
    categorical = column_settings.find_all(grid, "dataset.categorical", dataset.categorical)
    targets = label_kinds(records, request)
    _require_inputs(records, "dataset.bounds", [column for column in bounds if column not in targets])
    _require_inputs(records, "dataset.categories", categories)
    _require_inputs(records, "dataset.categorical", categorical)
    texts = _declared_texts(records, request, otherwise_declared={*bounds, *categories, *categorical})

    saved = _saved_columns(request)
    columns = []
    for column in records.inputs:
        name = grid.name(column)
        kind = values.kind(column)
        if column in bounds:
            if column in categorical or column in categories:
                raise DptrainError(
                    f"dataset.bounds has no effect on {grid.title(column)}, which is categorical"
                )
            kind = DATE if kind == DATE else NUMBER
            columns.append(InputColumn(name, kind, bounds=values.bounds(column, kind, bounds[column])))
        elif kind == CATEGORY:
            listed = categories.get(column)
            before = saved.get(name_key(name))
            reading = Reading.of(before) if before else _reading(values, column, listed)
            is_undeclared = dataset.text is None and column not in categories and column not in categorical
            text = None if is_undeclared else column in texts
            columns.append(InputColumn(name, kind, categories=listed, reading=reading, text=text))
        else:
            columns.append(InputColumn(name, kind))

    target_scales = declared_target_scales(values, targets, bounds)
    if request.objective.reads_times:
        target_scales = FollowUp(target_scales.bounds)
    return columns, target_scales


def _declared_texts(records: Records, request: Request, otherwise_declared: set[int]) -> list[int]:
    """The columns in dataset.text, which no other setting and no earlier run may read another way."""
    grid = records.grid
    texts = column_settings.find_all(grid, "dataset.text", request.dataset.text)
    _require_inputs(records, "dataset.text", texts)
    if twice := otherwise_declared.intersection(texts):
        raise DptrainError(
            f"{grid.title(min(twice))} is in dataset.text, and also in dataset.bounds, dataset.categories or "
            "dataset.categorical: keep one"
        )
    if request.dataset.text is not None and request.earlier is not None:
        saved = _saved_columns(request)
        for column in records.inputs:
            before = saved.get(name_key(grid.name(column)))
            if before and is_text(before) != (column in texts):
                raise DptrainError(
                    f"model.weights: that run read {grid.title(column)} otherwise than dataset.text says, "
                    "and its weights fit only that reading: leave dataset.text out"
                )
    return texts


def _require_inputs(records: Records, key: str, named: Iterable[int]) -> None:
    others = set(named) - set(records.inputs)
    if others:
        raise DptrainError(f"{key} has no effect on {records.grid.title(min(others))}, which is not an input")


def stated_kinds(records: Records, request: Request) -> dict[int, str]:
    """The types of input columns that the schema, a saved run or the settings give. No cell is read.

    Each of those three overrules the ones before it.
    """
    grid = records.grid
    dataset = request.dataset
    kinds = {}
    for column in records.inputs:
        declared = grid.columns[column].declared
        if grid.has_schema and declared in (NUMBER, CATEGORY):
            kinds[column] = str(declared)
    saved = _saved_columns(request)
    for column in records.inputs:
        before = saved.get(name_key(grid.name(column)))
        if before and (before["name"] == grid.name(column) or not grid.keyed):
            kinds[column] = before["kind"]
    for column, bounds in column_settings.declared_bounds(grid, dataset.bounds).items():
        numbers, _ = read_numbers(Cells.of(pa.chunked_array([list(map(str, bounds))], pa.large_string())))
        kinds[column] = DATE if np.isnan(numbers).all() else NUMBER
    for column in column_settings.find_all(grid, "dataset.categorical", dataset.categorical):
        kinds[column] = CATEGORY
    for column in column_settings.declared_categories(grid, dataset.categories):
        kinds[column] = CATEGORY
    for column in column_settings.find_all(grid, "dataset.text", dataset.text):
        kinds[column] = CATEGORY
    return kinds


def _saved_columns(request: Request) -> dict[str, Description]:
    """By `name_key`, the columns of the run that is resumed, or whose weights this one starts from."""
    encoding = request.saved or request.earlier
    if encoding is None:
        return {}
    return {name_key(column["name"]): column for column in required(encoding.table).columns}


def with_names(records: Records, columns: list[InputColumn], users: np.ndarray | None) -> list[InputColumn]:
    """The columns, with each one of undeclared categories as a NamedColumn."""

    def named(at: int, column: InputColumn) -> InputColumn:
        if column.reading is None or column.categories or column.text:
            return column
        names = [category_name(text, column.reading) for text in records.grid.columns[at].values.to_pylist()]
        digests = name_digests(names, column.reading).tolist()
        return NamedColumn(**vars(column), names=dict(zip(digests, names, strict=True)), users=users)

    return list(map(named, records.inputs, columns))


def _reading(values: Values, column: int, listed: list[str] | None) -> Reading:
    """How a new run reads a column of categories. `listed` are those in dataset.categories."""
    if listed is None:
        return Reading(exact=values.is_typed_text(column), typography=True, murmur=True)
    declared = declared_words(values.config.missing, values.grid.name(column))
    missing_words = set(map(fold, MISSING | declared))
    return Reading(present=[name for name in listed if name and name in missing_words], typography=True)


def refuse_unused_settings(records: Records, values: Values, request: Request) -> None:
    """Refuse a setting for numbers or dates where no cell is one. That is known before the survey is paid."""
    dataset = request.dataset

    def has(kind: str) -> bool:
        columns = [at for at in records.inputs if values.kinds.get(at, kind) == kind]
        return any(values.holds(at, kind).any() for at in columns)

    if dataset.bins is not None and not has(NUMBER) and not has(DATE):
        raise DptrainError("dataset.bins has no effect: no input column holds numbers or dates")
    if dataset.day_first is not None and not has(DATE):
        raise DptrainError("dataset.day_first has no effect: no input column holds dates")
    if dataset.decimal != "auto" and not has(NUMBER) and not records.numeric_labels(request):
        raise DptrainError("dataset.decimal has no effect: no input column holds numbers")


def same_columns(columns: list[InputColumn], saved: list[Description]) -> bool:
    """Whether the columns have the names and kinds of those that a run saved."""
    now = [(name_key(column.name), column.kind) for column in columns]
    before = [(name_key(column["name"]), column["kind"]) for column in saved]
    return now == before
