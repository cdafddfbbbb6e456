"""How well risks of an event fit the rows: exactly, and from noised life tables.

`targets` are each row's event (0 or 1) and time [rows, 2]. A higher score [rows] means an earlier event.
"""

import math
from typing import NamedTuple

import numpy as np

from dptrain.data.estimates.life_table import LifeTable, noised_counts
from dptrain.metrics import noised_estimates
from dptrain.metrics.noised_estimates import Estimate, ratio
from dptrain.privacy.tally import Noised, Tally

_LARGEST_SCORE, _LARGEST_SPREAD = 6.0, 4.0  # of log hazard ratios, for their noised mean and deviation
_COARSENESS = 0.02  # the part of a life table's risk by which it may differ from Kaplan and Meier's
_REACH = 2.4  # the groups' outer edges, were they closed, in standard deviations


def concordance(scores: np.ndarray, targets: np.ndarray) -> float | None:
    """Harrell's C, in O(n log n): how often the row with the earlier event has the higher score.

    An event is compared with every row that was followed for longer, or was censored at the same time. Equal
    scores count half. It is None if there is no such pair.
    """
    happened, times = targets[:, 0] > 0, np.unique(-targets[:, 1], return_inverse=True)[1]
    places = 2 * times + happened  # an event is compared with the rows that have a lower place
    order, ranks = np.argsort(places), np.unique(scores, return_inverse=True)[1]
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
    ranges, lower = np.stack([np.zeros_like(ends), ends]), 0
    for bit in reversed(range(int(values.max()).bit_length())):
        ones, wants_one = (values >> bit) & 1 > 0, (wanted >> bit) & 1 > 0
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
    survival = float(np.prod(1 - counts / (len(times) - np.searchsorted(np.sort(times), moments))))
    return 1 - survival if times.max() >= time or survival == 0 else None


class ScoreGroups(NamedTuple):
    """A noised life table for each of some equally wide ranges of the score."""

    counts: Noised  # [groups, 2, periods], as `noised_counts` gives them
    periods: np.ndarray  # [periods + 1]: the positions of their edges among the baseline's
    centre: float  # of the scores
    spread: float
    edges: np.ndarray  # [groups + 1], in spreads from the centre; the outer groups also hold all beyond


def score_groups(
    scores: np.ndarray, targets: np.ndarray, edges: list[float], tally: Tally, units: Noised
) -> ScoreGroups:
    """The life tables, with as many groups, and periods among the `edges` of time, as the noise allows."""
    count, noise = max(float(units.values), 3 * units.deviation, 1.0), max(tally.deviation, 1.0)
    scores = np.nan_to_num(scores)

    def mean(values: np.ndarray, largest: float) -> float:
        (total,), _ = tally.part(0.06).sums(values.clip(-largest, largest)[:, None] / largest)
        return float(np.clip(total / count, -1, 1)) * largest

    centre = mean(scores, _LARGEST_SCORE)
    least = max(_LARGEST_SPREAD * tally.part(0.06).deviation / count, 1e-3)
    spread = max(mean(np.abs(scores - centre), _LARGEST_SPREAD), least) * math.sqrt(math.pi / 2)
    width = int(np.clip(math.sqrt(count / noise) / 2.5, 4, 12))
    cuts = np.linspace(-_REACH, _REACH, width + 1)
    most = int(np.clip(math.sqrt(count / noise) / 6, 2, 7))
    periods = np.unique(np.linspace(0, len(edges) - 1, most + 1).round().astype(int))
    groups = np.searchsorted(centre + spread * cuts[1:-1], scores)
    counts = noised_counts(targets, np.array(edges)[periods], tally.part(0.88), groups, width)
    return ScoreGroups(counts, periods, centre, spread, cuts)


def noised_concordance(groups: ScoreGroups) -> Estimate:
    """Harrell's C, with each event compared with those at risk halfway through its period."""

    def pairs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        events, at_risk = LifeTable.of(counts)
        others = at_risk - events / 2
        kinds = (others.cumsum(-2) - others, others, others.sum(-2, keepdims=True))
        lower, tied, every = ((events * each).sum((-2, -1)) for each in kinds)
        return lower, tied, every

    def share(counts: np.ndarray) -> np.ndarray:
        # Pairs within a group are taken to be a third as well ordered as the others, as in an even spread.
        lower, tied, every = pairs(counts)
        return 0.5 + (ratio(lower, every - tied) - 0.5) * ratio(every - 2 * tied / 3, every)

    # The order of the scores within a group is not known, nor that of the times within a period. The interval
    # allows for both, by the shares of the pairs that they touch.
    counts = groups.counts.values.clip(min=0) + 1e-9
    _, tied, every = pairs(counts)
    together = (counts[:, 0].sum(0) ** 2).sum() / 2
    unknown = (tied / every) ** 2 / 2 + abs(share(counts) - 0.5) * together / every / 1.5
    return noised_estimates.of_share(share, groups.counts, allowance=float(unknown))


def noised_observed_risk(targets: np.ndarray, edges: list[float], time: float, tally: Tally) -> Estimate:
    """The life table's risk by `time`, which is close to Kaplan and Meier's."""

    def risk(counts: np.ndarray) -> np.ndarray:
        return 1 - (1 - ratio(*LifeTable.of(counts[:, 0]))).prod(-1)

    before = [edge for edge in edges if edge < time]
    counts = noised_counts(targets, np.array([*before[::2], time]), tally)
    return noised_estimates.of_share(
        risk, counts, allowance=_COARSENESS * abs(float(risk(counts.values[None])[0]))
    )
