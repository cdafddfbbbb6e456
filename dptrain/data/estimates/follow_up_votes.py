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


def times_are_dates(values: Values, column: int, rows: np.ndarray, tally: Tally) -> bool:
    """Whether more of these rows have a date in the column than a number."""
    is_number = values.holds(column, NUMBER)
    votes = np.where(is_number, -1.0, values.holds(column, DATE))
    (lead,), _ = tally.sums(votes[values.grid.columns[column].codes[rows], None])
    return bool(lead > 0)
