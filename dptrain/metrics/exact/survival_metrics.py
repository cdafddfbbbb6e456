"""How well the risks of an event fit the rows. noised/noised_survival.py estimates the same with noise.

`targets` are each row's event (0 or 1) and time [rows, 2]. A higher score [rows] means an earlier event.
"""

import numpy as np


def concordance(scores: np.ndarray, targets: np.ndarray) -> float | None:
    """Harrell's C, in O(n log n): how often the row with the earlier event has the higher score.

    An event is compared with every row that was followed for longer, or was censored at the same time. Equal
    scores count half. It is None if there is no such pair.
    """
    happened = targets[:, 0] > 0
    _, latest_first = np.unique(-targets[:, 1], return_inverse=True)
    places = 2 * latest_first + happened  # an event is compared with the rows that have a lower place
    order = np.argsort(places)
    _, ranks = np.unique(scores, return_inverse=True)
    compared = np.searchsorted(places[order], places[happened])
    if not compared.sum() or not np.isfinite(scores).all():
        return None
    lower, equal = _lower_and_equal(ranks[order], compared, ranks[happened])
    return (lower + equal / 2) / int(compared.sum())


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


def observed_risk(targets: np.ndarray, time: float) -> float | None:
    """The Kaplan-Meier risk by `time`; None if all follow-up had ended by then with some still at risk."""
    events, times = targets.T
    moments, counts = np.unique(times[(events > 0) & (times <= time)], return_counts=True)
    at_risk = len(times) - np.searchsorted(np.sort(times), moments)
    survival = float(np.prod(1 - counts / at_risk))
    if times.max() >= time or survival == 0:
        return 1 - survival
    return None
