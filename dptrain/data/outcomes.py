"""The columns of a survival run's targets.

Where each row is a whole follow-up from time 0, its target is [event, time]. Under any other layout it has
all the columns below. The first three are then those of the person's whole follow-up, on each of their rows.
"""

from typing import NamedTuple

import numpy as np

OUTCOME = 0  # events.CENSORED, EVENT or COMPETING
TIME = 1
ENTRY = 2  # the time at which the person came under observation
LEADS = 3  # 1 on the first row of a follow-up, whose inputs were known at entry
OWN_OUTCOME = 4  # the rest describe the row's own period, for training
OWN_STOP = 5
OWN_START = 6
WEIGHT = 7  # of the row's loss, in the mean over its person's rows
WIDTH = 8


class Outcomes(NamedTuple):
    """Whole follow-ups. Each array is [rows]. A row is at risk after its entry, up to and at its time."""

    events: np.ndarray
    times: np.ndarray
    entries: np.ndarray

    @staticmethod
    def of(targets: np.ndarray) -> "Outcomes":
        """From targets [rows, 2 or WIDTH]. Times are rounded to float32, as a model's targets are."""
        times = rounded(targets[:, TIME])
        entries = rounded(targets[:, ENTRY]) if targets.shape[1] == WIDTH else np.zeros_like(times)
        return Outcomes(targets[:, OUTCOME], times, entries)


def rounded(times: np.ndarray | list[float] | float) -> np.ndarray:
    """The times at the precision of the rows' own, so that an event at one of them falls on it."""
    return np.asarray(times, np.float32).astype(np.float64)


def leading(targets: np.ndarray) -> np.ndarray:
    """bool [rows]: the one row of each follow-up from which its risk is predicted."""
    if targets.shape[1] == WIDTH:
        return targets[:, LEADS] > 0
    return np.ones(len(targets), bool)
