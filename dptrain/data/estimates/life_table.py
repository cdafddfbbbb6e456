"""Noised life tables, and the hazard that they give. Intervals of time include their upper end.

Privacy: `noised_counts` is the only code here that sees rows, and it makes one release. A row's entries for
how it left add up to 1 at most, as do those for a late entry, and the two parts are weighted so that their
norm is within 1. The Tally takes the mean of a unit's rows. The numbers at risk, to which one unit adds in
many intervals, are not released: they are sums of the noised counts.
"""

import math
from typing import NamedTuple

import numpy as np

from dptrain.data.baseline import Baseline
from dptrain.data.outcomes import CAUSES, Outcomes, rounded
from dptrain.privacy.tally import Noised, Tally, one_hot

_ENTRY_WEIGHT = 0.6  # of a late entry in a row's vector, where its exit has 1


class Shape(NamedTuple):
    """The kinds of count in a life table: each cause's events, exits without one, and any late entries."""

    causes: int = 1
    delayed: bool = False

    @staticmethod
    def of(baseline: Baseline) -> "Shape":
        """That of a run."""
        return Shape(len(baseline.causes), baseline.delayed)

    @property
    def weights(self) -> np.ndarray:
        """[kinds]: what one who left or entered adds to a count. An entry lowers earlier numbers at risk."""
        return np.array([1.0] * (self.causes + 1) + [-_ENTRY_WEIGHT] * self.delayed)

    def at_risk_variance(self, intervals: int) -> np.ndarray:
        """[intervals]: the variance of the noise on each number at risk, in that on one count."""
        return np.arange(intervals, 0, -1) * (self.weights**-2).sum()


class LifeTable(NamedTuple):
    """Numbers of units [..., groups, intervals]."""

    events: np.ndarray
    at_risk: np.ndarray  # at the interval's start; one who enters or is censored in it counts in proportion
    competing: np.ndarray

    @staticmethod
    def of(counts: np.ndarray, shape: Shape) -> "LifeTable":
        """From the counts [..., groups, kinds, intervals] of `noised_counts`."""
        leaving = (counts / shape.weights[:, None]).sum(-2)
        at_risk = np.flip(np.flip(leaving, -1).cumsum(-1), -1)  # all who leave in this interval or later
        return LifeTable(counts[..., 0, :], at_risk, counts[..., 1 : shape.causes, :].sum(-2))


def noised_counts(
    outcomes: Outcomes,
    edges: np.ndarray,
    shape: Shape,
    tally: Tally,
    groups: np.ndarray | int = 0,
    width: int = 1,
) -> Noised:
    """The counts [width, kinds, intervals] of the events in each interval, and of the moves at its end.

    An entry, or an exit without an event, is shared between the two edges around it. Follow-up is cut at the
    first and the last edge.

    Args:
        edges: [intervals + 1]. They must be public, or come from an earlier release.
        tally: of the same rows. All of its budget is spent.
        groups: each row's group [rows], which no other row may decide.
        width: the number of groups.
    """
    edges = rounded(edges)
    intervals = len(edges) - 1
    kinds = len(shape.weights)

    def place(kind: np.ndarray | int, times: np.ndarray) -> np.ndarray:
        return (groups * kinds + kind) * intervals + np.searchsorted(edges[1:-1], times)

    def shared(
        kind: int, times: np.ndarray, weight: np.ndarray | float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        interval = np.searchsorted(edges[1:-1], times)
        passed = ((times - edges[interval]) / np.diff(edges)[interval]).clip(0, 1)
        has_earlier = interval > 0  # there is no count of moves at the first edge
        at_end = place(kind, times)
        return [(at_end, weight * passed), (at_end - has_earlier, weight * (1 - passed) * has_earlier)]

    times = outcomes.times
    is_covered = (times <= edges[-1]) & ((times > edges[0]) | (edges[0] == 0))
    had_event = np.isin(outcomes.events, CAUSES[: shape.causes]) & is_covered
    cause = np.where(had_event, outcomes.events - 1, 0).astype(np.int64)
    parts = [(place(cause, times), had_event), *shared(shape.causes, times, ~had_event)]
    norm = 1.0
    if shape.delayed:
        parts += shared(shape.causes + 1, outcomes.entries, _ENTRY_WEIGHT)
        norm = math.hypot(1, _ENTRY_WEIGHT)
    places, shares = (np.stack(each, axis=1) for each in zip(*parts, strict=True))
    counts, deviation = tally.sums(one_hot(places, width * kinds * intervals, shares / norm))
    return Noised(norm * counts.reshape(width, kinds, intervals), norm * deviation)


def noised_hazards(
    outcomes: Outcomes, edges: np.ndarray, shape: Shape, guess: np.ndarray | None, tally: Tally
) -> np.ndarray:
    """The hazards [causes, intervals] of all the rows together.

    An interval with few events leans on `guess` [intervals], which is proportional to the events that earlier
    releases suggest. Without one, it leans on the mean rate.
    """
    counts, deviation = noised_counts(outcomes, edges, shape, tally)
    events = counts[0, : shape.causes]
    noise = max(deviation, 1.0)
    at_risk = LifeTable.of(counts[0], shape).at_risk
    at_risk = at_risk.clip(min=noise * np.sqrt(shape.at_risk_variance(len(at_risk)) + 2))
    if guess is None:
        guess = at_risk * np.diff(edges)
    expected = events.sum(1, keepdims=True).clip(min=noise) * guess / guess.sum()
    # The noised count and the expected one are weighted by the inverses of their variances. The expected one
    # is taken to be off by about the larger of the two.
    variance = np.maximum(expected, events - 1.5 * noise) ** 2
    events = (expected + (events - expected) * variance / (variance + noise**2)).clip(min=expected / 20)
    of_any_cause = events.sum(0)
    return -np.log1p(-(of_any_cause / at_risk).clip(max=0.97)) * events / of_any_cause
