"""A survival run's targets: a row for each whole follow-up.

The columns are the outcome (CENSORED, EVENT or COMPETING of events.py) and its time. Where follow-up may
begin after time 0, a third has the time of entry.
"""

from typing import NamedTuple

import numpy as np

from dptrain.data.events import CENSORED, COMPETING, EVENT

CAUSES = (EVENT, COMPETING)  # in the order of a model's outputs


class Outcomes(NamedTuple):
    """Whole follow-ups. Each array is [rows]. A row is at risk after its entry, up to and at its time."""

    events: np.ndarray
    times: np.ndarray
    entries: np.ndarray  # each is below its time, and below 0 for a row that is at risk at time 0

    @staticmethod
    def of(targets: np.ndarray) -> "Outcomes":
        """From targets [rows, 2 or 3]. Times are rounded to float32, as a model's targets are."""
        times = rounded(targets[:, 1])
        entries = rounded(targets[:, 2]) if targets.shape[1] > 2 else np.zeros_like(times)
        entries = np.where(entries > 0, np.minimum(entries, np.nextafter(times, -1)), -1.0)
        return Outcomes(targets[:, 0], times, entries)

    def of_cause(self, cause: float) -> "Outcomes":
        """The same follow-ups with that cause as the event, and any other as their end."""
        return self._replace(events=np.where(self.events == cause, EVENT, CENSORED))


def rounded(times: np.ndarray | list[float] | float) -> np.ndarray:
    """The times at the precision of the rows' own, so that an event at one of them falls on it."""
    return np.asarray(times, np.float32).astype(np.float64)
