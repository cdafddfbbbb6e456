"""What the cells of a grid mean, each read alone under a type, a unit and a spelling that are given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_readings import ReadByRule
from dptrain.formats import column_settings
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid
from dptrain.formats.shelf import Shelved, ShelvedArrays
from dptrain.tables import centuries, codes, dates, missing_values
from dptrain.tables.category_names import Reading, category_digests
from dptrain.tables.descriptions import Description
from dptrain.tables.doubts import Doubts, flagged_cells
from dptrain.tables.missing_values import DOTS, MISSING, MISSING_QUANTITY
from dptrain.tables.numerals import are_ranges, read_numbers, usual_unit
from dptrain.tables.readings import ColumnReading
from dptrain.tables.rules import NOT_IN_FIRST_READING, RULES
from dptrain.tables.rules.reading_rule import CellType, Certainty, Column
from dptrain.tables.spellings import Spellings

_READERS = {NUMBER: read_numbers, DATE: dates.read_dates}


class Quantities(NamedTuple):
    """Some columns of numbers or dates, and what was in doubt in reading them."""

    columns: ShelvedArrays  # by position: float64 [rows], with NaN where a value is missing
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
    _types: dict[int, Shelved[np.ndarray]] = field(default_factory=dict)
    _type_counts: dict[int, np.ndarray] = field(default_factory=dict)

    def missing(self, column: int, quantity: bool = False) -> np.ndarray:
        """For each distinct value, whether it marks a missing one. A `quantity` has more such marks."""
        return self._missing(column, self.grid.columns[column], quantity)

    def _missing(self, column: int, cells: Cells, quantity: bool) -> np.ndarray:
        declared = self._declared_missing(column)
        if not quantity:
            return cells.among(MISSING | declared)
        missing = cells.among(MISSING | declared | MISSING_QUANTITY)
        numbers = missing_values.declared_codes(self.config.missing, self.grid.name(column))
        if numbers:  # such as 999, however a cell spells it
            missing |= cells.each(lambda block: missing_values.are_codes(read_numbers(block), numbers))
        return missing

    def missing_labels(self, column: int, quantity: bool) -> np.ndarray:
        """As `missing`. A dot is never a class, and "unknown" may be one."""
        return self.missing(column, quantity) | self.grid.columns[column].among(DOTS)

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
        digests = cells.each(lambda block: category_digests(block.values.to_pylist(), reading))
        if reading.exact and self.is_typed_text(column):
            missing = cells.among({"", *self._declared_missing(column)})
        else:
            missing = self.missing(column)
        digests[missing & ~np.isin(digests, category_digests(reading.present, reading))] = 0
        return digests[cells.codes]

    def cell_units(self, column: int) -> np.ndarray:
        """For each distinct value, the unit or currency of its number; "" if it has none or is no number."""
        units = self.reading(column, NUMBER).units
        return np.full(self.grid.columns[column].distinct, "", object) if units is None else units

    def cell_types(self, column: int) -> np.ndarray:
        """For each distinct value, its CellType: what it says of the column's type."""
        if column not in self._types:
            self._types[column] = Shelved(self._cell_types(column))
        return self._types[column].read()

    def cells_of_each_type(self, column: int) -> np.ndarray:
        """By CellType, the number of the column's cells."""
        if column not in self._type_counts:
            counts = self.grid.columns[column].counts
            self._type_counts[column] = np.bincount(self.cell_types(column), counts, len(CellType))
        return self._type_counts[column]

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
        holds = self.holds(column, NUMBER)
        if self.reading(column, NUMBER).units is None:
            return "" if holds.any() else None
        counts = np.where(holds, self.grid.columns[column].counts, 0)
        units, codes = np.unique(self.cell_units(column), return_inverse=True)
        return units[np.bincount(codes, counts).argmax()] if counts.any() else None

    def follow_own_spellings(self) -> None:
        """For rows that no guarantee is about: take the spellings that this file clearly shows."""
        self.spellings = self.spellings | self._spellings().own()

    def quantities(self, kinds: dict[int, str]) -> Quantities:
        """Read the columns in `kinds`, which says for each whether it holds numbers or dates."""
        spellings = self._spellings()
        shown = {kind: spellings.is_shown(kind, kinds) for kind in set(kinds.values())}
        columns = ShelvedArrays()
        findings: list[Finding] = []
        for column, kind in kinds.items():
            columns[column], about_column = self._quantity(column, kind, spellings, shown[kind])
            findings += about_column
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
            described = self._description(column, kind)
            key = (self.grid.name(column), kind, self.first_reading, self._settings, repr(described))
            self._readings[column, kind] = self.grid.columns[column].remembered(
                key, lambda: self._by_the_rules(column, kind, described)
            )
        return self._readings[column, kind]

    def _by_the_rules(self, column: int, kind: str, described: Description | None) -> ColumnReading:
        def unread(block: Cells) -> Column:
            return Column(
                name=self.grid.name(column),
                cells=block,
                values=np.full((2, block.distinct), np.nan),
                unread=np.flatnonzero(~self._missing(column, block, quantity=True)),
                dataset=self.config,
                described=described,
            )

        left_out = NOT_IN_FIRST_READING if self.first_reading else ()
        rules = [rule for rule in RULES if rule.kind == kind and rule not in left_out]
        cells = self.grid.columns[column]
        return ColumnReading(rules, map(unread, cells.blocks()), cells.distinct)

    @cached_property
    def _settings(self) -> str:
        """The settings that a rule may follow. Parsers that agree in them share their readings."""
        return repr(replace(self.config, size=None))

    def distinct_quantities(self, column: int, kind: str) -> np.ndarray:
        """float64 [distinct values]: the numbers or dates in the spelling in use, whatever their units."""
        return self._spellings().values(column, kind)

    def bounds_of(self, column: int, kind: str) -> tuple[float, float] | None:
        """The column's range in dataset.bounds, if it has one and is known to be of that kind."""
        if column not in self._declared_bounds or self.kinds.get(column) != kind:
            return None
        return self.bounds(column, kind, self._declared_bounds[column])

    @cached_property
    def _declared_bounds(self) -> dict[int, tuple[Any, Any]]:
        """By column. A file of new rows need not have every column that the setting names."""
        bounds: dict[int, tuple[Any, Any]] = {}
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

    def _spellings(self) -> Spellings:
        return Spellings(
            self.grid, self.config, self._read, self.spellings, self.kinds, self.doubts, self.inherits
        )

    def _declared_missing(self, column: int) -> set[str]:
        return missing_values.declared_words(self.config.missing, self.grid.name(column))

    def _read(self, column: int, kind: str) -> np.ndarray:
        """The distinct values in each of the two spellings, with NaN where they are missing or unreadable."""
        return self.reading(column, kind).values

    def _about_rules(self, column: int, kind: str) -> Iterator[Finding]:
        """A finding for each rule that recognised some cells without being sure of them."""
        for rule, recognised in self.reading(column, kind).by_rule():
            rows = recognised[self.grid.columns[column].codes]
            remark = ReadByRule(flagged_cells(self.grid, column, rows), rule.name, rule.meaning)
            yield remark if rule.certainty is Certainty.LIKELY else self.doubts.weigh(remark, rows)

    def _quantity(
        self, column: int, kind: str, spellings: Spellings, shown: bool
    ) -> tuple[np.ndarray, list[Finding]]:
        """A column's values [rows], and the owner's check of them. `shown` is what `is_shown` says."""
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
            findings.append(spellings.about_points(column))
        findings.append(spellings.about_ambiguous(column, kind, shown))
        if kind == DATE:
            is_past = centuries.is_past(grid.name(column), self.config) and not self.first_reading
            findings += dates.assumptions(cells, grid.path, grid.title(column), is_past)
        values += 0.0  # -0.0 becomes 0.0
        return values[cells.codes], [finding for finding in findings if finding is not None]
