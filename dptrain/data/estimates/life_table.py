"""Noised life tables, and the hazard that they give. Intervals of time include their upper end.

Privacy: `noised_counts` is the only code here that sees rows, and it makes one release. A row's entries add
up to 1 at most, and the Tally takes the mean of a unit's rows. So adding or removing a unit moves the counts
by at most 1 in L1, and so in L2. The numbers at risk, to which one unit adds in many intervals, are not
released: they are sums of the noised counts.
"""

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
        leaving = counts.sum(-2)  # with the event or without it
        at_risk = np.flip(np.flip(leaving, -1).cumsum(-1), -1)  # all who leave in this interval or later
        return LifeTable(counts[..., 0, :], at_risk)


def noised_counts(
    targets: np.ndarray, edges: np.ndarray, tally: Tally, groups: np.ndarray | int = 0, width: int = 1
) -> Noised:
    """The counts [width, 2, intervals] of the events in each interval, and of the exits at its end.

    An exit without the event is shared between the two edges around it. Follow-up is cut at the last edge.

    Args:
        targets: each row's event and time [rows, 2].
        edges: [intervals + 1]. They must be public, or come from an earlier release.
        tally: of the same rows. All of its budget is spent.
        groups: each row's group [rows], which no other row may decide.
        width: the number of groups.
    """
    events, times = targets.T
    intervals = len(edges) - 1
    interval = np.searchsorted(edges[1:-1], times)
    passed = ((times - edges[interval]) / np.diff(edges)[interval]).clip(0, 1)  # the share of that interval
    had_event = (events > 0) & (times <= edges[-1])

    # A row has three places in the flattened counts. An event gives 1 to the first of them. A censored row
    # divides 1 between the other two.
    event_place = 2 * intervals * groups + interval
    exit_at_end_place = event_place + intervals
    exit_at_start_place = exit_at_end_place - 1
    censored = ~had_event
    exit_at_end = censored * passed
    exit_at_start = censored * (1 - passed) * (interval > 0)  # there is no count of exits at time 0
    places = np.stack([event_place, exit_at_end_place, exit_at_start_place], axis=1)
    shares = np.stack([had_event, exit_at_end, exit_at_start], axis=1)
    counts, deviation = tally.sums(one_hot(places, width * 2 * intervals, shares))
    return Noised(counts.reshape(width, 2, intervals), deviation)


def noised_baseline(targets: np.ndarray, edges: np.ndarray, tally: Tally) -> Baseline:
    """The hazard of all the rows together. An interval with few events leans on the mean rate."""
    counts, deviation = noised_counts(targets, edges, tally)
    (events,), (at_risk,) = LifeTable.of(counts)
    noise = max(deviation, 1.0)
    widths = np.diff(edges)
    at_risk = at_risk.clip(min=2 * noise)
    expected = max(events.sum(), noise) * at_risk * widths / (at_risk * widths).sum()  # at a constant rate
    # The noised count and the expected one are weighted by the inverses of their variances. The expected one
    # is taken to be off by about the larger of the two.
    variance = np.maximum(expected, events - noise) ** 2
    events = (expected + (events - expected) * variance / (variance + noise**2)).clip(min=expected / 20)
    hazards = -np.log1p(-(events / at_risk).clip(max=0.95))
    return Baseline(edges.tolist(), hazards.tolist())
