"""The metrics of exact/survival_metrics.py, from noised life tables.

`targets` are those of data/outcomes.py. A higher score [rows] means an earlier event. The `baseline` gives
the intervals of time, which have been released already. A row is counted in one group of a life table, at the
periods in which it begins and ends: see data/estimates/life_table.py.
"""

import math
from typing import NamedTuple

import numpy as np

from dptrain.data.baseline import INSTANT, Baseline
from dptrain.data.estimates.life_table import LifeTable, Shape, noised_counts
from dptrain.data.events import EVENT
from dptrain.data.outcomes import Outcomes, rounded
from dptrain.metrics.estimates import Estimate, Estimates, mean_per_unit, of_share, ratio
from dptrain.metrics.noised.noised_losses import mean_loss
from dptrain.metrics.noised.noised_sums import unit_count
from dptrain.metrics.row_results import RowResults
from dptrain.privacy.tally import Noised, Tally

_LARGEST_SCORE = 6.0  # what a log hazard ratio is cut down to, for the scores' noised mean
_LARGEST_SPREAD = 4.0  # and what its distance from that mean is cut down to
_COARSENESS = 0.02  # the part of a life table's risk by which it may differ from Kaplan and Meier's
_PERIODS = 4  # of the life table for the observed risk
_REACH = 2.4  # the groups' outer edges, were they closed, in standard deviations


class RisksByTime(NamedTuple):
    """Each row's predicted chance of the event by one time."""

    name: str  # as of the column of predictions, such as risk_by_365
    time: float
    risks: np.ndarray  # [rows]


class ScoreGroups(NamedTuple):
    """A noised life table for each of some equally wide ranges of the score."""

    counts: Noised  # [groups, kinds, periods], as `noised_counts` gives them
    shape: Shape
    periods: np.ndarray  # [periods + 1]: the positions of their edges among the baseline's
    centre: float  # of the scores
    spread: float
    edges: np.ndarray  # [groups + 1], in spreads from the centre; the outer groups also hold all beyond


def survival_estimates(
    results: RowResults, predicted: RisksByTime, baseline: Baseline, tally: Tally
) -> Estimates:
    """From each row's `loss`, its score as `outputs` [1], its `targets` and its `predicted` risk."""
    outcomes = Outcomes.of(results["targets"])
    units = unit_count(tally.part(0.05))
    groups = score_groups(
        results["outputs"][:, 0], outcomes.of_cause(EVENT), baseline, tally.part(0.6), units
    )
    total_risk = tally.part(0.05).sums(predicted.risks[:, None])  # a row adds a number from 0 to 1
    return {
        "loss": mean_loss(results["loss"], tally.part(0.15), units),
        "concordance": _concordance(groups),
        f"predicted_{predicted.name}": of_share(mean_per_unit, total_risk, units),
        f"observed_{predicted.name}": _observed_risk(outcomes, baseline, predicted.time, tally.part(0.15)),
    }


def survival_look(results: RowResults, baseline: Baseline, tally: Tally) -> Estimates:
    """Harrell's C."""
    units = unit_count(tally.part(0.05))
    outcomes = Outcomes.of(results["targets"]).of_cause(EVENT)
    groups = score_groups(results["outputs"][:, 0], outcomes, baseline, tally.part(0.95), units)
    return {"concordance": _concordance(groups)}


