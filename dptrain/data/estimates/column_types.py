"""The survey's question of each column's type. A cell votes for what it is, whatever the others are."""

from collections.abc import Iterator

import numpy as np

from dptrain.findings import Finding, Objected
from dptrain.findings.about_cells import MergedCodes, MisreadColumn, NumbersReadAsCategories
from dptrain.findings.about_check import SparseNumbersAsCategories, UncertainTypes
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, TEXT, Grid
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables import codes
from dptrain.tables.column_places import setting_name
from dptrain.tables.rules.rule import CellType
from dptrain.tables.values import Values

KINDS = (NUMBER, DATE, CATEGORY)  # the functions here give a kind by its position among these
NUMBERS, DATES, CATEGORIES = range(3)

# The first vote of each CellType has three counts: for numbers or against them, for dates, and for codes.
# Values beyond a limit lean against numbers, so that a column of nothing but <65 and >=65 holds categories.
FIRST_VOTES = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, 1], [0, 0, 0], [-0.25, 0, 0]], np.float32)
# The second vote of each CellType is for one of the KINDS.
SECOND_VOTES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0], [0, 0, 0]], np.float32)

FIRST_SHARE = 0.6  # of the budget; the rest is for the second vote
_NUMBERS_A_CODE = 50  # a column is one of codes if it has no more plain numbers than this for each
_CELLS_AT_ONCE = 1 << 20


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
    types = {column: values.cell_types(column) for column in columns}
    votes = {column: FIRST_VOTES[types[column]] for column in columns}
    sums, deviation = tally.part(FIRST_SHARE).streamed_sums(_blocks(grid, votes, rows))
    kinds, unclear = first_result(sums.reshape(-1, 3), clear=beyond_noise(deviation, sums.size))
    if unclear.any():
        protests = {}
        for at in np.flatnonzero(unclear):
            protests[columns[at]] = SECOND_VOTES[types[columns[at]]]
            protests[columns[at]][:, kinds[at]] = 0  # a cell that agrees with the first vote is silent
        sums, deviation = tally.part(1 - FIRST_SHARE).streamed_sums(_blocks(grid, protests, rows))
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


