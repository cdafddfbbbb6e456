"""How well the risks of an event fit the rows. noised/noised_survival.py estimates the same with noise.

A higher score [rows] means an earlier event.
"""

import numpy as np

from dptrain.data.events import CENSORED, EVENT
from dptrain.data.outcomes import Outcomes, rounded


def concordance(scores: np.ndarray, outcomes: Outcomes) -> float | None:
    """Harrell's C, in O(n log n): how often the row with the earlier event has the higher score.

    An event is compared with every row that had entered by then, and that was followed for longer or left at
    the same time without the event. Equal scores count half. It is None if there is no such pair.
    """
    happened = outcomes.events == EVENT
    _, latest_first = np.unique(-outcomes.times, return_inverse=True)
    places = 2 * latest_first + happened  # an event is compared with the rows that have a lower place
    order = np.argsort(places)
    _, ranks = np.unique(scores, return_inverse=True)
    followed_longer = np.searchsorted(places[order], places[happened])
    by_entry = np.argsort(-outcomes.entries)
    entered_later = np.searchsorted(-outcomes.entries[by_entry], -outcomes.times[happened], side="right")
    pairs = int((followed_longer - entered_later).sum())
    if not pairs or not np.isfinite(scores).all():
        return None
    lower, equal = np.subtract(
        _lower_and_equal(ranks[order], followed_longer, ranks[happened]),
        _lower_and_equal(ranks[by_entry], entered_later, ranks[happened]),
    )
    return float(lower + equal / 2) / pairs


def _lower_and_equal(values: np.ndarray, ends: np.ndarray, wanted: np.ndarray) -> tuple[int, int]:
    """How many of values[: ends[i]] are below wanted[i], and how many equal it, summed over i.

    This is a wavelet matrix. From the highest bit down, the values are parted by that bit, and each range
    follows those that agree with its wanted value so far.
    """
    ranges = np.stack([np.zeros_like(ends), ends])
    lower = 0
    for bit in reversed(range(int(values.max()).bit_length())):
        ones = (values >> bit) & 1 > 0
        wants_one = (wanted >> bit) & 1 > 0
        zeros = np.append(0, np.cumsum(~ones))
        before = zeros[ranges]
        lower += int((before[1] - before[0])[wants_one].sum())
        ranges = np.where(wants_one, zeros[-1] + ranges - before, before)
        values = np.concatenate([values[~ones], values[ones]])
    return lower, int((ranges[1] - ranges[0]).sum())


def observed_risk(outcomes: Outcomes, time: float, origin: float = 0.0) -> float | None:
    """The Aalen-Johansen risk from `origin` to `time`. Without competing events, it is Kaplan and Meier's.

    It is None if all follow-up had ended by then with some still at risk.
    """
    events, times, entries = outcomes
    counted = (events != CENSORED) & (times <= rounded(time)) & ((times > rounded(origin)) | (origin == 0))
    moments, moment_of_event, counts = np.unique(times[counted], return_inverse=True, return_counts=True)
    at_risk = np.searchsorted(np.sort(entries), moments) - np.searchsorted(np.sort(times), moments)
    without_any = np.cumprod(np.append(1.0, 1 - counts / at_risk))  # before each moment, and after the last
    of_interest = np.bincount(moment_of_event, events[counted] == EVENT, minlength=len(moments))
    if times.max() >= rounded(time) or without_any[-1] == 0:
        return float((without_any[:-1] * of_interest / at_risk).sum())
    return None
