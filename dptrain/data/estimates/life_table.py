"""Noised life tables, and the hazard that they give. Intervals of time include their upper end."""

from typing import NamedTuple

import numpy as np

from dptrain.data.baseline import Baseline
from dptrain.privacy.tally import Noised, Tally, one_hot


class LifeTable(NamedTuple):
    """Numbers of units [..., groups, intervals]."""

    events: np.ndarray
    at_risk: np.ndarray  # at the interval's start; one who is censored within it counts in proportion

    @staticmethod
    def of(counts: np.ndarray) -> "LifeTable":
        """From the counts [..., groups, 2, intervals] of `noised_counts`."""
        at_risk = np.flip(np.flip(counts.sum(-2), -1).cumsum(-1), -1)
        return LifeTable(counts[..., 0, :], at_risk)


def noised_counts(
    targets: np.ndarray, edges: np.ndarray, tally: Tally, groups: np.ndarray | int = 0, width: int = 1
) -> Noised:
    """The counts [width, 2, intervals] of the events in each interval, and of the exits at its end.

    `targets` are each row's event and time [rows, 2], and `groups` its group's number, below `width`. An exit
    without the event is shared between the two edges around it, and follow-up is cut at the last edge. A row
    adds at most 1 to the counts in all.
    """
    events, times = targets.T
    intervals = len(edges) - 1
    interval = np.searchsorted(edges[1:-1], times)
    passed = ((times - edges[interval]) / np.diff(edges)[interval]).clip(0, 1)
    happened, first = (events > 0) & (times <= edges[-1]), 2 * intervals * groups + interval
    places = np.stack([first, first + intervals, first + intervals - 1], axis=1)
    shares = np.stack([happened, ~happened * passed, ~happened * (1 - passed) * (interval > 0)], axis=1)
    counts, deviation = tally.sums(one_hot(places, width * 2 * intervals, shares))
    return Noised(counts.reshape(width, 2, intervals), deviation)


def noised_baseline(targets: np.ndarray, edges: np.ndarray, tally: Tally) -> Baseline:
    """The hazard of all the rows together. An interval with few events leans on the mean rate."""
    counts, deviation = noised_counts(targets, edges, tally)
    (events,), (at_risk,) = LifeTable.of(counts)
    noise, widths = max(deviation, 1.0), np.diff(edges)
    at_risk = at_risk.clip(min=2 * noise)
    expected = max(events.sum(), noise) * at_risk * widths / (at_risk * widths).sum()
    # The weights of a noised count, and of a guess that is off by about as much as either is large.
    doubt = np.maximum(expected, events - noise) ** 2
    events = (expected + (events - expected) * doubt / (doubt + noise**2)).clip(min=expected / 20)
    return Baseline(edges.tolist(), (-np.log1p(-(events / at_risk).clip(max=0.95))).tolist())
