"""Finding the header, if there is one.

Column names are saved with the run, so a row of data must never be taken for them: where the
file leaves room for doubt, the user is asked.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from dptrain.data.labels import fold
from dptrain.data.tabular.grid import Row, find_name, missing_column_message, name_key
from dptrain.errors import DptrainError

MAX_TITLE_ROWS = 50
_NUMERIC = re.compile(r"[-+(]?[.,]?\d[\d.,:/ e+-]*\)?")  # numbers and most dates


@dataclass(frozen=True)
class Expected:
    """What the settings, or the training file, say about a file's first rows."""

    header: bool | None
    names: list[str] = field(default_factory=list)  # names that the header must contain
    key: str = ""  # the setting that gave the first name
    label: int | None = None  # the label's position, if it was given as one
    alone: bool = False  # whether only one column is needed from the file
    separator: str | None = None  # that of the training file


def find_start(path: Path, sample: list[Row], expected: Expected) -> tuple[int, bool]:
    """The position in `sample` where the table starts, and whether that row is a header.

    `sample` holds the file's first rows that are not blank.
    """
    rows = [[cell.strip() for cell in cells] for _, cells in sample]
    width = max(Counter(map(filled, rows)).most_common(), key=lambda item: (item[1], item[0]))[0]
    # A title, or a comment, is one cell above a table of several.
    top = next(at for at, cells in enumerate(rows) if width == 1 or any(cells[1:]))
    if expected.header is False:
        return top, False
    if expected.names:
        return _named_row(path, sample, rows, width, top, expected), True
    if expected.header:
        # What lies above the first full row is a title, or else a header that leaves a column unnamed.
        full = next(at for at, cells in enumerate(rows) if filled(cells) >= width)
        like_data, like_names = _header_evidence(rows, full)
        if full and like_data >= len(like_names):
            raise _unclear_header_error(path, sample, full)
        return full, True
    like_data, like_names = _header_evidence(rows, top)
    if (len(like_names) >= 2 and not like_data) or rows[top] == [str(at) for at in range(max(width, 3))]:
        return top, True
    label_fits = expected.label is None or expected.label % max(len(rows[top]), 1) not in like_names
    if like_data > len(like_names) and label_fits:
        return top, False
    raise _unclear_header_error(path, sample, top)


def filled(cells: list[str]) -> int:
    """The width of a row without the empty cells at its end."""
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at].strip()), 0)


def _named_row(
    path: Path, sample: list[Row], rows: list[list[str]], width: int, top: int, expected: Expected
) -> int:
    """The position of the row that contains most of the expected column names."""
    keys = {name_key(name) for name in expected.names}
    head = rows[:MAX_TITLE_ROWS]
    scores = [(len(keys.intersection(map(name_key, cells))), filled(cells) >= width) for cells in head]
    best = scores.index(max(scores))
    if not scores[best][0]:
        widest = next((cells for cells in head if filled(cells) >= width), rows[top])
        raise DptrainError(f"{expected.key}{missing_column_message(path, widest, expected.names[0])}")
    if expected.header is None or best:  # the names could be values, as with dataset.label=spam
        like_data, like_names = _header_evidence(rows, best)
        named = {find_name(rows[best], name) for name in expected.names} - {None}
        repeats = all(
            at not in like_names and _occurs_below(rows, best, at) for at in named if at is not None
        )
        if repeats and (like_data > 1 or not like_names):
            raise _unclear_header_error(path, sample, best)
    return best


def _cells_below(rows: list[list[str]], top: int, column: int) -> list[str]:
    return [fold(cells[column]) for cells in rows[top + 1 :] if cells[column:] and cells[column]]


def _occurs_below(rows: list[list[str]], top: int, column: int) -> bool:
    others = [cells for cells in rows[top + 1 :] if cells != rows[top]]  # not the header over again
    return fold(rows[top][column]) in _cells_below(others, -1, column)


def _header_evidence(rows: list[list[str]], top: int) -> tuple[int, set[int]]:
    """How many cells of row `top` look like data, and the columns in which its cell looks like a name.

    A cell looks like data if it recurs below, or is a number above numbers. Otherwise it looks like a name if
    the cells below it are numbers or have few distinct values.
    """
    like_data, like_names = 0, set()
    for column, cell in enumerate(rows[top]):
        below = _cells_below(rows, top, column)
        if not cell or not below:
            continue
        numeric = sum(bool(_NUMERIC.fullmatch(text)) for text in below) > len(below) / 2
        if fold(cell) in below or (numeric and _NUMERIC.fullmatch(fold(cell))):
            like_data += 1
        elif numeric or len(set(below)) <= len(below) / 4:
            like_names.add(column)
    return like_data, like_names


def _unclear_header_error(path: Path, sample: list[Row], at: int) -> DptrainError:
    tidy = "Delete any title above the header, and name every column.\n" if at else ""
    return DptrainError(
        f"{path}: cannot tell whether line {sample[at][0]} holds column names or data. {tidy}"
        "Set dataset.header=true, or dataset.header=false and give columns by position"
    )
