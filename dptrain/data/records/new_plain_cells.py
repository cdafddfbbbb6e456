"""Encoding the cells of a few new rows that leave nothing to check, all the columns of a kind at once.

A cell is *plain* if it is null, a Python number within the range that training did not clip, or a category
that has an input of its own. No reading rule acts on such a cell, and no misfit or remark is about it. Any
column with another cell is left to new_rows.py, whose checks cost about a millisecond a column.
"""

import math
import unicodedata
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pandas

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import Encoding, required
from dptrain.data.records.frames import value_text
from dptrain.data.records.reference_row import ReferenceColumn, ReferenceRow
from dptrain.formats.grid import CATEGORY, NUMBER
from dptrain.tables import features, misfits, missing_values
from dptrain.tables.category_names import Reading, category_digests
from dptrain.tables.descriptions import Description

_NUMBER_TYPES = frozenset([float, int, np.float64, np.int64, np.int32, type(None)])
_MOST_REMEMBERED = 1000  # spellings of one column's categories
_NOT_PLAIN = -1  # in place of an input's position


class PlainInputs(NamedTuple):
    """The model inputs of the columns whose cells are all plain."""

    inputs: np.ndarray  # float32 [rows, model inputs]; those of any other column mean nothing
    is_plain: np.ndarray  # bool [columns]
    is_null: np.ndarray  # bool [rows, columns], for the plain columns


class PlainCells:
    """What is worked out once for a run's columns."""

    def __init__(self, encoding: Encoding, dataset: DatasetConfig) -> None:
        self.columns = required(ReferenceRow.of(encoding)).columns
        self._width = encoding.input_shape[0]
        kinds = np.array([column.description["kind"] for column in self.columns])
        self._number_places = np.flatnonzero(kinds == NUMBER)
        self._category_places = np.flatnonzero(kinds == CATEGORY)
        units = required(encoding.table).units
        self._numbers = _Numbers(
            [self.columns[at] for at in self._number_places],
            [units[at] for at in self._number_places],
            dataset,
        )
        self._categories = [_Categories(self.columns[at], dataset) for at in self._category_places]
        self._category_flags = np.array([each.missing_flag for each in self._categories], np.int64)

    def encode(self, cells: np.ndarray) -> PlainInputs | None:
        """For Python objects [rows, columns]. None if a column of numbers holds anything else.

        How a text such as 1,234 is read depends on the other columns, so those are then needed too.
        """
        numbers = _as_floats(cells[:, self._number_places])
        if numbers is None:
            return None
        inputs = np.zeros((len(cells), self._width), np.float32)
        is_plain = np.zeros(len(self.columns), bool)
        is_null = np.zeros(cells.shape, bool)
        is_null[:, self._number_places] = np.isnan(numbers)
        is_plain[self._number_places] = self._numbers.are_plain(numbers)
        self._numbers.write(numbers, inputs)

        rows = cells[:, self._category_places].tolist()
        slots = np.array([list(map(_Categories.position, self._categories, row)) for row in rows], np.int64)
        is_null[:, self._category_places] = slots == self._category_flags
        is_plain[self._category_places] = (slots != _NOT_PLAIN).all(0)
        inputs[np.arange(len(inputs))[:, None], np.maximum(slots, self._category_flags)] = 1
        return PlainInputs(inputs, is_plain, is_null)


