"""What a table asks of the survey: which JSON keys it has, each column's unit, and the spellings.

Each function hands its Tally votes that come from one row alone, and answers from what the Tally releases.
`rows` are the row numbers of the training side.
"""

import json

import numpy as np

from dptrain.formats.grid import CATEGORY, DATE, MAX_COLUMNS, NUMBER, Grid
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables.values import Values

_MOST_KEY_SETS_A_UNIT = 8  # that get a vote
_SPELLED_KINDS = (NUMBER, DATE)


def common_keys(grid: Grid, columns: list[int], rows: np.ndarray, tally: Tally) -> list[str]:
    """The names of those columns of a JSON file that many units have a value for.

    A unit votes for its whole set of keys, which suits a regular file, and then for each key by itself.
    """
    names = [grid.name(column) for column in columns]
    filled = np.zeros((len(rows), len(columns)), bool)
    for at, column in enumerate(columns):
        cells = grid.columns[column]
        filled[:, at] = ~cells.among({""})[cells.codes[rows]]
    patterns, pattern_of_row = np.unique(filled, axis=0, return_inverse=True)
    sets = [json.dumps(sorted(names[at] for at in np.flatnonzero(pattern))) for pattern in patterns]
    whole = tally.part(0.6).select_one_each(sets, pattern_of_row.ravel(), _MOST_KEY_SETS_A_UNIT)
    voters, votes = np.nonzero(filled)
    single = tally.part(0.4).select(names, voters, votes, MAX_COLUMNS)
    return sorted({*single, *(name for keys in whole for name in json.loads(keys))})


def spellings(values: Values, kinds: dict[int, str], rows: np.ndarray, tally: Tally) -> dict[str, int]:
    """The spelling of numbers and that of dates, where the vote is clear.

    A row votes for the spelling that more of its cells need in order to make sense.
    """
    votes = np.zeros((len(rows), len(_SPELLED_KINDS)), np.int16)  # above 0 for the second spelling
    for column, kind in kinds.items():
        cells = values.grid.columns[column]
        typed = values.grid.has_schema and cells.declared == NUMBER  # such cells always have a point
        if kind != CATEGORY and not typed:
            first, second = values.readable(column, kind)
            votes[:, _SPELLED_KINDS.index(kind)] += (second.astype(np.int8) - first)[cells.codes[rows]]
    sums, deviation = tally.sums(np.sign(votes))
    clear = beyond_noise(deviation, 2 * len(sums))  # noise can push each sum either way
    totals = zip(_SPELLED_KINDS, sums, strict=True)
    return {kind: int(total > 0) for kind, total in totals if abs(total) > clear}


def common_units(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """By a column's name, the commonest unit or currency of its numbers, if many of them have one."""
    candidates: list[str] = []  # each is a column's name with a unit
    voters = [np.zeros(0, np.int64)]
    votes = [np.zeros(0, np.int64)]
    for column in columns:
        if values.reading(column, NUMBER).units is None:
            continue
        units, unit_of_value = np.unique(values.cell_units(column), return_inverse=True)
        unit_of_row = unit_of_value[values.grid.columns[column].codes[rows]]
        rows_with_unit = np.flatnonzero((units != "")[unit_of_row])
        voters.append(rows_with_unit)
        votes.append(len(candidates) + unit_of_row[rows_with_unit])
        candidates += [json.dumps([values.grid.name(column), unit]) for unit in units]
    counts = tally.select(candidates, np.concatenate(voters), np.concatenate(votes), max(len(columns), 1))
    commonest_last = sorted(counts, key=counts.__getitem__)  # so that it replaces a column's other units
    return dict(json.loads(candidate) for candidate in commonest_last)
