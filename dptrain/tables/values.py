"""What the cells of a grid mean, each read alone under a type, a unit and a spelling that are given."""

import hashlib
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid, flags
from dptrain.tables.dates import date_notes, read_dates
from dptrain.tables.doubts import Doubts
from dptrain.tables.numerals import read_numbers
from dptrain.user_text import fold

MISSING = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "name?", "num!", "null!")
}
# These mean "missing" only among numbers and dates. Elsewhere they can be categories or classes, such as the
# sign of a blood group.
DASHES = {"-", "--", "\u2013", "\u2014"}
LETTERED_DOTS = {"._", *(f".{letter}" for letter in string.ascii_lowercase)}  # of SAS and Stata
_DOTS = {".", *LETTERED_DOTS}
MISSING_QUANTITY = {*DASHES, *_DOTS, "none", "missing", "unknown"}

# Numbers and dates each have two spellings: 0 is the decimal point or the month first, and 1 is the decimal
# comma or the day first.
_READERS = {NUMBER: read_numbers, DATE: read_dates}
CONVENTION = 10  # so many cells show how a file spells its values, where others contradict them
_NOT_OF_A_UNIT = re.compile(r"[.,]?\d(?:[\d.,' ]*\d)?\.?(?:e[-+]?\d+)?|[-+() \u2212\u2013]")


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
    def of(cls, description: dict[str, Any]) -> "Reading":
        """From a column's saved description."""
        return cls(**{key: description[key] for key in cls._fields if key in description})


def category_name(text: str, reading: Reading) -> str:
    """The one spelling of the category that a cell holds."""
    kept = reading.exact and text.replace(".", "").isdecimal()
    return text if kept else fold(text, reading.typography)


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


def unit_of(number: str) -> str:
    """What is left of a number's lower-case text without its digits and signs: a unit, a currency or ""."""
    return _NOT_OF_A_UNIT.sub("", number)


