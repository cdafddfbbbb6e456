"""The survey's questions about a follow-up: whether events compete, and whether its times are dates.

Privacy: in each, a row adds at most 1 to one count, by its own cell. The Tally takes the mean of a unit's
votes, so a unit moves the counts by at most 1.
"""

import numpy as np

from dptrain.data.events import Says
from dptrain.formats.grid import DATE, NUMBER
from dptrain.privacy.tally import Tally, one_hot
from dptrain.tables.values import Values

_CLEAR = 2.0  # deviations of noise. A competing event that only noise suggests does little harm.
_CERTAIN = 5.0  # To take censoring for a competing event is grave, so noise must never cause that.
_LEAST_DATE_IN_DIGITS = 1e7
_FEWEST = 2.5  # units, even without noise


def has_competing_events(says: np.ndarray, tally: Tally) -> bool:
    """Whether many rows name another event, or have a code while others have a plain value for no event.

    `says` has the Says of each training row. Without a plain value, a code stands for no event.
    """
    counts, deviation = tally.sums(one_hot(says, len(Says)))
    codes = counts[Says.CODE]
    certain = max(_CERTAIN * deviation, _FEWEST)
    if counts[Says.NO_EVENT] > max(certain, codes / 50):
        return bool(max(codes, counts[Says.COMPETING]) > max(_CLEAR * deviation, _FEWEST))
    return bool(counts[Says.COMPETING] > certain)


def holds_dates(values: Values, column: int) -> np.ndarray:
    """bool [rows]: whether each cell is a date. Of numbers, only those such as 20240131 can be."""
    numbers = values.distinct_quantities(column, NUMBER)
    may_be_date = ~(numbers < _LEAST_DATE_IN_DIGITS)
    if may_be_date.any():
        may_be_date &= values.holds(column, DATE)
    return may_be_date[values.grid.columns[column].codes]


def times_are_dates(values: Values, column: int, rows: np.ndarray, tally: Tally) -> bool:
    """Whether most of these rows have a date in the column."""
    (lead,), _ = tally.sums(np.where(holds_dates(values, column)[rows, None], 1.0, -1.0))
    return bool(lead > 0)
