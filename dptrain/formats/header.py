"""Finding the header, if there is one.

Column names are saved with the run, so a row of data must never be taken for them: where the
file leaves room for doubt, the user is asked.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import GuessedHeader, UnconfirmedHeader
from dptrain.formats.grid import Grid, MissingColumnError, Row, find_name, missing_column_message, name_key
from dptrain.formats.header_likeness import MANY_COLUMNS, Signs, column_of, numbers_are_names, signs_of
from dptrain.user_text import fold

MAX_TITLE_ROWS = 50


@dataclass(frozen=True)
class Expected:
    """What the settings, or the training file, say about a file before it is read."""

    header: bool | None  # whether it has one; None if that is not known
    names: list[str] = field(default_factory=list)  # names that the header must contain
    key: str = ""  # the setting that gave the first name, as it starts a message; empty for a later file
    label: int | None = None  # the label's position, if it was given as one
    alone: bool = False  # whether only one column is needed from the file
    separator: str | None = None  # that of the training file
    missing: list[str] = field(default_factory=list)  # the words in dataset.missing
    merges: bool = True  # whether a merged cell's value holds for its range; not in runs of the first split
    keyed: bool = False  # whether JSON keys are taken as they are, for the survey to select among
    first_reading: bool = False  # whether the run was trained under encoding.FIRST_READING

    @property
    def is_training_file(self) -> bool:
        """Whether the names come from the settings, and not from a file that was read before."""
        return bool(self.key)

    @property
    def name_keys(self) -> set[str]:
        """The names without case or punctuation."""
        return set(map(name_key, self.names))


class Start(NamedTuple):
    """Where a table starts in a sample of rows, and whether that row is a header."""

    at: int
    header: bool
    guessed: bool = False  # whether no setting confirms the header


def find_start(path: Path, sample: list[Row], expected: Expected) -> Start:
    """The start of the table in `sample`, which holds the file's first rows that are not blank."""
    rows = _stripped(sample)
    rows_by_width = Counter(map(filled, rows))
    width = max(rows_by_width, key=lambda width: (rows_by_width[width], width))
    # A title, or a comment, is one cell above a table of several.
    top = next(at for at, cells in enumerate(rows) if width == 1 or any(cells[1:]))
    if expected.header is False:
        return Start(top, header=False)
    if expected.names:
        at = _row_with_the_names(path, rows, width, top, expected)
        if _named_row_is_header(rows, at, expected):
            return Start(
                at, header=True, guessed=expected.header is None and _names_recur(rows, at, expected)
            )
    elif expected.header:
        # What lies above the first full row is a title, or else a header that leaves a column unnamed.
        at = next(at for at, cells in enumerate(rows) if filled(cells) >= width)
        signs = _signs(rows, at, expected)
        if at == 0 or (len(signs.data) < len(signs.apart) and not signs.could_be_record):
            return Start(at, header=True)
    else:
        at = top
        signs = _signs(rows, at, expected)
        if (signs.suggest_names and not signs.doubtful) or _is_default_header_of_pandas(rows, at, width):
            return Start(at, header=True, guessed=True)
        label_fits = expected.label is None or expected.label % max(len(rows[at]), 1) not in signs.apart
        if signs.suggest_record and label_fits and not _counts_from_zero(rows[at], width):
            return Start(at, header=False)
    raise unclear_header_error(path, sample[at][0], below_title=at > 0)


def check_guess(grid: Grid, line: int, expected: Expected) -> list[Finding]:
    """Hold a guessed header against all the rows below it. The findings ask for it to be confirmed."""
    names = grid.names or []
    expected_keys = expected.name_keys
    for name, cells in zip(names, grid.columns, strict=True):
        if not name or name.isdecimal() or name_key(name) in expected_keys:
            continue
        recurs = cells.among({name.lower(), fold(name)})[cells.codes].any()
        if recurs and not _repeats_header(grid):
            raise unclear_header_error(grid.path, line)
    return [UnconfirmedHeader(grid.path, grid.row_word, line), GuessedHeader(grid.place(line), tuple(names))]


def above_row_names(sample: list[Row], expected: Expected) -> int | None:
    """The position of a header that has no cell for a first column of row names, as R writes it, or None."""
    rows = _stripped(sample)
    if expected.header is False or len(rows) < 2:
        return None
    length = Counter(map(len, rows[1:])).most_common(1)[0][0]
    at = list(map(len, rows)).index(length) - 1
    if at < 0 or not 0 < filled(rows[at]) == len(rows[at]) == length - 1:
        return None
    body = rows[at + 1 :]
    full_rows = sum(filled(cells) == length for cells in body)
    if 2 * full_rows <= len(body):  # The rows only have separators at their ends.
        return None
    if len({cells[0] for cells in body}) < len(body):  # Row names never repeat.
        return None
    # The short row could also be a title above the header.
    if expected.names:
        names_here = _count_names(rows[at], expected)
        is_header = names_here > _count_names(body[0], expected) or (
            names_here > 0 and body[0][0].isdecimal()
        )
    else:
        is_header = (
            length > 2
            and signs_of(["", *rows[at]], body, expected.missing).suggest_names
            and _signs(rows, at + 1, expected).suggest_record
        )
    return at if is_header else None