class _Numbers:
    """All the columns of numbers. Each array has an entry for each."""

    def __init__(
        self, columns: list[ReferenceColumn], units: list[str | None], dataset: DatasetConfig
    ) -> None:
        descriptions = [column.description for column in columns]
        ranges = {
            key: np.array([each.get(key, 1.0) for each in descriptions], np.float64)
            for key in ("centre", "scale", "limit")
        }
        self._ranges = cast(Description, ranges)
        # A bare number beside percentages could be a fraction.
        self._may_be_plain = np.array(
            ["scale" in each and unit != "%" for each, unit in zip(descriptions, units, strict=True)], bool
        )
        self._declared_codes = _padded(
            [missing_values.declared_codes(dataset.missing, each["name"]) for each in descriptions]
        )
        self._edges = _padded([each["edges"] for each in descriptions])
        self._has_bins = np.array([bool(each["edges"]) for each in descriptions], bool)
        # A column's inputs are its scaled value, the flag for a missing one, its bins, and then its codes.
        self._scaled = np.array([int(column.positions[0]) for column in columns], np.int64)
        self._flags = np.array([int(column.positions[1]) for column in columns], np.int64)
        self._coded = [
            (at, column.code_count, int(column.positions[-column.code_count]))
            for at, column in enumerate(columns)
            if column.code_count
        ]

    def are_plain(self, numbers: np.ndarray) -> np.ndarray:
        """bool [columns], for float64 [rows, columns]."""
        is_plain = np.isnan(numbers) | misfits.in_range(self._ranges, numbers)
        if self._declared_codes.size:
            is_plain &= (numbers[:, :, None] != self._declared_codes).all(2)
        return is_plain.all(0) & self._may_be_plain

    def write(self, numbers: np.ndarray, inputs: np.ndarray) -> None:
        """Put the numbers [rows, columns] into the model's inputs [rows, model inputs]."""
        is_null = np.isnan(numbers)
        bins = (numbers[:, :, None] > self._edges).sum(2)
        rows = np.arange(len(inputs))
        # A number without bins sets no slot, so it writes a 0 to its flag.
        has_bin = self._has_bins & ~is_null
        inputs[rows[:, None], self._flags + has_bin + bins] = has_bin | is_null
        inputs[:, self._scaled] = features.scaled_values(self._ranges, numbers)
        for at, count, first in self._coded:
            inputs[rows, first + features.remainders(numbers[:, at], count)] = ~is_null[:, at]


class _Categories:
    """One column of categories or of free text, which remembers the input that each plain cell sets."""

    def __init__(self, column: ReferenceColumn, dataset: DatasetConfig) -> None:
        self._column = column
        self._marks = missing_values.MISSING | missing_values.declared_words(
            dataset.missing, column.description["name"]
        )
        self.missing_flag = int(column.positions[0])
        self._positions: dict[str, int] = {}

    def position(self, cell: Any) -> int:
        """The position of the input that the cell sets, or _NOT_PLAIN."""
        if type(cell) is not str:
            if cell is None or cell is pandas.NA or (isinstance(cell, float) and math.isnan(cell)):
                return self.missing_flag
            if not (isinstance(cell, int | np.integer) or (isinstance(cell, float) and cell.is_integer())):
                return _NOT_PLAIN
            cell = value_text(cell, quantity=False, decimal_comma=False).decode()
        position = self._positions.get(cell)
        if position is None:
            position = self._look_up(cell)
            if position != _NOT_PLAIN and len(self._positions) < _MOST_REMEMBERED:
                self._positions[cell] = position
        return position

    def _look_up(self, text: str) -> int:
        description = self._column.description
        is_tidy = text.isprintable() and text == text.strip()
        if not is_tidy or unicodedata.normalize("NFKC", text).lower() in self._marks:
            return _NOT_PLAIN
        digests = category_digests([text], Reading.of(description))
        if digests[0] not in self._known_digests:
            return _NOT_PLAIN
        return int(self._column.positions[self._column.inputs(digests).argmax()])

    @cached_property
    def _known_digests(self) -> np.ndarray:
        return features.declared_digests(self._column.description)


def _as_floats(cells: np.ndarray) -> np.ndarray | None:
    """The objects as float64 with NaN for a null, or None if any is no number."""
    types = set(map(type, cells.ravel().tolist()))
    if not types <= _NUMBER_TYPES | {type(pandas.NA)}:
        return None
    if type(pandas.NA) in types:
        cells = np.where(pandas.isna(cells), None, cells)
    try:
        return cells.astype(np.float64)
    except OverflowError:  # a whole number of hundreds of digits
        return None


def _padded(lists: list[list[float]]) -> np.ndarray:
    """float64 [lists, the longest's length], padded with NaN."""
    padded = np.full((len(lists), max(map(len, lists), default=0)), np.nan)
    for row, values in zip(padded, lists, strict=True):
        row[: len(values)] = values
    return padded
