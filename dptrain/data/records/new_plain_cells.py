"""Encoding the cells of a few new rows that leave nothing to check, all the columns of a kind at once.

A *familiar* cell is a Python number or a whole day within the range that training did not clip, or a category
that has an input of its own. An *unfamiliar* one is a little outside that range, or is another word. No
reading rule and no misfit is about either. A column is *plain* if its cells are null or familiar, or if they
are null or unfamiliar and too few to judge as a whole. Any other column is left to new_rows.py, whose checks
cost most of a millisecond a column.
"""

import datetime
import math
import re
import unicodedata
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import pandas

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import Encoding, required
from dptrain.data.records.frames import value_text
from dptrain.data.records.reference_row import ReferenceColumn, ReferenceRow
from dptrain.formats.grid import CATEGORY, DATE, NUMBER
from dptrain.tables import features, misfits, missing_values
from dptrain.tables.category_names import Reading, category_digests, category_name
from dptrain.tables.dates import DAY_ZERO
from dptrain.tables.descriptions import Description

# What a cell is. They are bits, so that a column's cells can be joined.
NULL = 0
FAMILIAR = 1
UNFAMILIAR = 2
_ODD = 4

_NUMBER_TYPES = frozenset([float, int, np.float64, np.int64, np.int32, type(None), type(pandas.NA)])
_LEEWAY = 2  # times the reach of a column's range, within which no number is wild or a doubtful code
_ISO_DAY = re.compile(r"(19|20)\d\d-\d\d-\d\d", re.ASCII)
_ANSWERS = {word for question in misfits.ANSWERS for side in question for word in side}
_MOST_REMEMBERED = 1000  # spellings of one column's categories


class PlainInputs(NamedTuple):
    """The model inputs of the plain columns."""

    inputs: np.ndarray  # float32 [rows, model inputs]; those of any other column mean nothing
    is_plain: np.ndarray  # bool [columns]
    cells: np.ndarray  # [rows, columns]: in a plain column, NULL, FAMILIAR or UNFAMILIAR


class PlainCells:
    """What is worked out once for a run's columns."""

    def __init__(self, encoding: Encoding, dataset: DatasetConfig) -> None:
        self.columns = required(ReferenceRow.of(encoding)).columns
        self._width = encoding.input_shape[0]
        kinds = np.array([column.description["kind"] for column in self.columns])
        self._number_places = np.flatnonzero(kinds == NUMBER)
        self._date_places = np.flatnonzero(kinds == DATE)
        self._quantity_places = np.concatenate([self._number_places, self._date_places])
        self._category_places = np.flatnonzero(kinds == CATEGORY)
        units = required(encoding.table).units
        self._quantities = _Quantities(
            [self.columns[at] for at in self._quantity_places],
            [units[at] for at in self._quantity_places],
            dataset,
        )
        self._categories = [_Categories(self.columns[at], dataset) for at in self._category_places]

    def encode(self, cells: np.ndarray) -> PlainInputs | None:
        """For Python objects [rows, columns]. None if a column of numbers holds anything else.

        How a text such as 1,234 is read depends on the other columns, so those are then needed too.
        """
        rows = len(cells)
        quantities = _as_floats(cells[:, self._number_places])
        if quantities is None:
            return None
        if len(self._date_places):
            days = [list(map(_as_day, row)) for row in cells[:, self._date_places].tolist()]
            quantities = np.hstack([quantities, days])
        inputs = np.zeros((rows, self._width), np.float32)
        found = np.empty(cells.shape, np.uint8)
        found[:, self._quantity_places] = self._quantities.judge(quantities)
        self._quantities.write(quantities, inputs)

        if self._categories:
            texts = cells[:, self._category_places].tolist()
            slots = np.array([list(map(_Categories.slot, self._categories, row)) for row in texts])
            found[:, self._category_places] = slots[:, :, 0]
            inputs[np.arange(rows)[:, None], slots[:, :, 1]] = 1
        most = UNFAMILIAR if rows < misfits.FEWEST_TO_JUDGE else FAMILIAR
        return PlainInputs(inputs, np.bitwise_or.reduce(found, 0) <= most, found)


