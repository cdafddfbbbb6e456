"""Finding the header, if there is one.

Column names are saved with the run, so a row of data must never be taken for them: where the
file leaves room for doubt, the user is asked.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dptrain.data.caveats import Caveat, Objection
from dptrain.errors import DptrainError
from dptrain.findings import Fault
from dptrain.formats.grid import Grid, Row, find_name, missing_column_message, name_key
from dptrain.formats.header_likeness import Likeness, column_of, likeness, numbers_are_names
from dptrain.user_text import fold, quoted

MAX_TITLE_ROWS = 50
MANY_COLUMNS = 5  # no record is expected to have a value of its own in this many columns of few values


@dataclass(frozen=True)
class Expected:
    """What the settings, or the training file, say about a file's first rows."""

    header: bool | None
    names: list[str] = field(default_factory=list)  # names that the header must contain
    key: str = ""  # the setting that gave the first name; empty unless this is the training file
    label: int | None = None  # the label's position, if it was given as one
    alone: bool = False  # whether only one column is needed from the file
    separator: str | None = None  # that of the training file
    missing: list[str] = field(default_factory=list)  # the words in dataset.missing
    merges: bool = True  # whether a merged cell's value holds for its range; not in runs of the first split
    keyed: bool = False  # whether JSON keys are taken as they are, for the survey to select among


class Start(NamedTuple):
    """Where a table starts in a sample of rows, and whether that row is a header."""

    at: int
    header: bool
    guessed: bool = False  # whether no setting confirms the header


def find_start(path: Path, sample: list[Row], expected: Expected) -> Start:
    """The start of the table in `sample`, which holds the file's first rows that are not blank."""
    rows = _stripped(sample)
    width = max(Counter(map(filled, rows)).most_common(), key=lambda item: (item[1], item[0]))[0]
    # A title, or a comment, is one cell above a table of several.
    top = next(at for at, cells in enumerate(rows) if width == 1 or any(cells[1:]))
    if expected.header is False:
        return Start(top, False)
    if expected.names:
        start = _named_row(path, rows, width, top, expected)
        at = start.at
        sure = _named_row_is_header(rows, at, expected)
    elif expected.header:
        # What lies above the first full row is a title, or else a header that leaves a column unnamed.
        at = next(at for at, cells in enumerate(rows) if filled(cells) >= width)
        start, like = Start(at, True), _likeness(rows, at, expected)
        sure = not at or (len(like.data) < len(like.apart) and len(like.doubtful) < max(like.proofs, 1))
    else:
        at, like = top, _likeness(rows, top, expected)
        if (not like.doubtful and _has_signs_of_names(like)) or _counts_columns(rows, top, width):
            return Start(top, True, guessed=True)
        label_fits = expected.label is None or expected.label % max(len(rows[top]), 1) not in like.apart
        start, sure = Start(top, False), _is_record(like) and label_fits and not _counts(rows[top], width)
    if not sure:
        raise unclear_header_error(path, sample[at][0], below_title=at > 0)
    return start


def check_guess(grid: Grid, line: int, expected: Expected) -> None:
    """Hold a guessed header against all the rows below it, and ask for it to be confirmed."""
    names, given = grid.names or [], set(map(name_key, expected.names))
    for name, cells in zip(names, grid.columns, strict=True):
        recurs = name and not name.isdecimal() and cells.among({name.lower(), fold(name)})[cells.codes].any()
        if recurs and name_key(name) not in given and not _repeats_header(grid):
            raise unclear_header_error(grid.path, line)
    listed = ", ".join(map(quoted, names[:12])) + (", ..." if len(names) > 12 else "")
    question = (
        f"{grid.path}: {grid.row_word} {line} looks like column names, which are saved without noise. "
        "Confirm that with dataset.header=true"
    )
    grid.findings.append(Objection(Fault.LEAK, question))
    grid.findings.append(
        Caveat(
            "the header was guessed, and its cells are saved as column names. If that row is a record, it is "
            "not protected: set dataset.header=false. dataset.header=true confirms the guess",
            f"{grid.path}, {grid.row_word} {line} ({listed})",
        )
    )


def above_row_names(sample: list[Row], expected: Expected) -> int | None:
    """The position of a header that has no cell for a first column of row names, as R writes it, or None."""
    rows = _stripped(sample)
    usual = Counter(map(len, rows[1:])).most_common(1)[0][0] if rows[1:] else 0
    at = next((at - 1 for at, cells in enumerate(rows) if len(cells) == usual), -1)
    if at < 0 or expected.header is False or not 0 < filled(rows[at]) == len(rows[at]) == usual - 1:
        return None
    body = rows[at + 1 :]
    if 2 * sum(filled(cells) == usual for cells in body) <= len(body):  # separators at the ends of the rows
        return None
    if len({cells[0] for cells in body}) < len(body):
        return None
    # The short row could also be a title above the header.
    if expected.names:
        keys = set(map(name_key, expected.names))
        short, following = (len(keys.intersection(map(name_key, cells))) for cells in rows[at : at + 2])
        return at if short > following or (short and body[0][0].isdecimal()) else None
    is_header = usual > 2 and _has_signs_of_names(likeness(["", *rows[at]], body, expected.missing))
    return at if is_header and _is_record(_likeness(rows, at + 1, expected)) else None


