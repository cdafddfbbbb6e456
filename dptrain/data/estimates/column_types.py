"""The survey's question of each column's type. A cell votes for what it is, whatever the others are."""

from collections.abc import Iterator

import numpy as np

from dptrain.data.estimates.row_blocks import row_blocks
from dptrain.formats.grid import CATEGORY, DATE, NUMBER
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables.rules.reading_rule import CellType
from dptrain.tables.values import Values

KINDS = (NUMBER, DATE, CATEGORY)  # the functions here give a kind by its position among these
NUMBERS, DATES, CATEGORIES = range(3)

# A cell's first vote has three counts: for numbers or against them, for dates, and for codes. Its second vote
# is for one of the KINDS. Values beyond a limit lean against numbers, so that a column of nothing but <65 and
# >=65 holds categories.
_VOTES = {
    CellType.NUMBER: ([1, 0, 0], [1, 0, 0]),
    CellType.DATE: ([0, 1, 0], [0, 1, 0]),
    CellType.WORD: ([-1, 0, 0], [0, 0, 1]),
    CellType.CODE: ([0, 0, 1], [0, 0, 1]),
    CellType.MISSING: ([0, 0, 0], [0, 0, 0]),
    CellType.LIMIT: ([-0.25, 0, 0], [0, 0, 0]),
    CellType.RANGE: ([-0.7, 0, 0.7], [0, 0, 1]),
}
FIRST_VOTES = np.array([_VOTES[each][0] for each in CellType], np.float32)
SECOND_VOTES = np.array([_VOTES[each][1] for each in CellType], np.float32)

FIRST_SHARE = 0.6  # of the budget; the rest is for the second vote
_NUMBERS_A_CODE = 50  # a column is one of codes if it has no more plain numbers than this for each


def vote(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """The type of each column by its name, from the training `rows`.

    A row divides its vote among all the columns, so in a wide table the noise can decide. In the columns
    where it may have, the rows vote again, but only where they disagree, which few do. The level that a
    count must pass rises with the number of columns, so that a wide table has no more false alarms than a
    narrow one. Below a few hundred units a type can still be wrong: see records/type_checks.py.
    """
    if not columns:
        return {}
    grid = values.grid
    votes = dict.fromkeys(columns, FIRST_VOTES)
    sums, deviation = tally.part(FIRST_SHARE).streamed_sums(_blocks(values, votes, rows))
    kinds, unclear = first_result(sums.reshape(-1, 3), clear=beyond_noise(deviation, sums.size))
    if unclear.any():
        protests = {}
        for at in np.flatnonzero(unclear):
            protests[columns[at]] = SECOND_VOTES.copy()
            protests[columns[at]][:, kinds[at]] = 0  # a cell that agrees with the first vote is silent
        sums, deviation = tally.part(1 - FIRST_SHARE).streamed_sums(_blocks(values, protests, rows))
        sure = beyond_noise(deviation, 2 * len(protests))  # two other kinds can overturn each column's own
        kinds[unclear] = second_result(kinds[unclear], sums.reshape(-1, 3), sure)
    return {grid.name(column): KINDS[kind] for column, kind in zip(columns, kinds, strict=True)}


def first_result(sums: np.ndarray, clear: float) -> tuple[np.ndarray, np.ndarray]:
    """The kinds [...] that the first vote's sums [..., 3] give, and whether each may be due to the noise."""
    numbers, dates, coded = np.moveaxis(sums, -1, 0)
    kinds = np.where(numbers > 0, NUMBERS, CATEGORIES)
    kinds[coded > np.maximum(numbers / _NUMBERS_A_CODE, clear)] = CATEGORIES
    kinds[dates > np.maximum(np.abs(numbers), clear)] = DATES
    return kinds, np.max([np.abs(numbers), dates, coded], axis=0) < clear


def second_result(kinds: np.ndarray, protests: np.ndarray, sure: float) -> np.ndarray:
    """The kinds [...] once the second vote's sums [..., 3] have overturned some."""
    return np.where(protests.max(-1) > sure, protests.argmax(-1), kinds)


def types_of_rows(values: Values, columns: list[int], rows: np.ndarray) -> np.ndarray:
    """[rows, columns]: the CellType of each cell."""
    types = np.empty((len(columns), len(rows)), np.int8)
    for at, column in enumerate(columns):
        types[at] = values.cell_types(column)[values.grid.columns[column].codes[rows]]
    return types.T


def _blocks(values: Values, votes: dict[int, np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows' votes [rows, 3 x columns], a few rows at a time, from each column's votes by CellType."""
    table = np.concatenate(list(votes.values()))
    starts = len(CellType) * np.arange(len(votes))
    for block in row_blocks(len(rows), len(votes)):
        places = np.add(types_of_rows(values, list(votes), rows[block]), starts, order="C")
        yield table.take(places, axis=0).reshape(len(places), 3 * len(votes))