def _blocks(grid: Grid, votes: dict[int, np.ndarray], rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows' votes [rows, 3 x columns], a few rows at a time, from those of each distinct value."""
    step = max(1, _CELLS_AT_ONCE // len(votes))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        yield np.hstack([votes[column][grid.columns[column].codes[block]] for column in votes])


_FEWEST_QUANTITIES = 20  # distinct values, below which little is lost if they are read as categories
# If the noise hides the type of a column that is filled less than this, it would hide its scale too.
_SPARSE = 0.3
_TRIALS = 4000
_MOST_FAILURES = 8  # among the trials


def rehearse_vote(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """The types that a vote without noise gives. Raises an objection if the noise may well spoil one.

    That chance is found by holding the vote many times, on sums of the training `rows` and made-up noise.
    """
    grid = values.grid
    exact = [exact_kind(values, column) for column in columns]
    if columns and tally.deviation > 0:
        harmful = np.array([[_is_harmful(values, at, kind) for kind in KINDS] for at in columns])
        failed = harmful[np.arange(len(columns)), _trial_results(values, columns, rows, tally)]
        if np.count_nonzero(failed.any(axis=1)) > _MOST_FAILURES:
            uncertain = [
                (setting_name(grid, columns[at]), exact[at]) for at in np.flatnonzero(failed.any(axis=0))
            ]
            raise Objected(UncertainTypes(grid.path, tuple(uncertain)))
    return {grid.name(column): kind for column, kind in zip(columns, exact, strict=True)}


def check_vote(values: Values, kinds: dict[int, str]) -> Iterator[Finding]:
    """The types that were voted for, against those of a vote without noise."""
    grid = values.grid
    for column, kind in kinds.items():
        cells = grid.columns[column]
        if kind == CATEGORY and cells.declared == TEXT:
            present = values.cell_types(column) != CellType.MISSING
            if 2 * cells.counts[codes.bare(cells)].sum() > cells.counts[present].sum():
                yield NumbersReadAsCategories(grid.title(column))
        if _is_harmful(values, column, kind):
            yield MisreadColumn(grid.path, grid.title(column), exact_kind(values, column), voted_kind=kind)
        elif kind == CATEGORY and exact_kind(values, column) == NUMBER:
            yield SparseNumbersAsCategories(grid.title(column), setting_name(grid, column))


def check_merged_codes(values: Values, columns: list[int]) -> Iterator[Finding]:
    """A sheet's or JSON file's text cells, where 345.1 and 345.10 may be two codes.

    No cell shows that alone, so the vote cannot.
    """
    grid = values.grid
    for column in columns:
        cells = grid.columns[column]
        if grid.has_schema or cells.declared != TEXT:
            continue
        twins = codes.twin_fractions(cells)
        if twins and exact_kind(values, column) == NUMBER:
            rows = cells.among({text for pair in twins for text in pair})[cells.codes]
            yield values.doubts.weigh(MergedCodes(grid.path, grid.title(column), *twins[0]), rows)


def exact_kind(values: Values, column: int) -> str:
    """The type that a vote without noise would give."""
    sums = _cells_of_each_type(values, column) @ FIRST_VOTES
    kinds, _ = first_result(sums[None], clear=0.0)
    return KINDS[kinds[0]]


def _cells_of_each_type(values: Values, column: int) -> np.ndarray:
    return np.bincount(values.cell_types(column), values.grid.columns[column].counts, len(CellType))


def _is_harmful(values: Values, column: int, kind: str) -> bool:
    """Whether a material part of the column would be lost or misread as that kind."""
    exact = exact_kind(values, column)
    if kind == exact:
        return False
    present = values.cell_types(column) != CellType.MISSING
    rows = present[values.grid.columns[column].codes]
    if kind == CATEGORY:
        is_sparse = exact == NUMBER and rows.mean() < _SPARSE
        if is_sparse or np.count_nonzero(present) < _FEWEST_QUANTITIES:
            return False
    return values.doubts.matter(rows)


def _trial_results(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> np.ndarray:
    """[trials, columns]: the kinds that `column_types.vote` gives under made-up noise."""
    grid = values.grid
    types = [values.cell_types(column)[grid.columns[column].codes[rows]] for column in columns]
    squares = np.square(FIRST_VOTES).sum(1)
    scaled_weights = tally.weights / np.sqrt(np.maximum(sum(squares[each] for each in types), 1))
    first_sums = np.array([np.bincount(each, scaled_weights, len(CellType)) for each in types]) @ FIRST_VOTES
    units_by_kind = (
        np.array([np.bincount(each, tally.weights, len(CellType)) for each in types]) @ SECOND_VOTES
    )

    first_deviation = tally.part(FIRST_SHARE).deviation
    second_deviation = tally.part(1 - FIRST_SHARE).deviation
    clear = beyond_noise(first_deviation, first_sums.size)
    random = np.random.default_rng(0)  # this noise protects nothing
    results = []
    at_once = max(1, _CELLS_AT_ONCE // first_sums.size)
    for start in range(0, _TRIALS, at_once):
        shape = (min(at_once, _TRIALS - start), *first_sums.shape)
        kinds, unclear = first_result(random.normal(first_sums, first_deviation, shape), clear)
        protests = units_by_kind * unclear[..., None] * (kinds[..., None] != np.arange(len(KINDS)))
        # A row that protests in several columns divides its vote among them.
        in_other_columns = protests.sum((1, 2), keepdims=True) - protests.sum(2, keepdims=True)
        protests = protests / np.sqrt(1 + in_other_columns / tally.weights.sum())
        sure = beyond_noise(second_deviation, 2 * max(1, round(unclear.sum(1).mean())))
        overturned = second_result(kinds, random.normal(protests, second_deviation), sure)
        results.append(np.where(unclear, overturned, kinds).astype(np.int8))
    return np.concatenate(results)
