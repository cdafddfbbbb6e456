"""JSON Lines, or a JSON array of objects, as a grid. Each object is a row, and its keys name the columns."""

import difflib
import json
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.formats import text_lines, typed_columns
from dptrain.formats.grid import Cells, Grid, check_width, find_name
from dptrain.formats.header import Expected
from dptrain.user_text import quoted

_START = re.compile(
    r'\s*(\[?\s*\{\s*("(\\.|[^"\\])*"\s*:|\}\s*[\n,])|\[\s*\]\s*$|\[+["\d][^\n]*,[^\n]*\]\s*\n)'
)
_PREFACE = re.compile(r"(\s*(#|//|```).*\n)*")
_SPACE = re.compile(r"[\s\ufeff\x1a]*")  # files that were joined have a byte-order mark each


class _Number(str):
    """A number as the file spells it, which keeps every digit of a long id."""


class _Object(list[tuple[str, Any]]):
    """An object's keys and values, including any key that it has twice."""


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_Object, strict=False
)
_MARKS: dict[type, int] = {_Number: typed_columns.NUMBER_CELL, str: typed_columns.TEXT_CELL}


@dataclass
class _Column:
    """The cells of the rows that have one key."""

    rows: "array[int]" = field(default_factory=lambda: array("i"))
    codes: "array[int]" = field(default_factory=lambda: array("i"))
    marks: bytearray = field(default_factory=bytearray)
    texts: dict[str, int] = field(default_factory=lambda: {"": 0})
    has_lists: bool = False

    def add(self, row: int, value: Any) -> None:
        kind = type(value)
        self.has_lists |= kind is list
        text = value if kind in _MARKS else "" if value is None or kind is _Object else _spelled(value)
        self.rows.append(row)
        self.codes.append(self.texts.setdefault(text, len(self.texts)))
        self.marks.append(_MARKS.get(kind, typed_columns.OTHER_CELL))

    def cells(self, length: int) -> Cells:
        texts = [text.encode(errors="replace") for text in self.texts]  # half an emoji has no UTF-8
        distinct = Cells.of(pa.chunked_array([pa.array(texts, pa.large_string())]))
        codes, marks = np.zeros(length, np.int32), np.full(length, typed_columns.NO_CELL)
        rows = np.array(self.rows, np.int64)
        codes[rows], marks[rows] = self.codes, self.marks
        return typed_columns.by_majority(distinct.take(codes), marks)


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is JSON, perhaps below comments, which `read` refuses by line."""
    return _START.match(_PREFACE.sub("", text_lines.preview(start), count=1)) is not None


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The file's objects as rows. A key that an object lacks is an empty cell, as null is."""
    findings: list[str] = []
    word, objects = _objects(path, text_lines.lines(path, config.encoding, findings, limit=-1))
    columns: dict[str, _Column] = {}
    lines = array("q")
    for row, (number, item) in enumerate(objects):
        if type(item) is not _Object:
            raise DptrainError(f'{path}, {word} {number} is not a JSON object, such as {{"age": 41}}')
        lines.append(number)
        for name, value in _leaves(item, ""):
            column = columns.get(name) or columns.setdefault(name, _Column())
            if column.rows and column.rows[-1] == row:
                raise DptrainError(f"{path}, {word} {number} has the key {quoted(name)} twice")
            column.add(row, value)
    if not lines:
        raise DptrainError(f"{path} is empty")
    # An object that is null in some rows is no column of its own.
    parents = {name[: dot.start()] for name in columns for dot in re.finditer(r"\.", name)}
    columns = {name: each for name, each in columns.items() if name not in parents or len(each.texts) > 1}
    if expected.key:
        _check_training_keys(path, columns, len(lines), expected)
    elif expected.keyed:
        columns |= {name: _Column() for name in expected.names if name not in columns}
    else:
        columns |= _absent_keys(path, list(columns), expected.names, findings)
    check_width(path, len(columns))
    for name in (name for name, column in columns.items() if column.has_lists):
        findings.append(f"{path}: {quoted(name)} holds lists, each of which is read as one value")
    cells = [column.cells(len(lines)) for column in columns.values()]
    names = [name.encode(errors="replace").decode() for name in columns]
    return Grid(path, names, cells, np.array(lines), findings=findings, counted_in=word, keyed=expected.keyed)


def _objects(path: Path, lines: Iterator[str]) -> tuple[str, Iterator[tuple[int, Any]]]:
    """What the file's rows are counted in, and each row's number and value."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if not _SPACE.fullmatch(line))
    number, first = next(filled, (1, ""))
    if first.strip() != "{" and not re.match(r"\s*\[\s*(\{|\]|$)", first):
        return "line", (
            (at, v) for at, line in chain([(number, first)], filled) for v in _values(path, line, at)
        )
    values = _values(path, first + "".join(lines), number)
    return "record", enumerate((item for v in values for item in (v if type(v) is list else [v])), 1)


def _values(path: Path, text: str, line: int) -> Iterator[Any]:
    """The JSON values in `text`, which starts at this line of the file."""
    at, text = 0, text.rstrip()
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = _DECODER.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            place = f"{path}, line {line + error.lineno - 1}"
            raise DptrainError(
                f"{place} is not valid JSON at character {error.colno}: {error.msg}"
            ) from error
        except RecursionError:
            raise DptrainError(f"{path}, line {line}: the JSON is nested too deeply") from None
        yield value


def _leaves(item: _Object, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in item:
        if type(value) is _Object and value:
            yield from _leaves(value, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), value


def _spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _check_training_keys(path: Path, columns: dict[str, _Column], length: int, expected: Expected) -> None:
    if length == 1:
        raise DptrainError(
            f"{path} holds one JSON object, and a table needs one for each row; "
            'from pandas, write it with orient="records"'
        )
    if expected.label is not None and any(len(column.rows) < length for column in columns.values()):
        raise DptrainError(f"the rows of {path} differ in their keys, so give dataset.label by its name")


def _absent_keys(path: Path, names: list[str], needed: list[str], findings: list[str]) -> dict[str, _Column]:
    """Empty columns for the keys that no row has, as writers omit nulls. A misspelled key is not one."""
    absent = [name for name in needed if find_name(names, name) is None]
    spare = [name for name in names if find_name(needed, name) is None]
    if len(absent) == len(needed) or any(difflib.get_close_matches(name, spare) for name in absent):
        return {}
    findings.extend(f"{path}: no row has the key {quoted(name)}, so it is read as missing" for name in absent)
    return {name: _Column() for name in absent}
