"""A table as text cells, whatever file it came from."""

import difflib
import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.data.labels import fold, quoted
from dptrain.errors import DptrainError

MAX_COLUMNS = 4096
MAX_CELL = 100_000  # characters

# A row of a file, with the number of the line that it starts on.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Cells:
    """A column. Row i holds values[codes[i]], so work on a value is done once however often it occurs."""

    values: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, texts: pa.ChunkedArray) -> "Cells":
        trimmed = pc.utf8_trim(texts.fill_null(""), " \t\r\n\0\xa0\ufeff\u200b\u3000")
        encoded = trimmed.combine_chunks().dictionary_encode()
        return cls(encoded.dictionary, encoded.indices.to_numpy())

    @cached_property
    def plain(self) -> pa.Array:
        """`values` in lower case, with full-width digits, special spaces and the like made ordinary."""
        if pc.all(pc.string_is_ascii(self.values)).as_py():
            return pc.ascii_lower(self.values)
        texts = [unicodedata.normalize("NFKC", text).lower() for text in self.values.to_pylist()]
        return pa.array(texts, pa.large_string())

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def text(self, row: int) -> str:
        return self.values[int(self.codes[row])].as_py()

    def among(self, words: set[str]) -> np.ndarray:
        """For each of `values`, whether it is one of the lower-case `words`."""
        return flags(pc.is_in(self.plain, pa.array(sorted(words), pa.large_string())))

    def take(self, rows: np.ndarray) -> "Cells":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Cells(self.values.take(used), codes)


def flags(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Grid:
    path: Path
    names: list[str] | None  # None without a header
    columns: list[Cells]
    lines: np.ndarray  # where each row is in the file
    separator: str | None = None  # None for Parquet and xlsx
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"column {column}"

    def title(self, column: int) -> str:
        return f"column {quoted(self.names[column])}" if self.names else f"column {column}"

    def where(self, row: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def cell(self, row: int, column: int) -> str:
        return f"{self.where(row)}: {quoted(self.columns[column].text(row))} in {self.title(column)}"

    def take(self, rows: np.ndarray) -> "Grid":
        return replace(self, columns=[cells.take(rows) for cells in self.columns], lines=self.lines[rows])

    def find(self, key: str, wanted: Any) -> int:
        """The column that the setting `key` means by a name, or by a position (from 0; -1 is the last)."""
        found = find_name(self.names or [], str(wanted))
        if found is not None:
            return found
        width = len(self.columns)
        if is_position(wanted):
            if not -width <= int(wanted) < width:
                raise DptrainError(f"{key}={wanted}: {self.path} has columns 0 to {width - 1}")
            return int(wanted) % width
        if not self.names:
            raise DptrainError(f"{key}={wanted}: {self.path} has no header, so give a position, from 0")
        raise DptrainError(f"{key}: {no_column(self.path, self.names, str(wanted))}")


def is_position(wanted: Any) -> bool:
    return re.fullmatch(r"-?\d+", str(wanted)) is not None


def name_key(name: str) -> str:
    """Equal for `Cost (EUR)` and `cost_eur`."""
    return name if is_position(name) else re.sub(r"[\W_]+", "", fold(name)) or name


def find_name(names: list[str], wanted: str) -> int | None:
    """The position of `wanted`: as it is, else in any letter case, else with any punctuation."""
    if wanted in names:
        return names.index(wanted)
    for form in (fold, name_key):
        key = form(wanted)
        matches = [at for at, name in enumerate(names) if name and form(name) == key]
        if len(matches) == 1:
            return matches[0]
    return None


def no_column(path: Path, names: list[str], wanted: str) -> str:
    close = difflib.get_close_matches(wanted, names, n=1)
    listed = ", ".join(quoted(name) for name in names[:12]) + (", ..." if len(names) > 12 else "")
    advice = f"did you mean {quoted(close[0])}?" if close else f"its first row has {listed}"
    return f"{path} has no column {quoted(wanted)}; {advice}"


def check_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise DptrainError(f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}")
