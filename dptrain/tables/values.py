"""What the cells of a grid mean, each read alone under a type, a unit and a spelling that are given."""

import hashlib
import string
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_readings import ReadByRule
from dptrain.formats import column_settings
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid, flags
from dptrain.tables import centuries, codes, dates, missing_values
from dptrain.tables.descriptions import Description
from dptrain.tables.doubts import Doubts, flagged_cells
from dptrain.tables.numerals import are_ranges, read_numbers, usual_unit
from dptrain.tables.readings import ColumnReading, apply_rules
from dptrain.tables.rules import NOT_IN_FIRST_READING, RULES
from dptrain.tables.rules.reading_rule import CellType, Certainty, Column
from dptrain.user_text import fold

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS}
# These mean "missing" only among numbers and dates. Elsewhere they can be categories or classes, such as the
# sign of a blood group.
DASHES = {"-", "--", "\u2013", "\u2014"}
LETTERED_DOTS = {"._", *(f".{letter}" for letter in string.ascii_lowercase)}  # of SAS and Stata
_DOTS = {".", *LETTERED_DOTS}
MISSING_QUANTITY = {*DASHES, *_DOTS, "none", "missing", "unknown"}

# Numbers and dates each have two spellings: 0 is the decimal point or the month first, and 1 is the decimal
# comma or the day first.
_READERS = {NUMBER: read_numbers, DATE: dates.read_dates}
CONVENTION = 10  # so many cells show how a file spells its values, where others contradict them


def digest(text: str) -> int:
    """A 64-bit hash of a category or a text, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


class Reading(NamedTuple):
    """How a column's cells become categories. A run saves it."""

    exact: bool = False  # as a schema's text: 250.0 and 250.00 are two codes, and NA is no null
    present: Sequence[str] = ()  # declared categories that would otherwise mark a missing value
    typography: bool = False  # as `fold` takes it
    murmur: bool = False  # the upper half of a digest is MurmurHash3, which an ONNX file can compute too

    @classmethod
    def of(cls, description: Description) -> "Reading":
        """From a column's saved description."""
        return cls(
            exact=description.get("exact", False),
            present=description.get("present", ()),
            typography=description.get("typography", False),
            murmur=description.get("murmur", False),
        )


def category_name(text: str, reading: Reading) -> str:
    """The one spelling of the category that a cell holds."""
    if reading.exact and text.replace(".", "").isdecimal():
        return text
    return fold(text, reading.typography)


def category_digests(texts: Iterable[str], reading: Reading) -> np.ndarray:
    """uint64 [texts]: the digests of the texts' category names."""
    return name_digests([category_name(text, reading) for text in texts], reading)


def name_digests(names: Sequence[str], reading: Reading) -> np.ndarray:
    """uint64 [names]: the digests of names that `category_name` has given."""
    digests = np.array([digest(name) for name in names], np.uint64)
    if not reading.murmur:
        return digests
    upper = np.array([mmh3.hash(name.encode(), signed=False) for name in names], np.uint64)
    return (upper << np.uint64(32)) | (digests & np.uint64(2**32 - 1))


class Quantities(NamedTuple):
    """Some columns of numbers or dates, and what was in doubt in reading them."""

    columns: dict[int, np.ndarray]  # by position: float64 [rows], with NaN where a value is missing
    findings: list[Finding]


