"""The owner's check of the columns' types: whether the noise in their vote may spoil one, or has done so."""

from collections.abc import Iterator

import numpy as np

from dptrain.data.estimates.column_types import (
    FIRST_SHARE,
    FIRST_VOTES,
    KINDS,
    SECOND_VOTES,
    first_result,
    second_result,
    types_of_rows,
)
from dptrain.data.estimates.row_blocks import row_blocks
from dptrain.findings import Finding, Objected
from dptrain.findings.about_cells import MergedCodes, MisreadColumn, NumbersReadAsCategories
from dptrain.findings.about_check import SparseNumbersAsCategories, UncertainTypes
from dptrain.formats.grid import CATEGORY, NUMBER, TEXT
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables import codes
from dptrain.tables.column_places import setting_name
from dptrain.tables.rules.for_numbers import YES_AND_NO_WORDS
from dptrain.tables.rules.reading_rule import CellType
from dptrain.tables.values import Values

_SUMS_AT_ONCE = 1 << 20
_FEWEST_QUANTITIES = 20  # distinct values, below which little is lost if they are read as categories
# If the noise hides the type of a column that is filled less than this, it would hide its scale too.
_SPARSE = 0.3
_TRIALS = 4000
_MOST_FAILURES = 16  # among the trials; well above the vote's own false alarms, which are about 5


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
    sums = values.cells_of_each_type(column) @ FIRST_VOTES
    kinds, _ = first_result(sums[None], clear=0.0)
    return KINDS[kinds[0]]


def _is_harmful(values: Values, column: int, kind: str) -> bool:
    """Whether a material part of the column would be lost or misread as that kind."""
    exact = exact_kind(values, column)
    if kind == exact:
        return False
    present = values.cell_types(column) != CellType.MISSING
    rows = present[values.grid.columns[column].codes]
    if kind == NUMBER and values.grid.columns[column].among({"0", "1", *YES_AND_NO_WORDS})[present].all():
        return False  # yes and no are then read as 1 and 0
    if kind == CATEGORY:
        is_sparse = exact == NUMBER and rows.mean() < _SPARSE
        if is_sparse or np.count_nonzero(present) < _FEWEST_QUANTITIES:
            return False
    return values.doubts.matter(rows)


def _exact_sums(
    values: Values, columns: list[int], rows: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[columns, 3] each: the sums of the first vote, and the units that are of each of the KINDS."""
    squares = np.square(FIRST_VOTES).sum(1)
    scaled = np.zeros((len(columns), len(CellType)))
    units = np.zeros((len(columns), len(CellType)))
    for block in row_blocks(len(rows), len(columns)):
        types = types_of_rows(values, columns, rows[block]).T.astype(np.intp)
        unit_weights = weights[block].copy()
        scaled_weights = unit_weights / np.sqrt(np.maximum(squares[types].sum(0), 1))
        scaled += [np.bincount(each, scaled_weights, len(CellType)) for each in types]
        units += [np.bincount(each, unit_weights, len(CellType)) for each in types]
    return scaled @ FIRST_VOTES, units @ SECOND_VOTES


def _trial_results(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> np.ndarray:
    """[trials, columns]: the kinds that `column_types.vote` gives under made-up noise."""
    first_sums, units_by_kind = _exact_sums(values, columns, rows, tally.weights)
    first_deviation = tally.part(FIRST_SHARE).deviation
    second_deviation = tally.part(1 - FIRST_SHARE).deviation
    clear = beyond_noise(first_deviation, first_sums.size)
    random = np.random.default_rng(0)  # this noise protects nothing
    results = []
    at_once = max(1, _SUMS_AT_ONCE // first_sums.size)
    for start in range(0, _TRIALS, at_once):
        shape = (min(at_once, _TRIALS - start), *first_sums.shape)
        kinds, unclear = first_result(random.normal(first_sums, first_deviation, shape), clear)
        may_protest = unclear[..., None] & (kinds[..., None] != np.arange(len(KINDS)))
        protests = np.where(may_protest, units_by_kind, 0.0)
        # A row that protests in several columns divides its vote among them.
        in_other_columns = protests.sum((1, 2), keepdims=True) - protests.sum(2, keepdims=True)
        protests = protests / np.sqrt(1 + in_other_columns / tally.weights.sum())
        sure = beyond_noise(second_deviation, 2 * max(1, round(unclear.sum(1).mean())))
        overturned = second_result(kinds, random.normal(protests, second_deviation), sure)
        results.append(np.where(unclear, overturned, kinds).astype(np.int8))
    return np.concatenate(results)
