"""What the cells of a grid mean: each column's type, and its values in that type."""

import hashlib
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.data.labels import fold
from dptrain.data.tabular import codes
from dptrain.data.tabular.dates import date_notes, read_dates
from dptrain.data.tabular.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid, flags
from dptrain.data.tabular.numerals import read_numbers
from dptrain.data.tabular.settings import as_list
from dptrain.errors import DptrainError

MISSING = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "name?", "num!", "null!")
}
# These mean "missing" only among numbers and dates. Elsewhere they can be categories or classes, such as the
# sign of a blood group.
_DASHES = {"-", "--", "\u2013", "\u2014"}
LETTERED_DOTS = {"._", *(f".{letter}" for letter in string.ascii_lowercase)}  # of SAS and Stata
_DOTS = {".", *LETTERED_DOTS}
MISSING_QUANTITY = {*_DASHES, *_DOTS, "none", "missing", "unknown"}

# Numbers and dates each have two spellings: 0 is the decimal point or the month first, and 1 is the decimal
# comma or the day first.
_READERS = {NUMBER: read_numbers, DATE: read_dates}
CONVENTION = 10  # A spelling is saved, and assumed in later files, once this many cells of a column show it.
_NOT_OF_A_UNIT = re.compile(r"[.,]?\d(?:[\d.,' ]*\d)?\.?(?:e[-+]?\d+)?|[-+() \u2212\u2013]")
_QUESTIONS = {
    NUMBER: "could have a decimal or a thousands mark: set dataset.decimal=point or dataset.decimal=comma",
    DATE: "could have the day or the month first: set dataset.day_first=true or dataset.day_first=false",
}