@dataclass
class Values:
    """Parses the columns of one grid. No cell changes how another is read.

    One that does not fit its column counts as missing, and `doubts` hears of it.
    """

    grid: Grid
    config: DatasetConfig
    spellings: dict[str, int] = field(default_factory=dict)  # by type
    kinds: dict[int, str] = field(default_factory=dict)  # by column; any other holds categories
    units: dict[int, str] = field(default_factory=dict)  # by column; any other may have any unit
    doubts: Doubts = field(default_factory=Doubts)
    inherits: bool = False  # whether `spellings` have passed the owner's check, on the training file
    _readings: dict[tuple[int, str], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def missing(self, column: int, quantity: bool = False) -> np.ndarray:
        """For each distinct value of the column, whether it marks a missing one."""
        declared, cells = self._declared_missing(), self.grid.columns[column]
        found = cells.among(MISSING | declared | (MISSING_QUANTITY if quantity else set()))
        numbers = [float(word) for word in declared if re.fullmatch(r"-?\d+(\.\d+)?", word)]
        if quantity and numbers:
            point, comma = read_numbers(cells)
            found = found | np.isin(np.where(np.isnan(point), comma, point), numbers)
        return found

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

    def is_typed_text(self, column: int) -> bool:
        """Whether the file's schema says that the column holds text, beside a null of its own."""
        return self.grid.has_schema and self.grid.columns[column].declared in (
            TEXT,
            CATEGORY,
        )

    def categories(self, column: int, reading: Reading, respelled: Cells | None = None) -> np.ndarray:
        """uint64 [rows]: the digest of each row's value, or 0 where it is missing."""
        cells = respelled or self.grid.columns[column]
        digests = category_digests(cells.values.to_pylist(), reading)
        if reading.exact and self.is_typed_text(column):
            missing = cells.among({"", *self._declared_missing()})
        else:
            missing = self.missing(column)
        digests[missing & ~np.isin(digests, category_digests(reading.present, reading))] = 0
        return digests[cells.codes]

    def cell_units(self, column: int) -> np.ndarray:
        """For each distinct value, the unit or currency of its number; "" if it has none or is no number."""
        cells = self.grid.columns[column]
        units = np.full(len(cells.values), "", object)
        marked = flags(pc.match_substring_regex(cells.plain, r"[^\d.,' -]"))
        places = np.flatnonzero(marked & np.logical_or(*self.readable(column, NUMBER)))
        units[places] = list(map(unit_of, cells.plain.take(places).to_pylist()))
        return units

    def commonest_unit(self, column: int) -> str | None:
        """The commonest unit of a column's numbers, or ""; None if it has no numbers. It is never saved."""
        counts = self.grid.columns[column].counts * np.logical_or(*self.readable(column, NUMBER))
        units, codes = np.unique(self.cell_units(column), return_inverse=True)
        return units[np.bincount(codes, counts).argmax()] if counts.any() else None

    def follow_own_spellings(self) -> None:
        """For rows that no guarantee is about: take the spellings that this file clearly shows."""
        for kind in (NUMBER, DATE):
            cells = self._evidence(kind, self.kinds)
            if cells.max() >= (1 if cells.min() == 0 else CONVENTION + cells.min()):
                self.spellings = self.spellings | {kind: int(cells.argmax())}

    def quantities(self, kinds: dict[int, str]) -> dict[int, np.ndarray]:
        """float64 [rows] for each number or date column, with NaN where it is missing."""
        shown = {kind: self._shows_spelling(kind, kinds) for kind in set(kinds.values())}
        columns = {column: self._quantity(column, kind, shown[kind]) for column, kind in kinds.items()}
        self._readings.clear()
        return columns

    def bounds(self, column: int, kind: str, declared: tuple[Any, Any]) -> tuple[float, float]:
        """A column's declared bounds, on the scale of its values."""
        cells = Cells.of(pa.chunked_array([[str(bound) for bound in declared]], pa.large_string()))
        low, high = _READERS[kind](cells)[int(kind == DATE and bool(self.config.day_first))][cells.codes]
        if not (low < high and np.isfinite(high - low)):
            example = "[0, 100]" if kind == NUMBER else "[2020-01-01, 2024-12-31]"
            raise DptrainError(
                f"dataset.bounds: {self.grid.title(column)} needs a low and a high {kind}, as in {example}"
            )
        return float(low), float(high)

    def _declared_missing(self) -> set[str]:
        words = {str(word).strip().lower() for word in as_list(self.config.missing)}
        return {word + ending for word in words for ending in ("", ".0", ",0")}

    def _read(self, column: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
        if (column, kind) not in self._readings:
            missing = self.missing(column, quantity=True)
            first, second = _READERS[kind](self.grid.columns[column])
            self._readings[column, kind] = np.where(missing, np.nan, first), np.where(missing, np.nan, second)
        return self._readings[column, kind]

    def _evidence(self, kind: str, kinds: dict[int, str]) -> np.ndarray:
        """How many cells of that kind make sense in the first spelling only, and in the second only."""
        total = np.zeros(2)
        for column in (column for column in kinds if kinds[column] == kind):
            first, second = self.readable(column, kind)
            counts = self.grid.columns[column].counts
            total += counts[first & ~second].sum(), counts[second & ~first].sum()
        return total

    def _contrary(self, column: int, kind: str) -> np.ndarray:
        """For each distinct value, whether it makes sense only in the spelling that is not in use."""
        readable, used = self.readable(column, kind), self._spelling(kind)
        contrary = readable[1 - used] & ~readable[used]
        if kind == NUMBER and not self.grid.separator:  # a numeric cell's point says nothing about text
            contrary &= self._has_comma(column)
        return contrary

    def _shows_spelling(self, kind: str, kinds: dict[int, str]) -> bool:
        """Whether the columns of that kind bear out the spelling in use, which the noise may have chosen."""
        contrary = np.zeros(len(self.grid), bool)
        for column in (column for column in kinds if kinds[column] == kind):
            contrary |= self._contrary(column, kind)[self.grid.columns[column].codes]
        evidence, used = self._evidence(kind, kinds), self._spelling(kind)
        supported = evidence[used] > evidence[1 - used] or (self.inherits and kind in self.spellings)
        return supported and not self.doubts.matter(contrary)

    def _has_comma(self, column: int) -> np.ndarray:
        return flags(pc.match_substring(self.grid.columns[column].values, ","))

    def _quantity(self, column: int, kind: str, shown: bool) -> np.ndarray:
        grid, cells = self.grid, self.grid.columns[column]
        first, second = self._read(column, kind)
        takes_second = np.full(len(first), bool(self._spelling(kind)))
        if kind == NUMBER and not grid.separator:  # numeric cells of xlsx or Parquet always have a point
            takes_second &= self._has_comma(column)
        # A cell that makes sense in one spelling only is read in that one.
        values = np.where(np.isnan(first) | (takes_second & ~np.isnan(second)), second, first)
        wanted = kind
        if kind == NUMBER:
            units = self.cell_units(column)
            if column in self.units:
                wanted = f"number in {self.units[column]}"
                values[~np.isin(units, ["", self.units[column]])] = np.nan
            self.doubts.about_units(grid, column, units, np.abs(values) > 0)

        self.doubts.about_unreadable(grid, column, wanted, np.isnan(values) & ~self.missing(column, True))
        self._doubt_spelling(column, kind, shown)
        if kind == DATE:
            grid.findings.extend(f"{grid.path}: {note}" for note in date_notes(cells, grid.title(column)))
        return values[cells.codes] + 0.0  # -0.0 becomes 0.0

    def _doubt_spelling(self, column: int, kind: str, shown: bool) -> None:
        """Report the cells that can be read in two ways, unless the spelling in use is beyond doubt.

        `shown` says whether the whole file bears that spelling out.
        """
        grid, (first, second) = self.grid, self._read(column, kind)
        ambiguous = (first != second) & ~np.isnan(first + second)
        if kind == NUMBER and grid.separator != ";" and ambiguous.any():
            self._doubt_points(column, ambiguous & ~self._has_comma(column))
            if not grid.separator or not self._spelling(kind):
                ambiguous &= self._has_comma(column)
        if not ambiguous.any():
            return
        if self._set_spelling(kind) is not None:
            self.doubts.about_contrary_cells(grid, column, kind, self._contrary(column, kind))
            return
        if kind == NUMBER and not grid.separator:  # the points in other columns may be those of numeric cells
            shown = self._shows_spelling(kind, {column: kind})
        if not shown:
            self.doubts.about_spelling(grid, column, kind, ambiguous)

    def _doubt_points(self, column: int, points: np.ndarray) -> None:
        """For `points`, such as 1.234: a fraction on its own, and in doubt beside decimal commas."""
        grid, given = self.grid, self._set_spelling(NUMBER)
        if grid.separator:
            if given is None and (self._spelling(NUMBER) or self._has_decimal_commas):
                self.doubts.about_spelling(grid, column, NUMBER, points)
        elif given != 0:  # the point is then read as a numeric cell's, whatever dataset.decimal says
            as_text = grid.columns[column].declared == TEXT and (given or self._has_decimal_commas)
            if as_text or self.doubts.matter(self._decimal_commas(column)):
                self.doubts.about_points_in_text(grid, column, points)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        rows = np.zeros(len(self.grid), bool)
        for column in (column for column, kind in self.kinds.items() if kind == NUMBER):
            rows |= self._decimal_commas(column)
        return self.doubts.matter(rows)

    def _decimal_commas(self, column: int) -> np.ndarray:
        """bool [rows]: the cells that make sense with a decimal comma alone."""
        first, second = self.readable(column, NUMBER)
        return (second & ~first)[self.grid.columns[column].codes]

    def _spelling(self, kind: str) -> int:
        """The spelling in use, 0 or 1: the settings', or else the survey's, or else the usual one."""
        usual, given = int(kind == NUMBER and self.grid.separator == ";"), self._set_spelling(kind)
        return self.spellings.get(kind, usual) if given is None else given

    def _set_spelling(self, kind: str) -> int | None:
        """The spelling that the settings give, if they do."""
        if kind == NUMBER and self.config.decimal != "auto":
            return int(self.config.decimal == "comma")
        if kind == DATE and self.config.day_first is not None:
            return int(self.config.day_first)
        return None
