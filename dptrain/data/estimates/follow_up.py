"""What a table's dataset.time gives a run before training: intervals of time, and a baseline hazard.

Privacy: the rows go to the noised histograms of scales.py and to a Tally, and nowhere else. What each row
hands over follows from its own follow-up and from earlier releases. Which releases are made, and their
shares, follow from the settings: `FollowUp.unknown` tells the caller their total beforehand, in multiples of
`share`.
"""

from dataclasses import dataclass, replace

import numpy as np

from dptrain.data.baseline import Baseline
from dptrain.data.encoding import Encoding
from dptrain.data.estimates import scales, time_intervals
from dptrain.data.estimates.life_table import Shape, noised_hazards
from dptrain.data.estimates.target_scales import TargetScales
from dptrain.data.estimates.time_intervals import Timeline
from dptrain.data.events import CENSORED
from dptrain.data.outcomes import Outcomes
from dptrain.errors import DptrainError
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally, one_hot

# The budgets, as multiples of that for one target's scale.
_RANGE = 1.0
_ENTRIES = 0.4
_STEP = 0.15
_HEAPS = 0.2
_EVENTS = 0.4
_LIFE_TABLE = 0.6
# The steps in which follow-up is recorded, in days, months or years. Each is exact in float32.
_STEPS = np.array([365.25, 365, 182.5, 180, 90, 30, 12, 6, 3, 1, 0.5, 0.25])
_HALVINGS = 7
_FEWEST_ENTERED = 5  # units, even without noise
_MOST_HEAPS = 16
_LEAST_HEAP = 0.02  # as a part of the tied events
_FEWEST_IN_A_HEAP = 10  # units, even without noise


@dataclass(frozen=True)
class FollowUp(TargetScales):
    """Takes the place of the targets' scales. `bounds` are the times', and then any entries'."""

    advice: str = "give it in dataset.bounds"  # if the times' range cannot be estimated

    def __post_init__(self) -> None:
        if any(bounds and bounds[0] < 0 for bounds in self.bounds):
            raise DptrainError("dataset.bounds: the range of dataset.time cannot begin below 0")

    @property
    def unknown(self) -> float:
        """The shares that `fit` spends. A declared range costs none."""
        undeclared = [
            part for part, bounds in zip((_RANGE, _ENTRIES), self.bounds, strict=False) if not bounds
        ]
        return sum(undeclared) + _STEP + _HEAPS + _EVENTS + _LIFE_TABLE

    def fit(
        self,
        encoding: Encoding,
        labels: np.ndarray,
        weights: np.ndarray,
        statistics: Statistics | None,
        share: float,
    ) -> Encoding:
        """`encoding` with the baseline hazard.

        `labels` are the targets of outcomes.py. The `weights` [rows] of a unit's rows sum to 1.
        """
        outcomes = Outcomes.of(labels)
        end, times = self._end(outcomes, weights, statistics, share * _RANGE)
        tally = None
        if statistics is not None:
            tally = Tally(statistics, weights, np.zeros(0, np.int64), share)  # its sums need no owners
        origin, delayed = self._entries(outcomes, Timeline(0.0, end, times=times), tally)
        timeline = Timeline(origin if origin < end else 0.0, end, times=times)
        shape = Shape(len(encoding.outputs), delayed)
        if tally is None:  # a public guess, by which half have had the event at the end
            edges = timeline.edges(noise=0.0)
            hazards = np.tile(np.log(2) * np.diff(edges) / (end - edges[0]), (shape.causes, 1))
        else:
            timeline = _with_events(timeline, outcomes, tally)
            for_table = tally.part(_LIFE_TABLE)
            edges = timeline.edges(for_table.deviation)
            guess = timeline.expected_events(edges, for_table.deviation)
            hazards = noised_hazards(outcomes, edges, shape, guess, for_table)
        baseline = Baseline(edges.tolist(), hazards=[], delayed=delayed, step=timeline.step)
        return replace(encoding, baseline=baseline.with_hazards(hazards))

    def reuse(self, encoding: Encoding, earlier: Encoding) -> Encoding:
        """`encoding` with the baseline hazard of an earlier run."""
        if earlier.baseline is None:
            raise DptrainError("model.weights: that run did not predict the time to an event")
        if len(earlier.baseline.causes) != len(encoding.outputs):
            raise DptrainError("model.weights: only one of the two runs has a competing event")
        delayed = earlier.baseline.delayed or len(self.bounds) > 1
        return replace(encoding, baseline=replace(earlier.baseline, delayed=delayed))

    def _entries(self, outcomes: Outcomes, timeline: Timeline, tally: Tally | None) -> tuple[float, bool]:
        """The time from which the risk is counted, and whether some enter after it."""
        if len(self.bounds) == 1:
            return 0.0, False
        if self.bounds[1]:
            return self.bounds[1][0], True
        if tally is None:
            return 0.0, True
        for_one = tally.part(_ENTRIES / (_HALVINGS + 1))
        (late,), deviation = for_one.sums((outcomes.entries > 0)[:, None])
        # Each halving asks whether enough had entered by the middle of the range that is left.
        low, high = 0.0, timeline.end
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            (entered,), _ = for_one.sums((outcomes.entries <= middle)[:, None])
            if entered > max(2.5 * deviation, _FEWEST_ENTERED):
                high = middle
            else:
                low = middle
        is_far_from_zero = low > timeline.usual_time / 12
        return float(f"{low:.2g}") if is_far_from_zero else 0.0, bool(late > 2 * deviation)

    def _end(
        self, outcomes: Outcomes, weights: np.ndarray, statistics: Statistics | None, share: float
    ) -> tuple[float, scales.NoisedDistribution | None]:
        """The end of follow-up, and the distribution of the times unless their range is declared."""
        if self.bounds[0]:
            return self.bounds[0][1], None
        if statistics is not None:
            times = scales.estimate(outcomes.times, weights, statistics, share, certain=True)
            if times is not None and (end := time_intervals.end_of_follow_up(times)) > 0:
                return end, times
        raise DptrainError(
            "the range of dataset.time cannot be estimated from these rows within "
            f"dataset.statistics_share: {self.advice}"
        )


