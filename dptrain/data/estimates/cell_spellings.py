"""What a table asks of the survey: which JSON keys it has, each column's unit, and the spellings.

Each function hands its Tally votes that come from one row alone, and answers from what the Tally releases.
`rows` are the row numbers of the training side.
"""

import json

import numpy as np

from dptrain.formats.grid import CATEGORY, DATE, MAX_COLUMNS, NUMBER, Grid
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.tables.values import Values


def common_keys(grid: Grid, columns: list[int], rows: np.ndarray, tally: Tally) -> list[str]:
    """The names of those columns of a JSON file that many units have a value for.

    A unit votes for its whole set of keys, which suits a regular file, and then for each key by itself.
    """
    names = [grid.name(column) for column in columns]
    filled = np.zeros((len(rows), len(columns)), bool)
    for at, column in enumerate(columns):
        filled[:, at] = ~grid.columns[column].among({""})[grid.columns[column].codes[rows]]
    patterns, pattern_of_row = np.unique(filled, axis=0, return_inverse=True)
    sets = [json.dumps(sorted(names[at] for at in np.flatnonzero(pattern))) for pattern in patterns]
    whole = tally.part(0.6).select_one_each(sets, pattern_of_row.ravel(), 8)
    voters, votes = np.nonzero(filled)
    single = tally.part(0.4).select(names, voters, votes, MAX_COLUMNS)
    return sorted({*single, *(name for keys in whole for name in json.loads(keys))})


def spellings(values: Values, kinds: dict[int, str], rows: np.ndarray, tally: Tally) -> dict[str, int]:
    """The spelling of numbers and that of dates, where the vote is clear.

    A row votes for the spelling that more of its cells need in order to make sense.
    """
    votes = np.zeros((len(rows), 2))
    for column, kind in kinds.items():
        cells = values.grid.columns[column]
        typed = values.grid.has_schema and cells.declared == NUMBER  # such cells always have a point
        if kind != CATEGORY and not typed:
            first, second = values.readable(column, kind)
            votes[:, int(kind == DATE)] += (second.astype(int) - first)[cells.codes[rows]]
    sums, deviation = tally.sums(np.sign(votes))
    clear = beyond_noise(deviation, 2 * len(sums))  # noise can push each sum either way
    totals = zip((NUMBER, DATE), sums, strict=True)
    return {kind: int(total > 0) for kind, total in totals if abs(total) > clear}


def common_units(values: Values, columns: list[int], rows: np.ndarray, tally: Tally) -> dict[str, str]:
    """By a column's name, the commonest unit or currency of its numbers, if many of them have one."""
    names, voters, votes = list[str](), [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for column in columns:
        units, unit_of_value = np.unique(values.cell_units(column), return_inverse=True)
        unit_of_row = unit_of_value[values.grid.columns[column].codes[rows]]
        voters.append(np.flatnonzero((units != "")[unit_of_row]))
        votes.append(len(names) + unit_of_row[voters[-1]])
        names += [json.dumps([values.grid.name(column), unit]) for unit in units]
    counts = tally.select(names, np.concatenate(voters), np.concatenate(votes), max(len(columns), 1))
    return dict(json.loads(name) for name in sorted(counts, key=counts.__getitem__))
