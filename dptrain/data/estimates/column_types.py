"""The survey's question of each column's type. A cell votes for what it is, whatever the others are."""

from collections.abc import Iterator

import numpy as np

from dptrain.data.caveats import Objection
from dptrain.findings import Fault
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables import codes
from dptrain.tables.values import Values
from dptrain.user_text import quoted

# What one cell is. A code is a number with a leading zero, in a file that could only have kept that as text.
_NUMBER, _DATE, _WORD, _CODE, _MISSING = range(5)
_KINDS = (NUMBER, DATE, CATEGORY, CATEGORY)
# The vote of each of those: for numbers or against them, for dates, and for codes.
_VOTES = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, 1], [0, 0, 0]], np.int8)
_FIRST_SHARE = 0.6  # of the budget; the rest is for a second vote
_NUMBERS_A_CODE = 50  # a column is one of codes if it has no more plain numbers than this for each
_FEWEST_QUANTITIES = 20  # distinct numbers, below which little is lost if they are read as categories
_CELLS_AT_ONCE = 1 << 20
_PLURALS = {NUMBER: "numbers", DATE: "dates", CATEGORY: "categories"}


def vote(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """The type of each column by its name, from the training `rows`.

    A row divides its vote among all the columns, so in a wide table the noise can decide. In the columns
    where it may have, the rows vote again, but only where they disagree, which few do.
    """
    if not columns:
        return {}
    grid, cells = values.grid, {column: _cell_types(values, column) for column in columns}
    votes = {column: _VOTES[cells[column]] for column in columns}
    sums, deviation = tally.part(_FIRST_SHARE).streamed_sums(_blocks(grid, votes, rows))
    clear = beyond_noise(deviation, sums.size)
    kinds, unclear = {}, []
    for column, (numbers, dates, coded) in zip(columns, sums.reshape(-1, 3), strict=True):
        kinds[column] = _winner(numbers, dates, coded, clear)
        if max(abs(numbers), dates, coded) < clear:
            unclear.append(column)
    if unclear:
        protests = {column: _protests(kinds[column])[cells[column]] for column in unclear}
        sums, deviation = tally.part(1 - _FIRST_SHARE).streamed_sums(_blocks(grid, protests, rows))
        sure = beyond_noise(deviation, 2 * len(unclear))  # two other kinds can overturn each column's own
        for column, counts in zip(unclear, sums.reshape(-1, 3), strict=True):
            if counts.max() > sure:
                kinds[column] = _KINDS[counts.argmax()]
    return {grid.name(column): kind for column, kind in kinds.items()}


def object_to_merged_codes(values: Values, columns: list[int]) -> None:
    """The owner's check of a sheet's or JSON file's text cells, where 345.1 and 345.10 may be two codes.

    No cell shows that alone, so the vote cannot.
    """
    grid = values.grid
    for column in columns:
        cells = grid.columns[column]
        if grid.has_schema or cells.declared != TEXT or not (twins := codes.twin_fractions(cells)):
            continue
        if _exact_winner(cells, _cell_types(values, column)) != NUMBER:
            continue
        first, second = map(quoted, twins[0])
        note = (
            f"{grid.path}: {grid.title(column)} is stored as text, and {first} and {second} there would be "
            "one number. Name it in dataset.categorical if they are codes, or else in dataset.bounds"
        )
        rows = cells.among({text for pair in twins for text in pair})[cells.codes]
        grid.findings.append(Objection(Fault.LOSS, note) if values.doubts.matter(rows) else note)


def check_vote(values: Values, kinds: dict[int, str]) -> None:
    """The owner's check of the types that were voted for, against those of a vote without noise."""
    grid = values.grid
    for column, kind in kinds.items():
        types, cells = _cell_types(values, column), grid.columns[column]
        right, present = _exact_winner(cells, types), types != _MISSING
        if kind == CATEGORY and cells.declared == TEXT and _mostly(cells, codes.bare(cells), present):
            grid.findings.append(
                f"{grid.title(column)} is stored as text, so its numbers are read as categories; "
                "dataset.bounds makes them quantities"
            )
        harmless = kind == CATEGORY and np.count_nonzero(present) < _FEWEST_QUANTITIES
        if kind != right and not harmless and values.doubts.matter(present[cells.codes]):
            advice = "Name it in dataset.categorical" if right == CATEGORY else "Give dataset.bounds for it"
            message = (
                f"{grid.path}: too few units show privately that {grid.title(column)} holds "
                f"{_PLURALS[right]}, so it would be read as {_PLURALS[kind]}.\n"
                f"{advice}, or raise privacy.epsilon."
            )
            grid.findings.append(Objection(Fault.LOSS, message))


def _cell_types(values: Values, column: int) -> np.ndarray:
    """For each distinct value, which of the five types of cell it is."""
    cells = values.grid.columns[column]
    number = np.logical_or(*values.readable(column, NUMBER))
    if values.is_typed_text(column):  # its schema could have made bare digits numbers
        number &= ~codes.bare(cells)
    types = np.full(len(number), _WORD)
    types[np.logical_or(*values.readable(column, DATE))] = _DATE
    types[number] = _NUMBER
    if values.grid.separator is None:
        types[number & codes.zero_padded(cells)] = _CODE
    types[values.missing(column, quantity=True)] = _MISSING
    return types


def _winner(numbers: float, dates: float, coded: float, clear: float) -> str:
    if dates > max(abs(numbers), clear):
        return DATE
    if coded > max(numbers / _NUMBERS_A_CODE, clear):
        return CATEGORY
    return NUMBER if numbers > 0 else CATEGORY


def _exact_winner(cells: Cells, types: np.ndarray) -> str:
    """For the owner's check: the type that a vote without noise would give."""
    numbers, dates, coded = cells.counts @ _VOTES[types]
    return _winner(numbers, dates, coded, 0.0)


def _mostly(cells: Cells, chosen: np.ndarray, present: np.ndarray) -> bool:
    return bool(2 * cells.counts[chosen].sum() > cells.counts[present].sum())


def _protests(kind: str) -> np.ndarray:
    """[types of cell, 3]: the second vote in a column of that kind, for numbers, dates or categories."""
    votes = np.eye(5, 3, dtype=np.int8)
    votes[_CODE] = votes[_WORD]
    votes[:, _KINDS.index(kind)] = 0
    return votes


def _blocks(grid: Grid, votes: dict[int, np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows' votes [rows, 3 x columns], a few rows at a time, from those of each distinct value."""
    step = max(1, _CELLS_AT_ONCE // len(votes))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        yield np.hstack([each[grid.columns[column].codes[block]] for column, each in votes.items()])
