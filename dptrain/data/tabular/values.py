"""What the cells of a grid mean: each column's type, and its values in that type."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.data.labels import fold
from dptrain.data.tabular.dates import has_short_years, read_dates
from dptrain.data.tabular.grid import Cells, Grid, flags
from dptrain.data.tabular.numerals import read_numbers
from dptrain.data.tabular.settings import as_list
from dptrain.errors import DptrainError

NUMBER, DATE, CATEGORY = "number", "date", "category"
MISSING = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"} | {
    f"#{error}" for error in ("n/a", "div/0!", "value!", "ref!", "name?", "num!", "null!")
}
# These mean "missing" only among numbers and dates. Elsewhere they can be categories or classes, such as the
# sign of a blood group.
MISSING_QUANTITY = {"-", "--", "\u2013", "\u2014", ".", "none", "missing", "unknown"}

# Numbers and dates each have two spellings: 0 is the decimal point or the month first, and 1 is the decimal
# comma or the day first.
_READERS = {NUMBER: read_numbers, DATE: read_dates}
CONVENTION = 10  # A spelling is saved, and assumed in later files, once this many cells of a column show it.
_QUESTIONS = {
    NUMBER: "could have a decimal or a thousands mark: set dataset.decimal=point or dataset.decimal=comma",
    DATE: "could have the day or the month first: set dataset.day_first=true or dataset.day_first=false",
}


def digest(text: str) -> int:
    """A 64-bit hash of a category or a text, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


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
        declared = {str(word).strip().lower() for word in as_list(self.config.missing)}
        declared |= {word + ending for word in declared for ending in (".0", ",0")}
        cells = self.grid.columns[column]
        found = cells.among(MISSING | declared | (MISSING_QUANTITY if quantity else set()))
        codes = [float(word) for word in declared if re.fullmatch(r"-?\d+(\.\d+)?", word)]
        if quantity and codes:
            point, comma = read_numbers(cells)
            found = found | np.isin(np.where(np.isnan(point), comma, point), codes)
        return found

    def kind(self, column: int) -> str:
        """The column's type: NUMBER or DATE if at least half of its non-missing cells are one, else CATEGORY.

        `quantities` then refuses the other cells, so no single cell can turn a column that was read as
        numbers into categories.
        """
        counts = self.grid.columns[column].counts * ~self.missing(column, quantity=True)
        for kind in (NUMBER, DATE):
            first, second = self._read(column, kind)
            if 2 * counts[~np.isnan(np.fmax(first, second))].sum() >= max(counts.sum(), 1):
                return kind
        return CATEGORY

    def categories(self, column: int) -> np.ndarray:
        """uint64 [rows]: the digest of each row's folded value, or 0 where it is missing."""
        cells = self.grid.columns[column]
        digests = np.array([digest(fold(text)) for text in cells.values.to_pylist()], np.uint64)
        digests[self.missing(column)] = 0
        return digests[cells.codes]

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

    def _read(self, column: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
        if (column, kind) not in self._readings:
            missing = self.missing(column, quantity=True)
            first, second = _READERS[kind](self.grid.columns[column])
            self._readings[column, kind] = np.where(missing, np.nan, first), np.where(missing, np.nan, second)
        return self._readings[column, kind]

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
        if kind == DATE and has_short_years(cells):
            title = self.grid.title(column)
            self.grid.notes.append(f"{self.grid.path}: two-digit years in {title} are taken as 1969 to 2068")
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