def score_groups(
    scores: np.ndarray, outcomes: Outcomes, baseline: Baseline, tally: Tally, units: Noised
) -> ScoreGroups:
    """The life tables of one cause, with as many groups, and periods of time, as the noise allows."""
    count = max(float(units.values), 3 * units.deviation, 1.0)
    scores = np.nan_to_num(scores)
    centre = _capped_mean(scores, _LARGEST_SCORE, count, tally.part(0.06))
    for_spread = tally.part(0.06)
    distance = _capped_mean(np.abs(scores - centre), _LARGEST_SPREAD, count, for_spread)
    least_distance = max(_LARGEST_SPREAD * for_spread.deviation / count, 1e-3)
    spread = max(distance, least_distance) * math.sqrt(math.pi / 2)  # the standard deviation, if normal

    fineness = math.sqrt(count / max(tally.deviation, 1.0))
    group_count = int(np.clip(fineness / 2.5, 4, 12))
    most_periods = int(np.clip(fineness / 6, 2, 7))
    cuts = np.linspace(-_REACH, _REACH, group_count + 1)
    periods = _evenly_among(len(baseline.edges), most_periods)
    groups = np.searchsorted(centre + spread * cuts[1:-1], scores)
    shape = Shape(delayed=baseline.delayed)
    edges = np.array(baseline.edges)[periods]
    counts = noised_counts(outcomes, edges, shape, tally.part(0.88), groups, group_count)
    return ScoreGroups(counts, shape, periods, centre, spread, cuts)


def _evenly_among(edges: int, periods: int) -> np.ndarray:
    """The places, among that many edges, of those that bound at most that many periods."""
    return np.unique(np.linspace(0, edges - 1, periods + 1).round().astype(int))


def _capped_mean(values: np.ndarray, cap: float, units: float, tally: Tally) -> float:
    """A row adds its value as a part of the cap, which is from -1 to 1."""
    (total,), _ = tally.sums(values.clip(-cap, cap)[:, None] / cap)
    return float(np.clip(total / units, -1, 1)) * cap


def _concordance(groups: ScoreGroups) -> Estimate:
    """Harrell's C, with each event compared with those at risk halfway through its period."""

    def concordant_share(counts: np.ndarray) -> np.ndarray:
        # Pairs within a group are taken to be a third as well ordered as the others, as in an even spread.
        lower, tied, every = _pairs(counts, groups.shape)
        return 0.5 + (ratio(lower, every - tied) - 0.5) * ratio(every - 2 * tied / 3, every)

    # The order of the scores within a group is not known, nor that of the times within a period. The interval
    # allows for both, by the shares of the pairs that they touch.
    counts = groups.counts.values.clip(min=0) + 1e-9
    _, tied, every = _pairs(counts, groups.shape)
    in_one_period = (counts[:, 0].sum(0) ** 2).sum() / 2
    unknown = (tied / every) ** 2 / 2 + abs(concordant_share(counts) - 0.5) * in_one_period / every / 1.5
    return of_share(concordant_share, groups.counts, allowance=float(unknown))


def _pairs(counts: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of an event and another row at risk: in a lower group, in the same group, and in any."""
    events, at_risk, _ = LifeTable.of(counts, shape)
    others = at_risk - events / 2
    lower = (events * (others.cumsum(-2) - others)).sum((-2, -1))
    tied = (events * others).sum((-2, -1))
    every = (events * others.sum(-2, keepdims=True)).sum((-2, -1))
    return lower, tied, every


def _observed_risk(outcomes: Outcomes, baseline: Baseline, time: float, tally: Tally) -> Estimate:
    """The life table's risk by `time`, which is close to Aalen and Johansen's."""
    shape = Shape.of(baseline)

    def risk(counts: np.ndarray) -> np.ndarray:
        events, at_risk, competing = LifeTable.of(counts[:, 0], shape)
        without_any = (1 - ratio(events + competing, at_risk)).cumprod(-1)
        reaching = np.column_stack([np.ones(len(counts)), without_any[:, :-1]])
        return (reaching * ratio(events, at_risk)).sum(-1)

    origin, *later = baseline.edges
    time = max(time, origin + INSTANT * later[-1])
    edges = np.array([origin, *(edge for edge in later if rounded(edge) < rounded(time)), time])
    counts = noised_counts(outcomes, edges[_evenly_among(len(edges), _PERIODS)], shape, tally)
    allowance = _COARSENESS * abs(float(risk(counts.values[None])[0]))
    return of_share(risk, counts, allowance=allowance)