def _with_events(timeline: Timeline, outcomes: Outcomes, tally: Tally) -> Timeline:
    """The timeline with what can be found of the events' times."""
    times = outcomes.times
    counted = (outcomes.events != CENSORED) & (times >= timeline.origin) & (times <= timeline.end)
    heaps = _heaps(times, counted, tally.part(_HEAPS))
    spread = np.where(counted & ~np.isin(times, list(heaps)), times, np.nan)
    events = scales.estimate(spread, tally.weights, tally.statistics, tally.part(_EVENTS).share, certain=True)
    if events is not None and events.zeros:
        heaps.setdefault(0.0, events.zeros)
    return replace(
        timeline,
        step=_step(times, counted & (times > 0), tally.part(_STEP)),
        heaps=tuple(sorted(heaps.items())),
        events=events,
    )


def _heaps(times: np.ndarray, counted: np.ndarray, tally: Tally) -> dict[float, float]:
    """The times that many `counted` rows share, each with their noised number."""
    # Only a unit with one row votes, so that the rows can stand for the units.
    voters = counted & (tally.weights == 1)
    moments, codes = np.unique(times, return_inverse=True)
    names = list(map(repr, moments.tolist()))
    by_row = replace(tally, owners=np.arange(len(times)))
    tied = by_row.select_one_each(names, np.where(voters, codes, -1), most=1)
    largest = sorted(tied, key=tied.__getitem__)[-_MOST_HEAPS:]
    least = max(_LEAST_HEAP * sum(tied.values()), _FEWEST_IN_A_HEAP)
    return {float(name): tied[name] for name in largest if tied[name] > least}


def _step(times: np.ndarray, counted: np.ndarray, tally: Tally) -> float:
    """The longest of _STEPS of which nearly all the `counted` times are multiples, or 0.

    A row votes for the longest that divides its time, or for none.
    """
    divides = np.column_stack([*(times % step == 0 for step in _STEPS), np.ones(len(times), bool)])
    counts, deviation = tally.sums(one_hot(divides.argmax(1), len(_STEPS) + 1, counted))
    for step in _STEPS:
        is_multiple = np.append(_STEPS % step == 0, False)
        multiples, others = counts[is_multiple].sum(), counts[~is_multiple].sum()
        noise = deviation * np.sqrt(len(counts))
        if multiples > max(3 * noise, _FEWEST_IN_A_HEAP) and others < max(
            multiples / 20, min(2 * noise, multiples / 3)
        ):
            return float(step)
    return 0.0
