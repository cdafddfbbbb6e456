"""JSON Lines, or a JSON array of objects, as a grid. Each object is a row, and its keys name the columns."""

import difflib
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import KeyInNoRow, ListsReadAsValues
from dptrain.formats.grid import MAX_COLUMNS, Cells, Grid, check_width, find_name
from dptrain.formats.header import Expected
from dptrain.formats.json_values import JsonNumber, JsonObject, numbered_values
from dptrain.formats.size_limits import Allowance
from dptrain.formats.text_lines import TextLines, preview
from dptrain.formats.typed_columns import NO_CELL, NUMBER_CELL, OTHER_CELL, TEXT_CELL, by_majority
from dptrain.user_text import quoted

_START = re.compile(
    r"""\s*(
        \[?\s*\{\s*("(\\.|[^"\\])*"\s*:|\}\s*[\n,])  # an object, alone or in an array
        | \[\s*\]\s*$                                # an empty array
        | \[+["\d][^\n]*,[^\n]*\]\s*\n               # a line that is a list, which gets a clear refusal
    )""",
    re.VERBOSE,
)
_ROWS_BETWEEN_CHECKS = 1000
_PREFACE = re.compile(r"(\s*(#|//|```).*\n)*")


@dataclass
class _Column:
    """The cells of the rows that have one key. `codes` point into `texts`, which has each text once."""

    rows: "array[int]" = field(default_factory=lambda: array("i"))
    codes: "array[int]" = field(default_factory=lambda: array("i"))
    cell_types: bytearray = field(default_factory=bytearray)
    texts: dict[str, int] = field(default_factory=lambda: {"": 0})
    has_lists: bool = False

    def add(self, row: int, value: Any) -> None:
        kind = type(value)
        if kind is JsonNumber:
            text = value
            cell_type = NUMBER_CELL
        elif kind is str:
            text = value
            cell_type = TEXT_CELL
        else:
            is_empty = value is None or kind is JsonObject  # A filled object has become columns of its own.
            text = "" if is_empty else json.dumps(value, ensure_ascii=False)
            cell_type = OTHER_CELL
            self.has_lists |= kind is list
        self.rows.append(row)
        self.codes.append(self.texts.setdefault(text, len(self.texts)))
        self.cell_types.append(cell_type)

    def cells(self, length: int) -> Cells:
        texts = [text.encode(errors="replace") for text in self.texts]  # half an emoji has no UTF-8
        distinct = Cells.of(pa.chunked_array([pa.array(texts, pa.large_string())]))
        rows = np.array(self.rows, np.int64)
        codes = np.zeros(length, np.int32)
        codes[rows] = self.codes
        cell_types = np.full(length, NO_CELL)
        cell_types[rows] = self.cell_types
        return by_majority(distinct.take(codes), cell_types)


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is JSON, perhaps below comments, which `read` refuses by line."""
    return _START.match(_PREFACE.sub("", preview(start), count=1)) is not None


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The file's objects as rows. A key that an object lacks is an empty cell, as null is."""
    text = TextLines(path, config.encoding, in_pieces=True)
    row_word, values = numbered_values(path, iter(text))
    lines, columns = _columns(path, row_word, values)
    findings: list[Finding] = list(text.findings)
    if expected.is_training_file:
        _check_training_keys(path, columns, len(lines), expected)
    elif expected.keyed:
        for name in expected.names:
            columns.setdefault(name, _Column())
    else:
        for name in _absent_keys(list(columns), expected.names):
            columns[name] = _Column()
            findings.append(KeyInNoRow(path, name))
    check_width(path, len(columns))
    findings += [ListsReadAsValues(path, name) for name, column in columns.items() if column.has_lists]
    cells = [column.cells(len(lines)) for column in columns.values()]
    names = [name.encode(errors="replace").decode() for name in columns]
    return Grid(
        path, names, cells, lines, findings=tuple(findings), counted_in=row_word, keyed=expected.keyed
    )


def _columns(
    path: Path, row_word: str, values: Iterator[tuple[int, Any]]
) -> tuple[np.ndarray, dict[str, _Column]]:
    """Each row's number in the file, and the column of each key."""
    columns: dict[str, _Column] = defaultdict(_Column)
    lines = array("q")
    allowance = Allowance.of(path)
    for row, (number, item) in enumerate(values):
        if type(item) is not JsonObject:
            raise DptrainError(f'{path}, {row_word} {number} is not a JSON object, such as {{"age": 41}}')
        lines.append(number)
        for name, value in _leaves(item, prefix=""):
            column = columns[name]
            if column.rows and column.rows[-1] == row:
                raise DptrainError(f"{path}, {row_word} {number} has the key {quoted(name)} twice")
            column.add(row, value)
        if len(columns) > 2 * MAX_COLUMNS:  # Some may be no columns in the end, but not so many.
            check_width(path, len(columns))
        if row % _ROWS_BETWEEN_CHECKS == 0:
            allowance.check(rows=row, cells=row * len(columns))
    if not lines:
        raise DptrainError(f"{path} is empty")
    allowance.check(rows=len(lines), cells=len(lines) * len(columns))
    # An object that is null in some rows is no column of its own.
    parents = {name[: dot.start()] for name in columns for dot in re.finditer(r"\.", name)}
    kept = {name: column for name, column in columns.items() if name not in parents or len(column.texts) > 1}
    return np.array(lines), kept


def _leaves(item: JsonObject, prefix: str) -> Iterator[tuple[str, Any]]:
    """The object's keys and values. Those of a nested object get names such as bp.systolic."""
    for key, value in item:
        if type(value) is JsonObject and value:
            yield from _leaves(value, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), value


def _check_training_keys(path: Path, columns: dict[str, _Column], length: int, expected: Expected) -> None:
    if length == 1:
        raise DptrainError(
            f"{path} holds one JSON object, and a table needs one for each row; "
            'from pandas, write it with orient="records"'
        )
    if expected.label is not None and any(len(column.rows) < length for column in columns.values()):
        raise DptrainError(f"the rows of {path} differ in their keys, so give dataset.label by its name")


def _absent_keys(names: list[str], needed: list[str]) -> list[str]:
    """The needed keys that no row has because writers omit nulls. There are none if one seems misspelled."""
    absent = [name for name in needed if find_name(names, name) is None]
    spare = [name for name in names if find_name(needed, name) is None]
    if len(absent) == len(needed) or any(difflib.get_close_matches(name, spare) for name in absent):
        return []
    return absent
