"""The card's script, part 2: from a file of delimited text to the cells of the model's columns."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from dptrain.user_text import fold

BLANKS = " \t\r\n\0\xa0\ufeff\u200b\u3000"
ONE_COLUMN = "\x1f"
MOST_TITLE_ROWS = 50


def read_table(path: str, reading: dict[str, Any]) -> tuple[list[list[str] | None], str]:
    """Each row's cells for the model's inputs, or None for a line that is no record; and the separator."""
    text = decoded(path, reading["encoding"])
    layout = reading["layout"]
    top = "".join(io.StringIO(text).readlines()[: 4 * MOST_TITLE_ROWS])
    found = []
    for separator in (ONE_COLUMN, "\t", ";", ",", "|", layout["separator"] or ",", " "):
        rows = split_rows(top, separator, strict=False)
        if start := (find_header if layout["header"] else find_positions)(rows, layout):
            found.append((separator, *start))
    if not found:
        raise SystemExit(f"{path} is not delimited text with the columns {layout['inputs']}")
    separator, first, width, places = found[0]
    try:
        rows = split_rows(text, separator, strict=True)
    except csv.Error as error:
        raise SystemExit(f"{path}: {error}") from None
    header = rows[first - 1] if layout["header"] else None
    rows = [row for row in rows[first:] if width == 1 or len(row) == width or any(row)]
    while rows and not any(rows[-1]):
        rows.pop()
    # A separator at the end of every row is harmless. Elsewhere, one too many has moved the cells.
    lengths = {width} if any(any(row[width:]) for row in rows) else {width, len(rows[0]) if rows else width}
    records: list[list[str] | None] = []
    for row in rows:
        row = row or [""]
        is_record = len(row) >= width and len(row) in lengths and row != header
        records.append([row[place] for place in places] if is_record else None)
    if rows and width > 1 and re.fullmatch(r"(grand |sub)?totals?:?", next(filter(None, rows[-1])).lower()):
        records[-1] = None
    return records, separator


def decoded(path: str, declared: str | None) -> str:
    """A byte-order mark or the setting gives the encoding. Otherwise a line is UTF-8, or else Windows-1252."""
    try:
        data = Path(path).read_bytes()
        encoding = json.detect_encoding(data)
        if encoding not in ("utf-8-sig", "utf-16", "utf-32") and declared:
            encoding = declared
        if encoding == "utf-8":
            return "".join(map(decoded_line, data.splitlines()))
        return re.sub("\r\n?", "\n", data.decode(encoding))
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"{path} cannot be read: {error}") from None


def decoded_line(line: bytes) -> str:
    """The line, with a line break."""
    try:
        return line.decode() + "\n"
    except UnicodeError:
        return line.decode("cp1252", errors="replace") + "\n"


def split_rows(text: str, separator: str, strict: bool) -> list[list[str]]:
    """The trimmed cells of each row. Between tabs, a quote is text unless that leaves the rows uneven."""
    lines = io.StringIO(text).readlines()
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    if separator == "\t":
        rows = [line.split("\t") for line in lines]
        if len({len(row) for row in rows if len(row) > 1}) == 1 and all(line.count('"') % 2 == 0 for line in lines if "\t" not in line):
            return [[unquoted(cell.strip(BLANKS)) for cell in row] for row in rows]
    rows = []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
            rows.append([cell.strip(BLANKS) for cell in row])
    except csv.Error:
        if strict:
            raise
    return rows


def unquoted(cell: str) -> str:
    """The cell without the quotes around all of it."""
    match = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return match[1].replace('""', '"').strip(BLANKS) if match else cell


def find_header(rows: list[list[str]], layout: dict[str, Any]) -> tuple[int, int, list[int]] | None:
    """The number of the first row below the header, the header's width, and the place of each input."""
    for number, row in enumerate(rows[:MOST_TITLE_ROWS]):
        names = [" ".join(name.split()) for name in row]
        while names and not names[-1]:
            names.pop()
        spellings = [name_spellings(name) for name in names]
        places = []
        for wanted in layout["inputs"]:
            place = place_of(name_spellings(wanted), spellings)
            if place is None:
                break
            places.append(place)
        else:
            return number + 1, len(names), places
    return None


def name_spellings(name: str) -> tuple[str, str, str]:
    """A name as it is, in any case, and also without its punctuation."""
    key = name if re.fullmatch(r"-?\d+", name) else re.sub(r"[\W_]+", "", fold(name))
    return name, fold(name), key or name


def place_of(wanted: tuple[str, str, str], names: list[tuple[str, str, str]]) -> int | None:
    """The place of the one name that matches most closely."""
    for closeness, spelling in enumerate(wanted):
        places = [place for place, name in enumerate(names) if name[closeness] == spelling]
        if len(places) == 1:
            return places[0]
    return None


def find_positions(rows: list[list[str]], layout: dict[str, Any]) -> tuple[int, int, list[int]] | None:
    """As `find_header`, after training without one: all its columns, or all but the labels, or the inputs."""
    lengths = [len(row) for row in rows if any(row)]
    if not lengths:
        return None
    width = max(set(lengths), key=lengths.count)
    while width > layout["width"] and not any(any(row[width - 1 :]) for row in rows):
        width -= 1
    if width == 1 and any(re.search("[\t;,|]", row[0]) for row in rows if row):
        return None
    first = next((number for number, row in enumerate(rows) if any(row[1:] if width > 1 else row)), 0)
    every = list(range(layout["width"]))
    unlabelled = [column for column in every if column not in layout["labels"]]
    for present in (every, unlabelled, sorted(layout["inputs"])):
        if len(present) == width:
            return first, width, [present.index(column) for column in layout["inputs"]]
    return None
