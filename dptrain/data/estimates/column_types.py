"""The survey's question of each column's type. A cell votes for what it is, whatever the others are."""

from collections.abc import Iterator

import numpy as np

from dptrain.findings import Finding
from dptrain.findings.about_cells import MergedCodes, MisreadColumn, NumbersReadAsCategories
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Cells, Grid
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables import codes
from dptrain.tables.values import Values

# What one cell is. A code is a number with a leading zero, in a file that could only have kept that as text.
_NUMBER, _DATE, _WORD, _CODE, _MISSING = range(5)
_KINDS = (NUMBER, DATE, CATEGORY)  # what the three counts of the second vote are for
# The first vote of each type of cell has three counts: for numbers or against them, for dates, and for codes.
_VOTES = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, 1], [0, 0, 0]], np.int8)
_FIRST_SHARE = 0.6  # of the budget; the rest is for a second vote
_NUMBERS_A_CODE = 50  # a column is one of codes if it has no more plain numbers than this for each
_FEWEST_QUANTITIES = 20  # distinct numbers, below which little is lost if they are read as categories
_CELLS_AT_ONCE = 1 << 20


def vote(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """The type of each column by its name, from the training `rows`.

    A row divides its vote among all the columns, so in a wide table the noise can decide. In the columns
    where it may have, the rows vote again, but only where they disagree, which few do. The level that a
    count must pass rises with the number of columns, so that a wide table has no more false alarms than a
    narrow one. Below a few hundred units a type can still be wrong, which `check_vote` catches.
    """
    if not columns:
        return {}
    grid = values.grid
    types = {column: _cell_types(values, column) for column in columns}
    votes = {column: _VOTES[types[column]] for column in columns}
    sums, deviation = tally.part(_FIRST_SHARE).streamed_sums(_blocks(grid, votes, rows))
    clear = beyond_noise(deviation, sums.size)
    kinds = {}
    unclear = []
    for column, (numbers, dates, coded) in zip(columns, sums.reshape(-1, 3), strict=True):
        kinds[column] = _winner(numbers, dates, coded, clear)
        if max(abs(numbers), dates, coded) < clear:
            unclear.append(column)
    if unclear:
        protests = {column: _protests(kinds[column])[types[column]] for column in unclear}
        sums, deviation = tally.part(1 - _FIRST_SHARE).streamed_sums(_blocks(grid, protests, rows))
        sure = beyond_noise(deviation, 2 * len(unclear))  # two other kinds can overturn each column's own
        for column, counts in zip(unclear, sums.reshape(-1, 3), strict=True):
            if counts.max() > sure:
                kinds[column] = _KINDS[counts.argmax()]
    return {grid.name(column): kind for column, kind in kinds.items()}


def rehearse_vote(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """For the owner's check: the types that `vote` is expected to give."""
    grid = values.grid
    return {grid.name(at): _exact_winner(grid.columns[at], _cell_types(values, at)) for at in columns}


def check_merged_codes(values: Values, columns: list[int]) -> Iterator[Finding]:
    """The owner's check of a sheet's or JSON file's text cells, where 345.1 and 345.10 may be two codes.

    No cell shows that alone, so the vote cannot.
    """
    grid = values.grid
    for column in columns:
        cells = grid.columns[column]
        if grid.has_schema or cells.declared != TEXT:
            continue
        twins = codes.twin_fractions(cells)
        if twins and _exact_winner(cells, _cell_types(values, column)) == NUMBER:
            rows = cells.among({text for pair in twins for text in pair})[cells.codes]
            yield values.doubts.weigh(MergedCodes(grid.path, grid.title(column), *twins[0]), rows)


def check_vote(values: Values, kinds: dict[int, str]) -> Iterator[Finding]:
    """The owner's check of the types that were voted for, against those of a vote without noise."""
    grid = values.grid
    for column, kind in kinds.items():
        cells = grid.columns[column]
        types = _cell_types(values, column)
        present = types != _MISSING
        if kind == CATEGORY and cells.declared == TEXT and _mostly(cells, codes.bare(cells), present):
            yield NumbersReadAsCategories(grid.title(column))
        exact_kind = _exact_winner(cells, types)
        harmless = kind == CATEGORY and np.count_nonzero(present) < _FEWEST_QUANTITIES
        if kind != exact_kind and not harmless and values.doubts.matter(present[cells.codes]):
            yield MisreadColumn(grid.path, grid.title(column), exact_kind, voted_kind=kind)


def _cell_types(values: Values, column: int) -> np.ndarray:
    """For each distinct value, which of the five types of cell it is."""
    cells = values.grid.columns[column]
    number = values.holds(column, NUMBER)
    if values.is_typed_text(column):  # its schema could have made bare digits numbers
        number &= ~codes.bare(cells)
    types = np.full(len(number), _WORD)
    types[values.holds(column, DATE)] = _DATE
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
    return _winner(numbers, dates, coded, clear=0.0)


def _mostly(cells: Cells, chosen: np.ndarray, present: np.ndarray) -> bool:
    return bool(2 * cells.counts[chosen].sum() > cells.counts[present].sum())


def _protests(kind: str) -> np.ndarray:
    """[types of cell, 3]: the second vote in a column of that kind, for numbers, dates or categories."""
    votes = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0]], np.int8)
    votes[:, _KINDS.index(kind)] = 0  # a cell that agrees with the first vote is silent
    return votes


def _blocks(grid: Grid, votes: dict[int, np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows' votes [rows, 3 x columns], a few rows at a time, from those of each distinct value."""
    step = max(1, _CELLS_AT_ONCE // len(votes))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        yield np.hstack([votes[column][grid.columns[column].codes[block]] for column in votes])