def could_be_record(sample: list[Row], at: int, expected: Expected) -> bool:
    """Whether the row at this position of `sample` has as many signs of data as of names."""
    like = _likeness(_stripped(sample), at, expected)
    return len(like.doubtful) >= max(like.proofs, 1)


def filled(cells: list[str]) -> int:
    """The width of a row without the empty cells at its end."""
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at].strip()), 0)


def unclear_header_error(path: Path, line: int, below_title: bool = False) -> DptrainError:
    """The question about a row that could be the header or a record."""
    tidy = "Delete any title above the header, and name every column.\n" if below_title else ""
    return DptrainError(
        f"{path}: cannot tell whether line {line} holds column names or data. {tidy}"
        "Set dataset.header=true, or dataset.header=false and give columns by position"
    )


def _stripped(sample: list[Row]) -> list[list[str]]:
    return [[cell.strip() for cell in cells] for _, cells in sample]


def _likeness(rows: list[list[str]], at: int, expected: Expected) -> Likeness:
    # A header that is repeated further down gets a message of its own.
    below = [cells for cells in rows[at + 1 :] if cells != rows[at]]
    like = likeness(rows[at], below, expected.missing)
    repeated = len(below) < len(rows) - at - 1
    return likeness(rows[at], rows[at + 1 :], expected.missing) if repeated and not like.worded else like


def _has_signs_of_names(like: Likeness) -> bool:
    """One sign is too few: a record can have a word for a number, and rare values in its other cells."""
    return len(like.apart) >= MANY_COLUMNS or (len(like.apart | like.worded) >= 2 and like.proofs >= 2)


def _is_record(like: Likeness) -> bool:
    return len(like.data) > len(like.apart)


def _counts(cells: list[str], width: int) -> bool:
    return cells == [str(at) for at in range(max(width, 3))]


def _counts_columns(rows: list[list[str]], at: int, width: int) -> bool:
    """Whether the row is 0, 1, 2, ... as pandas names columns, and could not be a record."""
    if not _counts(rows[at], width):
        return False
    columns = (column_of(rows[at + 1 :], column) for column in range(width))
    return width >= MANY_COLUMNS or any(
        str(column) not in values and (len(set(values)) <= len(values) / 4 or not "".join(values).isdecimal())
        for column, values in enumerate(columns)
    )


def _repeats_header(grid: Grid) -> bool:
    return all(cells.among({grid.name(at).lower()}).any() for at, cells in enumerate(grid.columns))


def _named_row(path: Path, rows: list[list[str]], width: int, top: int, expected: Expected) -> Start:
    """The row that contains most of the expected names. It is a guess if they all recur below as values."""
    keys = {name_key(name) for name in expected.names}
    head = rows[:MAX_TITLE_ROWS]
    scores = [(len(keys.intersection(map(name_key, cells))), filled(cells) >= width) for cells in head]
    best = scores.index(max(scores))
    if not scores[best][0]:
        widest = next((cells for cells in head if filled(cells) >= width), rows[top])
        raise DptrainError(f"{expected.key}{missing_column_message(path, widest, expected.names[0])}")
    return Start(best, True, guessed=expected.header is None and _names_recur(rows, best, expected))


def _named_columns(cells: list[str], expected: Expected) -> set[int]:
    return {at for name in expected.names if (at := find_name(cells, name)) is not None}


def _names_recur(rows: list[list[str]], at: int, expected: Expected) -> bool:
    others = [cells for cells in rows[at + 1 :] if cells != rows[at]]  # not the header over again
    named = _named_columns(rows[at], expected)
    return all(fold(rows[at][column]) in column_of(others, column) for column in named)


def _named_row_is_header(rows: list[list[str]], at: int, expected: Expected) -> bool:
    """Whether the row with the expected names is the header. They could be values: dataset.label=spam."""
    if expected.header and not at:
        return True
    like, named = _likeness(rows, at, expected), _named_columns(rows[at], expected)
    if named & (like.worded | like.familiar):
        return True
    if _names_recur(rows, at, expected):
        return not like.doubtful - named and bool(like.proofs or (expected.header and like.apart))
    if like.proofs > 1 or len(named) > 1 or not expected.key:
        return True
    if at and _is_record(likeness(rows[at - 1], rows[at + 1 :])):  # so this is a rare value among records
        return False
    return len(like.doubtful - named) <= like.proofs or numbers_are_names(rows[at], rows[at + 1 :])
