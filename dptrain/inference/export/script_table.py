"""For score.py: from delimited text or a DataFrame to the cells of the model's columns.

`reading` is what script_settings.py gives. A table that cannot be read at all raises a ValueError.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dptrain.data.records.frames import value_text
from dptrain.formats.cells import TRIMMED
from dptrain.formats.delimited import ONE_COLUMN
from dptrain.formats.grid import find_name, name_key
from dptrain.formats.table_end import TOTAL
from dptrain.tables.column_places import by_position
from dptrain.tables.descriptions import Layout
from dptrain.user_text import quoted

_MOST_TITLE_ROWS = 50


class Table(NamedTuple):
    """The rows to score."""

    records: list[list[str] | None]  # each row's cell for each input; None for a line that is no record
    separator: str | None  # None for rows from Python


class _Start(NamedTuple):
    first_row: int
    width: int
    places: list[int]  # of the inputs


def given_table(rows: Any, reading: dict[str, Any]) -> Table:
    """A DataFrame or a list of dicts. Every kind of null is an empty cell."""
    if hasattr(rows, "columns"):
        keys = list(rows.columns)
        rows = (dict(zip(keys, row, strict=True)) for row in rows.itertuples(index=False, name=None))
    else:
        keys = list(dict.fromkeys(key for row in rows for key in row))
    names = [" ".join(str(key).split()) for key in keys]
    places = _places_by_name(names, [str(name) for name in reading["layout"]["inputs"]])
    if places is None:
        raise ValueError(f"the rows need each of these columns once: {reading['layout']['inputs']}")
    needed = [(keys[place], column) for place, column in zip(places, reading["columns"], strict=True)]
    return Table([_given_cells(row, needed) for row in rows], separator=None)


def _given_cells(row: Mapping[Any, Any], needed: list[tuple[Any, dict[str, Any]]]) -> list[str]:
    cells = []
    for key, column in needed:
        value = row.get(key)
        is_null = not isinstance(value, str) and str(value) in ("None", "nan", "NaN", "NaT", "<NA>")
        is_quantity = column["saved"]["kind"] != "category"
        text = "" if is_null else value_text(value, is_quantity, decimal_comma=True).decode()
        cells.append(text.strip(TRIMMED))
    return cells


def read_table(path: str | Path, reading: dict[str, Any]) -> Table:
    """A file of delimited text, below any title. Its separator is the one that parts the model's columns."""
    lines = _decoded_lines(path, reading["encoding"])
    layout = reading["layout"]
    find_start = _below_header if layout["header"] else _without_header
    for separator in (ONE_COLUMN, "\t", ";", ",", "|", layout["separator"] or ",", " "):
        start = find_start(_split_lines(lines[: 4 * _MOST_TITLE_ROWS], separator, strict=False), layout)
        if start:
            break
    else:
        raise ValueError(f"{path} is not delimited text with {_wanted(layout, lines)}")
    try:
        rows = _split_lines(lines, separator, strict=True)
    except csv.Error as error:
        raise ValueError(f"{path} has a stray quote or too long a cell ({error})") from None
    header = rows[start.first_row - 1] if layout["header"] else None
    records: list[list[str] | None] = []
    for row in _fitted_rows(rows[start.first_row :], start.width, header):
        if row is None or (_has_swallowed_rows(row, separator) and not reading["multiline"]):
            records.append(None)
        else:
            records.append([row[place] for place in start.places])
    return Table(records, separator)


def _wanted(layout: Layout, lines: list[str]) -> str:
    """For a message: the columns that the file's first lines do not name, or else all that are needed."""
    if not layout["header"]:
        return f"the {layout['width']} columns of training"
    top = name_key("".join(lines[:_MOST_TITLE_ROWS]))
    absent = [name for name in layout["inputs"] if name_key(name) not in top]
    return f"one column each for {', '.join(map(quoted, absent or layout['inputs']))}"


def _fitted_rows(rows: list[list[str]], width: int, header: list[str] | None) -> list[list[str] | None]:
    """The rows that get a line of output, with None for a ragged one, a second header or the totals."""
    rows = [row or [""] for row in rows if width == 1 or len(row) == width or any(row)]
    while rows and not any(rows[-1]):
        rows.pop()
    # A separator at the end of every row is harmless. Elsewhere, one too many has moved the cells.
    lengths = {width}
    if rows and not any(any(row[width:]) for row in rows):
        lengths.add(max(width, len(rows[0])))
    fitted = [row if len(row) in lengths and row != header else None for row in rows]
    if rows and width > 1 and TOTAL.fullmatch(next(filter(None, rows[-1]))):
        fitted[-1] = None
    return fitted


def _has_swallowed_rows(row: list[str], separator: str) -> bool:
    """Whether stray quotes seem to have made one cell of several rows."""
    return any("\n" in cell and cell.count(separator) >= len(row) - 1 for cell in row)


def _decoded_lines(path: str | Path, declared: str | None) -> list[str]:
    """A byte-order mark or the setting gives the encoding. Otherwise a line is UTF-8 or Windows-1252."""
    data = Path(path).read_bytes()
    encoding: str = json.detect_encoding(data)
    if declared and encoding not in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = declared
    if encoding == "utf-8":
        return list(map(_decoded_line, data.splitlines()))
    return io.StringIO(data.decode(encoding), newline=None).readlines()


def _decoded_line(line: bytes) -> str:
    try:
        return line.decode() + "\n"
    except UnicodeError:
        return line.decode("cp1252", errors="replace") + "\n"


def _split_lines(lines: list[str], separator: str, strict: bool) -> list[list[str]]:
    """The trimmed cells of each row. Between tabs, a quote is text unless that leaves the rows uneven."""
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    if separator == "\t":
        is_even = len({line.count("\t") for line in lines if "\t" in line or line.count('"') % 2}) == 1
        if is_even:
            return [_trimmed(map(_without_quotes, line.split("\t"))) for line in lines]
    rows = []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
            rows.append(_trimmed(row))
    except csv.Error:
        if strict:
            raise
    return rows


def _trimmed(cells: Iterable[str]) -> list[str]:
    return [cell.strip(TRIMMED) for cell in cells]


def _without_quotes(cell: str) -> str:
    match = re.fullmatch(r'"((?:[^"]|"")*)"', cell.strip(TRIMMED))
    return match[1].replace('""', '"') if match else cell


def _below_header(rows: list[list[str]], layout: Layout) -> _Start | None:
    for number, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        names = [" ".join(name.split()) for name in row]
        while names and not names[-1]:
            names.pop()
        if places := _places_by_name(names, layout["inputs"]):
            return _Start(number + 1, len(names), places)
    return None


def _places_by_name(names: list[str], wanted: list[str]) -> list[int] | None:
    places = []
    for name in wanted:
        place = find_name(names, name)
        if place is None or names.count(names[place]) > 1:
            return None
        places.append(place)
    return places


def _without_header(rows: list[list[str]], layout: Layout) -> _Start | None:
    lengths = [len(row) for row in rows if any(row)]
    if not lengths:
        return None
    width = max(set(lengths), key=lengths.count)
    while width > layout["width"] and not any(any(row[width - 1 :]) for row in rows):
        width -= 1
    if width == 1 and any(re.search("[\t;,|]", row[0]) for row in rows if row):
        return None  # another separator parts these lines
    places = by_position(layout, width)
    if not places:
        return None
    below_titles = (number for number, row in enumerate(rows) if any(row[1:] if width > 1 else row))
    return _Start(next(below_titles, 0), width, [places[column] for column in layout["inputs"]])