def digest(text: str) -> int:
    """A 64-bit hash of a category or a text, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


class Reading(NamedTuple):
    """How a column's cells become categories. A run saves it; the defaults are the first release's."""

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
    """Parses the columns of one grid. A cell that does not fit its column is reported, never guessed at."""

    grid: Grid
    config: DatasetConfig
    inherited: dict[str, int] = field(default_factory=dict)  # by type, the training file's spelling
    spellings: dict[str, int] = field(default_factory=dict)  # by type, the one that this file shows
    _readings: dict[tuple[int, str], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    _votes: dict[str, np.ndarray] = field(default_factory=dict)

    def missing(self, column: int, quantity: bool = False) -> np.ndarray:
        """For each distinct value of the column, whether it marks a missing one."""
        declared, cells = self._declared_missing(), self.grid.columns[column]
        found = cells.among(MISSING | declared | (MISSING_QUANTITY if quantity else set()))
        numbers = [float(word) for word in declared if re.fullmatch(r"-?\d+(\.\d+)?", word)]
        if quantity and numbers:
            point, comma = read_numbers(cells, any_unit=True)
            found = found | np.isin(np.where(np.isnan(point), comma, point), numbers)
        return found

    def missing_labels(self, column: int, quantity: bool) -> np.ndarray:
        """As `missing`. A dot is never a class, and a dash is none among numbers; "unknown" may be one."""
        cells = self.grid.columns[column]
        marks = _DOTS | (
            _DASHES if cells.among(_DASHES).any() and self.apparent_kind(column) == NUMBER else set()
        )
        return self.missing(column, quantity) | cells.among(marks)

    def kind(self, column: int) -> str:
        """The column's type: what its file declares, as far as that says anything, or what its cells show."""
        cells, has_schema = self.grid.columns[column], self.grid.has_schema
        if has_schema and cells.declared in (NUMBER, CATEGORY):
            return cells.declared
        kind = self.apparent_kind(column)
        if kind != NUMBER or cells.declared != TEXT:
            return kind
        # A schema could have made bare digits numbers, though not "71 kg". Sheets and JSON often hold numbers
        # as text, so there it takes cells that a number would not keep.
        present = int(cells.counts[~self.missing(column, quantity=True)].sum())
        if has_schema:
            coded = 2 * cells.counts[codes.bare(cells)].sum() >= present
        else:
            coded = codes.spoiled_as_numbers(cells) >= min(CONVENTION, present / 2)
        if coded:
            self.grid.notes.append(
                f"{self.grid.title(column)} is stored as text, so its numbers are read as categories; "
                "dataset.bounds makes them quantities"
            )
        return CATEGORY if coded else kind

    def apparent_kind(self, column: int) -> str:
        """NUMBER or DATE if at least half of the column's non-missing cells are one, else CATEGORY.

        `quantities` then refuses the other cells, so no single cell can turn a column that was read as
        numbers into categories.
        """
        counts = self.grid.columns[column].counts * ~self.missing(column, quantity=True)
        for kind in (NUMBER, DATE):
            first, second = self._read(column, kind)
            if 2 * counts[~np.isnan(np.fmax(first, second))].sum() >= max(counts.sum(), 1):
                return kind
        return CATEGORY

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

    def unit(self, column: int, fewest: int) -> str | None:
        """The unit or currency that a column's numbers share, or ""; None with under `fewest` numbers."""
        cells = self.grid.columns[column]
        counts = cells.counts * ~self.missing(column, quantity=True)
        if counts.sum() < fewest:
            return None
        return unit_of(cells.plain[int(counts.argmax())].as_py())

    def quantities(self, kinds: dict[int, str]) -> dict[int, np.ndarray]:
        """float64 [rows] for each number or date column, with NaN where it is missing."""
        for column, kind in kinds.items():
            self._votes[kind] = self._votes.get(kind, 0) + self._column_votes(column, kind)
        columns = {column: self._quantity(column, kind) for column, kind in kinds.items()}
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
            first, second = self._parsed(column, kind)
            self._readings[column, kind] = np.where(missing, np.nan, first), np.where(missing, np.nan, second)
        return self._readings[column, kind]

    def _parsed(self, column: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
        return _READERS[kind](self.grid.columns[column])

    def _column_votes(self, column: int, kind: str) -> np.ndarray:
        """How many cells make sense in the first spelling only, and in the second only."""
        first, second = (~np.isnan(reading) for reading in self._read(column, kind))
        counts = self.grid.columns[column].counts
        return np.array([counts[first & ~second].sum(), counts[second & ~first].sum()])

    def _quantity(self, column: int, kind: str) -> np.ndarray:
        cells = self.grid.columns[column]
        values = self._read(column, kind)[self._spelling(column, kind, cells)]
        unreadable = (np.isnan(values) & ~self.missing(column, quantity=True))[cells.codes]
        if unreadable.any():
            more = f" (nor are {unreadable.sum() - 1:,} more)" if unreadable.sum() > 1 else ""
            raise DptrainError(
                f"{self.grid.cell(int(unreadable.argmax()), column)} is not a {kind} like the others{more}.\n"
                "Correct it; or, to train, add it to dataset.missing or the column to dataset.categorical."
            )
        for note in date_notes(cells, self.grid.title(column)) if kind == DATE else []:
            self.grid.notes.append(f"{self.grid.path}: {note}")
        return values[cells.codes] + 0.0  # -0.0 becomes 0.0

    def _spelling(self, column: int, kind: str, cells: Cells) -> int:
        """The column's spelling, 0 or 1: as declared, else as this file shows, else as in the training file.

        An ambiguous cell is refused if there is evidence for both spellings, so that one more row never
        changes how the others are read.
        """
        if kind == NUMBER and self.config.decimal != "auto":
            comma = self.config.decimal == "comma"
            if self.grid.separator or not comma:  # numeric cells of xlsx or Parquet always have a point
                return int(comma)
        if kind == DATE and self.config.day_first is not None:
            return int(self.config.day_first)
        first, second = self._read(column, kind)
        ambiguous = ((first != second) & ~np.isnan(np.maximum(first, second)))[cells.codes]
        votes = self._column_votes(column, kind)
        if votes.max() >= CONVENTION:
            self.spellings[kind] = int(votes.argmax())
        if not ambiguous.any():
            return int(votes.argmax())
        # Numeric cells of xlsx or Parquet always have a point, which says nothing about the file's text
        # cells, so only this column's votes count there.
        counted = self._votes[kind] if kind == DATE or self.grid.separator else votes
        shown = {spelling for spelling in (0, 1) if counted[spelling]}
        ambiguous_point = ambiguous & ~flags(pc.match_substring(cells.values, ","))[cells.codes]
        if kind == NUMBER and self.config.decimal == "comma" and (ambiguous & ~ambiguous_point).any():
            shown.add(1)
        if not shown and kind in self.inherited:
            shown = {self.inherited[kind]}
        if kind == NUMBER and self.grid.separator != ";" and ambiguous_point.any():
            # 1.234 on its own is read as a fraction, so no other cell may turn it into 1234.
            shown.add(0)
        if len(shown) != 1:
            raise DptrainError(f"{self.grid.cell(int(ambiguous.argmax()), column)} {_QUESTIONS[kind]}")
        return shown.pop()