def could_be_record(sample: list[Row], at: int, expected: Expected) -> bool:
    """Whether the row at this position of `sample` has as many signs of data as of names."""
    return _signs(_stripped(sample), at, expected).could_be_record


def filled(cells: list[str]) -> int:
    """The width of a row without the empty cells at its end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def unclear_header_error(path: Path, line: int, below_title: bool = False) -> DptrainError:
    """The question about a row that could be the header or a record."""
    tidy = "Delete any title above the header, and name every column.\n" if below_title else ""
    return DptrainError(
        f"{path}: cannot tell whether line {line} holds column names or data. {tidy}"
        "Set dataset.header=true, or dataset.header=false and give columns by position"
    )


def _stripped(sample: list[Row]) -> list[list[str]]:
    return [[cell.strip() for cell in cells] for _, cells in sample]


def _signs(rows: list[list[str]], at: int, expected: Expected) -> Signs:
    """The signs of the row at this position, against the rows below it.

    Its copies are left out if it has words above quantities. It is then a header that is repeated further
    down, which gets a message of its own.
    """
    below = rows[at + 1 :]
    others = [cells for cells in below if cells != rows[at]]
    signs = signs_of(rows[at], others, expected.missing)
    if len(others) < len(below) and not signs.worded:
        return signs_of(rows[at], below, expected.missing)
    return signs


def _counts_from_zero(cells: list[str], width: int) -> bool:
    return cells == [str(column) for column in range(max(width, 3))]


def _is_default_header_of_pandas(rows: list[list[str]], at: int, width: int) -> bool:
    """Whether the row is 0, 1, 2 and so on, and could not be a record."""
    if not _counts_from_zero(rows[at], width):
        return False
    if width >= MANY_COLUMNS:
        return True
    for column in range(width):
        values = column_of(rows[at + 1 :], column)
        has_few_values = len(set(values)) <= len(values) / 4
        if str(column) not in values and (has_few_values or not "".join(values).isdecimal()):
            return True
    return False


def _repeats_header(grid: Grid) -> bool:
    return all(cells.among({grid.name(at).lower()}).any() for at, cells in enumerate(grid.columns))


def _count_names(cells: list[str], expected: Expected) -> int:
    return len(expected.name_keys.intersection(map(name_key, cells)))


def _row_with_the_names(path: Path, rows: list[list[str]], width: int, top: int, expected: Expected) -> int:
    """The position of the first row that has the most of the expected names. A full row wins a tie."""
    candidates = rows[:MAX_TITLE_ROWS]
    best = max(candidates, key=lambda cells: (_count_names(cells, expected), filled(cells) >= width))
    if not _count_names(best, expected):
        first_full = next((cells for cells in candidates if filled(cells) >= width), rows[top])
        raise MissingColumnError(
            f"{expected.key}{missing_column_message(path, first_full, expected.names[0])}"
        )
    return candidates.index(best)


def _named_columns(cells: list[str], expected: Expected) -> set[int]:
    positions = (find_name(cells, name) for name in expected.names)
    return {position for position in positions if position is not None}


def _names_recur(rows: list[list[str]], at: int, expected: Expected) -> bool:
    """Whether each expected name in this row is also a value below it, other than in a copy of the row."""
    others = [cells for cells in rows[at + 1 :] if cells != rows[at]]
    named = _named_columns(rows[at], expected)
    return all(fold(rows[at][column]) in column_of(others, column) for column in named)


def _named_row_is_header(rows: list[list[str]], at: int, expected: Expected) -> bool:
    """Whether the row with the expected names is the header. They could be values: dataset.label=spam."""
    if expected.header and at == 0:
        return True
    signs = _signs(rows, at, expected)
    named = _named_columns(rows[at], expected)
    if named & (signs.worded | signs.familiar):
        return True
    other_doubts = len(signs.doubtful - named)
    if _names_recur(rows, at, expected):
        has_support = signs.proofs > 0 or (bool(expected.header) and len(signs.apart) > 0)
        return has_support and other_doubts == 0
    if signs.proofs > 1 or len(named) > 1 or not expected.is_training_file:
        return True
    below = rows[at + 1 :]
    if at > 0 and signs_of(rows[at - 1], below).suggest_record:  # The name is a rare value among records.
        return False
    return other_doubts <= signs.proofs or numbers_are_names(rows[at], below)