@dataclass
class Values:
    """Parses the columns of one grid. No cell changes how another is read.

    `quantities` and `categories` give a value for each row. Most other methods answer for each distinct value
    of a column, and `grid.columns[column].codes` turns such an answer into one for each row. A cell that does
    not fit its column counts as missing, and `doubts` judges whether that matters.
    """

    grid: Grid
    config: DatasetConfig
    spellings: dict[str, int] = field(default_factory=dict)  # by type
    kinds: dict[int, str] = field(default_factory=dict)  # by column; any other holds categories
    units: dict[int, str] = field(default_factory=dict)  # by column; any other may have any unit
    doubts: Doubts = field(default_factory=Doubts)
    inherits: bool = False  # whether `spellings` have passed the owner's check, on the training file
    first_reading: bool = False  # whether the model was trained before cells had the rules of today
    described: dict[int, Description] = field(default_factory=dict)  # by column, as a finished run saved it
    _readings: dict[tuple[int, str], ColumnReading] = field(default_factory=dict)
    _types: dict[int, np.ndarray] = field(default_factory=dict)

    def missing(self, column: int, quantity: bool = False) -> np.ndarray:
        """For each distinct value, whether it marks a missing one. A `quantity` has more such marks."""
        cells = self.grid.columns[column]
        declared = self._declared_missing(column)
        if not quantity:
            return cells.among(MISSING | declared)
        missing = cells.among(MISSING | declared | MISSING_QUANTITY)
        numbers = missing_values.declared_codes(self.config.missing, self.grid.name(column))
        if numbers:  # such as 999, however a cell spells it
            missing = missing | missing_values.are_codes(np.stack(read_numbers(cells)), numbers)
        return missing

    def missing_labels(self, column: int, quantity: bool) -> np.ndarray:
        """As `missing`. A dot is never a class, and "unknown" may be one."""
        return self.missing(column, quantity) | self.grid.columns[column].among(_DOTS)

    def kind(self, column: int) -> str:
        """The type that was given."""
        return self.kinds.get(column, CATEGORY)

    def readable(self, column: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """For each distinct value, whether it is of that kind in the first spelling, and in the second."""
        first, second = self._read(column, kind)
        return ~np.isnan(first), ~np.isnan(second)

    def holds(self, column: int, kind: str) -> np.ndarray:
        """For each distinct value, whether it is of that kind in either spelling."""
        first, second = self.readable(column, kind)
        return first | second

    def is_typed_text(self, column: int) -> bool:
        """Whether the file's schema says that the column holds text, beside a null of its own."""
        return self.grid.has_schema and self.grid.columns[column].declared in (TEXT, CATEGORY)

    def categories(self, column: int, reading: Reading, respelled: Cells | None = None) -> np.ndarray:
        """uint64 [rows]: the digest of each row's value, or 0 where it is missing.

        `respelled` takes the place of the column's cells, and must have their rows and codes.
        """
        cells = self.grid.columns[column] if respelled is None else respelled
        digests = category_digests(cells.values.to_pylist(), reading)
        if reading.exact and self.is_typed_text(column):
            missing = cells.among({"", *self._declared_missing(column)})
        else:
            missing = self.missing(column)
        digests[missing & ~np.isin(digests, category_digests(reading.present, reading))] = 0
        return digests[cells.codes]

    def cell_units(self, column: int) -> np.ndarray:
        """For each distinct value, the unit or currency of its number; "" if it has none or is no number."""
        units = self.reading(column, NUMBER).units
        return np.full(len(self.grid.columns[column].values), "", object) if units is None else units

    def cell_types(self, column: int) -> np.ndarray:
        """For each distinct value, its CellType: what it says of the column's type."""
        if column not in self._types:
            self._types[column] = self._cell_types(column)
        return self._types[column]

    def _cell_types(self, column: int) -> np.ndarray:
        cells = self.grid.columns[column]
        types = self.reading(column, NUMBER).types.copy()
        if self.is_typed_text(column):  # its schema could have made bare digits numbers
            types[(types == CellType.NUMBER) & codes.bare(cells)] = CellType.WORD
        elif self.grid.separator is None:
            types[(types == CellType.NUMBER) & codes.zero_padded(cells)] = CellType.CODE
        words = types == CellType.WORD
        if words.any():
            types[words] = self.reading(column, DATE).types[words]
            types[(types == CellType.WORD) & are_ranges(cells)] = CellType.RANGE
        return types

    def commonest_unit(self, column: int) -> str | None:
        """The commonest unit of a column's numbers, or ""; None if it has no numbers. It is never saved."""
        counts = np.where(self.holds(column, NUMBER), self.grid.columns[column].counts, 0)
        if self.reading(column, NUMBER).units is None:
            return "" if counts.any() else None
        units, codes = np.unique(self.cell_units(column), return_inverse=True)
        return units[np.bincount(codes, counts).argmax()] if counts.any() else None

    def follow_own_spellings(self) -> None:
        """For rows that no guarantee is about: take the spellings that this file clearly shows."""
        for kind in (NUMBER, DATE):
            evidence = self._evidence(kind, self.kinds)
            lead_needed = CONVENTION if evidence.min() > 0 else 1
            if evidence.max() - evidence.min() >= lead_needed:
                self.spellings = self.spellings | {kind: int(evidence.argmax())}

    def quantities(self, kinds: dict[int, str]) -> Quantities:
        """Read the columns in `kinds`, which says for each whether it holds numbers or dates."""
        shown = {kind: self._shows_spelling(kind, kinds) for kind in set(kinds.values())}
        columns = {}
        findings: list[Finding] = []
        for column, kind in kinds.items():
            columns[column], about_column = self._quantity(column, kind, shown[kind])
            findings += about_column
        self._readings.clear()
        return Quantities(columns, findings)

    def bounds(self, column: int, kind: str, declared: tuple[Any, Any]) -> tuple[float, float]:
        """A column's declared bounds, on the scale of its values."""
        cells = Cells.of(pa.chunked_array([[str(bound) for bound in declared]], pa.large_string()))
        first, second = _READERS[kind](cells)
        values = second if kind == DATE and self.config.day_first else first
        low, high = values[cells.codes]
        if not (low < high and np.isfinite(high - low)):
            example = "[0, 100]" if kind == NUMBER else "[2020-01-01, 2024-12-31]"
            raise DptrainError(
                f"dataset.bounds: {self.grid.title(column)} needs a low and a high {kind}, as in {example}"
            )
        return float(low), float(high)

    def reading(self, column: int, kind: str) -> ColumnReading:
        """What the rules for numbers, or those for dates, make of the column's distinct values."""
        if (column, kind) not in self._readings:
            cells = self.grid.columns[column]
            left_out = NOT_IN_FIRST_READING if self.first_reading else ()
            self._readings[column, kind] = apply_rules(
                [rule for rule in RULES if rule.kind == kind and rule not in left_out],
                Column(
                    name=self.grid.name(column),
                    cells=cells,
                    values=np.full((2, len(cells.values)), np.nan),
                    unread=np.flatnonzero(~self.missing(column, quantity=True)),
                    dataset=self.config,
                    described=self._description(column, kind),
                ),
            )
        return self._readings[column, kind]

    def distinct_quantities(self, column: int, kind: str) -> np.ndarray:
        """float64 [distinct values]: the numbers or dates in the spelling in use, whatever their units."""
        first, second = self._read(column, kind)
        if self._spelling(kind) == 0:
            takes_second = np.isnan(first)
        elif kind == NUMBER and not self.grid.separator:  # numeric cells of xlsx or Parquet have a point
            takes_second = np.isnan(first) | (self._has_comma(column) & ~np.isnan(second))
        else:
            takes_second = ~np.isnan(second)
        return np.where(takes_second, second, first)  # a cell that has only one reading gets that one

    def bounds_of(self, column: int, kind: str) -> tuple[float, float] | None:
        """The column's range in dataset.bounds, if it has one and is known to be of that kind."""
        if column not in self._declared_bounds or self.kinds.get(column) != kind:
            return None
        return self.bounds(column, kind, self._declared_bounds[column])

    @cached_property
    def _declared_bounds(self) -> dict[int, tuple[Any, Any]]:
        """By column. A file of new rows need not have every column that the setting names."""
        bounds = {}
        for name, pair in (self.config.bounds or {}).items():
            with suppress(DptrainError):
                bounds |= column_settings.declared_bounds(self.grid, {name: pair})
        return bounds

    def _description(self, column: int, kind: str) -> Description | None:
        """The column's range, from a finished run or else from dataset.bounds."""
        if column in self.described:
            return self.described[column]
        if self.kinds.get(column) != kind:
            return None
        bounds = self.bounds_of(column, kind)
        if bounds is None:  # The rules are still told that the column's kind is settled.
            return Description(name=self.grid.name(column), kind=kind)
        low, high = bounds
        return Description(
            name=self.grid.name(column), kind=kind, centre=(low + high) / 2, scale=(high - low) / 4, limit=2
        )

    def _declared_missing(self, column: int) -> set[str]:
        return missing_values.declared_words(self.config.missing, self.grid.name(column))

    def _read(self, column: int, kind: str) -> np.ndarray:
        """The distinct values in each of the two spellings, with NaN where they are missing or unreadable."""
        return self.reading(column, kind).values

    def _about_rules(self, column: int, kind: str) -> Iterator[Finding]:
        """A finding for each rule that recognised some cells without being sure of them."""
        for rule, recognised in self.reading(column, kind).by_rule():
            if rule.certainty is Certainty.SURE:
                continue
            rows = recognised[self.grid.columns[column].codes]
            remark = ReadByRule(flagged_cells(self.grid, column, rows), rule.name, rule.meaning)
            yield remark if rule.certainty is Certainty.LIKELY else self.doubts.weigh(remark, rows)

    def _quantity(self, column: int, kind: str, shown: bool) -> tuple[np.ndarray, list[Finding]]:
        """A column's values [rows], and the owner's check of them. `shown` is what `_shows_spelling` says."""
        grid = self.grid
        cells = grid.columns[column]
        reading = self.reading(column, kind)
        values = self.distinct_quantities(column, kind)
        unreadable = reading.unreadable
        findings: list[Finding | None] = [*self._about_rules(column, kind)]
        unit = self.units.get(column) if kind == NUMBER else None
        if reading.units is not None:
            if unit is not None:
                in_another_unit = ~np.isin(reading.units, ["", usual_unit(unit)])
                values[in_another_unit] = np.nan
                unreadable = unreadable | in_another_unit
            findings.append(self.doubts.about_units(grid, column, reading.units, counted=np.abs(values) > 0))
        findings += self.doubts.about_unreadable(grid, column, kind, unit, unreadable)
        if kind == NUMBER:
            findings.append(self._doubt_points(column))
        findings.append(self._doubt_spelling(column, kind, shown))
        if kind == DATE:
            is_past = centuries.is_past(grid.name(column), self.config) and not self.first_reading
            findings += dates.assumptions(cells, grid.path, grid.title(column), is_past)
        by_row = values[cells.codes] + 0.0  # -0.0 becomes 0.0
        return by_row, [finding for finding in findings if finding is not None]

    def _ambiguous(self, column: int, kind: str) -> np.ndarray:
        """For each distinct value, whether it has one meaning in each of the two spellings."""
        first, second = self._read(column, kind)
        return (first != second) & ~np.isnan(first + second)

    def _evidence(self, kind: str, kinds: dict[int, str]) -> np.ndarray:
        """How many cells of that kind make sense in the first spelling only, and in the second only."""
        total = np.zeros(2)
        for column in _columns_of(kind, kinds):
            first, second = self.readable(column, kind)
            counts = self.grid.columns[column].counts
            total += counts[first & ~second].sum(), counts[second & ~first].sum()
        return total

    def _contrary(self, column: int, kind: str) -> np.ndarray:
        """For each distinct value, whether it makes sense only in the spelling that is not in use."""
        first, second = self.readable(column, kind)
        contrary = second & ~first if self._spelling(kind) == 0 else first & ~second
        if kind == NUMBER and not self.grid.separator:  # a numeric cell's point says nothing about text
            contrary &= self._has_comma(column)
        return contrary

    def _shows_spelling(self, kind: str, kinds: dict[int, str]) -> bool:
        """Whether the columns of that kind bear out the spelling in use, which the noise may have chosen."""
        contrary = np.zeros(len(self.grid), bool)
        for column in _columns_of(kind, kinds):
            contrary |= self._contrary(column, kind)[self.grid.columns[column].codes]
        first, second = self._evidence(kind, kinds)
        supported = first > second if self._spelling(kind) == 0 else second > first
        inherited = self.inherits and kind in self.spellings
        return (supported or inherited) and not self.doubts.matter(contrary)

    def _has_comma(self, column: int) -> np.ndarray:
        return flags(pc.match_substring(self.grid.columns[column].values, ","))

    def _doubt_spelling(self, column: int, kind: str, shown: bool) -> Finding | None:
        """A finding on the cells that can be read in two ways, unless the spelling in use is beyond doubt."""
        grid = self.grid
        ambiguous = self._ambiguous(column, kind)
        points_are_decimal = not grid.separator or (grid.separator != ";" and self._spelling(kind) == 0)
        if kind == NUMBER and points_are_decimal and ambiguous.any():
            ambiguous &= self._has_comma(column)  # the others are left to `_doubt_points`
        if not ambiguous.any():
            return None
        if self._set_spelling(kind) is not None:
            return self.doubts.about_contrary_cells(grid, column, kind, self._contrary(column, kind))
        if kind == NUMBER and not grid.separator:  # the points in other columns may be those of numeric cells
            shown = self._shows_spelling(kind, {column: kind})
        return None if shown else self.doubts.about_spelling(grid, column, kind, ambiguous)

    def _doubt_points(self, column: int) -> Finding | None:
        """A finding on cells such as 1.234, which are plain fractions unless decimal commas are near."""
        grid = self.grid
        ambiguous = self._ambiguous(column, NUMBER)
        if grid.separator == ";" or not ambiguous.any():
            return None
        points = ambiguous & ~self._has_comma(column)
        given = self._set_spelling(NUMBER)
        if grid.separator:
            if given is None and (self._spelling(NUMBER) == 1 or self._has_decimal_commas):
                return self.doubts.about_spelling(grid, column, NUMBER, points)
        elif given != 0:  # the point is then read as a numeric cell's, whatever dataset.decimal says
            as_text = grid.columns[column].declared == TEXT and (given == 1 or self._has_decimal_commas)
            if as_text or self.doubts.matter(self._decimal_commas(column)):
                return self.doubts.about_points_in_text(grid, column, points)
        return None

    @cached_property
    def _has_decimal_commas(self) -> bool:
        rows = np.zeros(len(self.grid), bool)
        for column in _columns_of(NUMBER, self.kinds):
            rows |= self._decimal_commas(column)
        return self.doubts.matter(rows)

    def _decimal_commas(self, column: int) -> np.ndarray:
        """bool [rows]: the cells that make sense with a decimal comma alone."""
        first, second = self.readable(column, NUMBER)
        return (second & ~first)[self.grid.columns[column].codes]

    def _spelling(self, kind: str) -> int:
        """The spelling in use, 0 or 1: the settings', or else the survey's, or else the usual one."""
        given = self._set_spelling(kind)
        if given is not None:
            return given
        usual = 1 if kind == NUMBER and self.grid.separator == ";" else 0
        return self.spellings.get(kind, usual)

    def _set_spelling(self, kind: str) -> int | None:
        """The spelling that the settings give, if they do."""
        if kind == NUMBER and self.config.decimal != "auto":
            return int(self.config.decimal == "comma")
        if kind == DATE and self.config.day_first is not None:
            return int(self.config.day_first)
        return None


def _columns_of(kind: str, kinds: dict[int, str]) -> list[int]:
    return [column for column in kinds if kinds[column] == kind]