class _Quantities:
    """All the columns of numbers and dates. Each array has an entry for each."""

    def __init__(
        self, columns: list[ReferenceColumn], units: list[str | None], dataset: DatasetConfig
    ) -> None:
        descriptions = [column.description for column in columns]
        ranges = {
            key: np.array([each.get(key, 1.0) for each in descriptions], np.float64)
            for key in ("centre", "scale", "limit")
        }
        self._ranges = cast(Description, ranges)
        self._wider_ranges = cast(Description, ranges | {"limit": _LEEWAY * ranges["limit"]})
        self._may_be_plain = np.array(
            [_may_be_plain(each, unit, dataset) for each, unit in zip(descriptions, units, strict=True)], bool
        )
        self._codes_for_missing = _padded(
            [
                missing_values.declared_codes(dataset.missing, each["name"])
                + missing_values.usual_codes(each)
                for each in descriptions
            ]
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

    def judge(self, numbers: np.ndarray) -> np.ndarray:
        """[rows, columns]: what each of the cells is, from their values."""
        is_harmless = misfits.in_range(self._wider_ranges, numbers)
        is_harmless &= (numbers[:, :, None] != self._codes_for_missing).all(2)
        found = np.where(misfits.in_range(self._ranges, numbers), FAMILIAR, UNFAMILIAR)
        found[~is_harmless] = _ODD
        found[np.isnan(numbers)] = NULL
        found[:, ~self._may_be_plain] = _ODD
        return found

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
    """One column of categories or of free text, which remembers the cells that it has seen."""

    def __init__(self, column: ReferenceColumn, dataset: DatasetConfig) -> None:
        self._column = column
        self._marks = missing_values.MISSING | missing_values.declared_words(
            dataset.missing, column.description["name"]
        )
        self._missing_flag = int(column.positions[0])
        self._slot_of_text = lru_cache(_MOST_REMEMBERED)(self._look_up)

    def slot(self, cell: Any) -> tuple[int, int]:
        """What the cell is, and the position of the input that it sets."""
        if type(cell) is str:
            return self._slot_of_text(cell)
        if _is_null(cell):
            return NULL, self._missing_flag
        if isinstance(cell, int | np.integer) or (
            isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
        ):
            return self._slot_of_text(value_text(cell, quantity=False, decimal_comma=False).decode())
        return _ODD, self._missing_flag

    def _look_up(self, text: str) -> tuple[int, int]:
        column = self._column
        is_tidy = text.isprintable() and text == text.strip()
        may_be_missing = unicodedata.normalize("NFKC", text).lower() in self._marks
        if column.is_text or "buckets" in column.description or not is_tidy or may_be_missing:
            return _ODD, self._missing_flag
        reading = Reading.of(column.description)
        digests = category_digests([text], reading)
        position = int(column.positions[column.inputs(digests).argmax()])
        if digests[0] in self._known_digests:
            return FAMILIAR, position
        # Digits may be a known code without its zeros, and an answer may be a known one in another spelling.
        name = category_name(text, reading)
        is_word = any(map(str.isalpha, name)) and name not in _ANSWERS
        return UNFAMILIAR if is_word else _ODD, position

    @cached_property
    def _known_digests(self) -> np.ndarray:
        return features.declared_digests(self._column.description)


def _may_be_plain(column: Description, unit: str | None, dataset: DatasetConfig) -> bool:
    if "scale" not in column or unit == "%":  # A bare number beside percentages could be a fraction.
        return False
    return column["kind"] == NUMBER or not missing_values.declared_words(dataset.missing, column["name"])


def _is_null(cell: Any) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)
    return cell is None or cell is pandas.NA or cell is pandas.NaT


def _as_day(cell: Any) -> float:
    """The number of a date without a time, NaN for a null, and for any other cell infinity, which is odd."""
    if _is_null(cell):
        return math.nan
    if isinstance(cell, datetime.date):
        cell = value_text(cell, quantity=True, decimal_comma=False).decode()
    if isinstance(cell, str) and _ISO_DAY.fullmatch(cell):
        with suppress(ValueError):
            return float((np.datetime64(cell) - DAY_ZERO.astype("datetime64[D]")).astype(int))
    return math.inf


def _as_floats(cells: np.ndarray) -> np.ndarray | None:
    """The objects as float64 with NaN for a null, or None if any is no number."""
    types = set(map(type, cells.ravel().tolist()))
    if not types <= _NUMBER_TYPES:
        return None
    if type(pandas.NA) in types:
        cells = np.where(pandas.isna(cells), np.nan, cells)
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
