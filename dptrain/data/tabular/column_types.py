"""The survey's question of each column's type. A cell votes for what it is, whatever the others are."""

from collections.abc import Iterator

import numpy as np

from dptrain.data.caveats import Fault, Objection
from dptrain.data.tabular import codes
from dptrain.data.tabular.grid import CATEGORY, DATE, NUMBER, Grid
from dptrain.data.tabular.values import Values
from dptrain.privacy.tally import Tally

# What one cell is. A code is a number with a leading zero, in a file that could only have kept that as text.
_NUMBER, _DATE, _WORD, _CODE, _MISSING = range(5)
_KINDS = (NUMBER, DATE, CATEGORY, CATEGORY)
# The vote of each of those: for numbers or against them, for dates, and for codes.
_VOTES = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, 1], [0, 0, 0]], np.int8)
_CLEAR, _SURE = 3.0, 3.5  # in standard deviations of the noise
_FIRST_SHARE = 0.6  # of the budget; the rest is for a second vote
_NUMBERS_A_CODE = 50  # a column is one of codes if it has no more plain numbers than this for each
_FEWEST_QUANTITIES = 20  # distinct numbers, below which little is lost if they are read as categories
_CELLS_AT_ONCE = 1 << 20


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
    kinds, unclear = {}, []
    for column, (numbers, dates, coded) in zip(columns, sums.reshape(-1, 3), strict=True):
        kinds[column] = _winner(numbers, dates, coded, _CLEAR * deviation)
        if max(abs(numbers), dates, coded) < _CLEAR * deviation:
            unclear.append(column)
    if unclear:
        protests = {column: _protests(kinds[column])[cells[column]] for column in unclear}
        sums, deviation = tally.part(1 - _FIRST_SHARE).streamed_sums(_blocks(grid, protests, rows))
        for column, counts in zip(unclear, sums.reshape(-1, 3), strict=True):
            if counts.max() > _SURE * deviation:
                kinds[column] = _KINDS[counts.argmax()]
    return {grid.name(column): kind for column, kind in kinds.items()}


def object_to_lost_quantities(values: Values, columns: list[int]) -> None:
    """The owner's check of the columns that were voted to be categories: the noise may have decided."""
    grid = values.grid
    for column in columns:
        types, counts = _cell_types(values, column), grid.columns[column].counts
        quantities = (types == _NUMBER) | (types == _DATE)
        nearly_all = counts[quantities].sum() > 0.99 * counts[types != _MISSING].sum()
        rows = quantities[grid.columns[column].codes]
        if nearly_all and quantities.sum() >= _FEWEST_QUANTITIES and values.doubts.matter(rows):
            message = (
                f"{grid.path}: too few units show privately that {grid.title(column)} holds numbers or "
                "dates, so it would be read as categories.\n"
                "Give its range in dataset.bounds, or raise privacy.epsilon."
            )
            grid.notes.append(Objection(Fault.LOSS, message))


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


def _protests(kind: str) -> np.ndarray:
    """[types of cell, 3]: the second vote in a column of that kind, for numbers, dates or categories."""
    votes = np.eye(5, 3, dtype=np.int8)
    votes[:, _KINDS.index(kind)] = 0
    return votes


def _blocks(grid: Grid, votes: dict[int, np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows' votes [rows, 3 x columns], a few rows at a time, from those of each distinct value."""
    step = max(1, _CELLS_AT_ONCE // len(votes))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        yield np.hstack([each[grid.columns[column].codes[block]] for column, each in votes.items()])
