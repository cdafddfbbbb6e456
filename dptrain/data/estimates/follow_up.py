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
from dptrain.privacy.tally import Tally

# The budgets, as multiples of that for one target's scale.
_RANGE = 0.7
_ENTRIES = 0.4
_WHOLE = 0.05
_HEAPS = 0.2
_EVENTS = 0.4
_LIFE_TABLE = 0.6
_MOST_HEAPS = 16
_LEAST_HEAP = 0.005  # as a part of the units


@dataclass(frozen=True)
class FollowUp(TargetScales):
    """Takes the place of the targets' scales. `bounds` are the times', and then any entries'."""

    def __post_init__(self) -> None:
        if any(bounds and bounds[0] < 0 for bounds in self.bounds):
            raise DptrainError("dataset.bounds: the range of dataset.time cannot begin below 0")

    @property
    def unknown(self) -> float:
        """The shares that `fit` spends. A declared range costs none."""
        undeclared = [
            part for part, bounds in zip((_RANGE, _ENTRIES), self.bounds, strict=False) if not bounds
        ]
        return sum(undeclared) + _WHOLE + _HEAPS + _EVENTS + _LIFE_TABLE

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
        origin, delayed = self._entries(outcomes, weights, statistics, share * _ENTRIES)
        end, times = self._end(outcomes, weights, statistics, share * _RANGE)
        timeline = Timeline(origin if origin < end else 0.0, end, times=times)
        shape = Shape(len(encoding.outputs), delayed)
        if statistics is None:  # a public guess, by which half have had the event at the end
            edges = timeline.edges(noise=0.0)
            hazards = np.tile(np.log(2) * np.diff(edges) / (end - edges[0]), (shape.causes, 1))
        else:
            tally = Tally(statistics, weights, np.zeros(0, np.int64), share)  # its sums need no owners
            timeline = _with_events(timeline, outcomes, tally)
            for_table = tally.part(_LIFE_TABLE)
            edges = timeline.edges(for_table.deviation)
            guess = timeline.expected_events(edges, for_table.deviation)
            hazards = noised_hazards(outcomes, edges, shape, guess, for_table)
        baseline = Baseline(edges.tolist(), hazards=[], delayed=delayed, whole=timeline.whole)
        return replace(encoding, baseline=baseline.with_hazards(hazards))

    def reuse(self, encoding: Encoding, earlier: Encoding) -> Encoding:
        """`encoding` with the baseline hazard of an earlier run."""
        if earlier.baseline is None:
            raise DptrainError("model.weights: that run did not predict the time to an event")
        if len(earlier.baseline.causes) != len(encoding.outputs):
            raise DptrainError("model.weights: only one of the two runs has a competing event")
        delayed = earlier.baseline.delayed or len(self.bounds) > 1
        return replace(encoding, baseline=replace(earlier.baseline, delayed=delayed))

    def _entries(
        self, outcomes: Outcomes, weights: np.ndarray, statistics: Statistics | None, share: float
    ) -> tuple[float, bool]:
        """The time from which the risk is counted, and whether some enter after it."""
        if len(self.bounds) == 1:
            return 0.0, False
        if self.bounds[1]:
            return self.bounds[1][0], True
        if statistics is None:
            return 0.0, True
        entries = scales.estimate(outcomes.entries.clip(min=0), weights, statistics, share)
        if entries is None:
            return 0.0, False
        return time_intervals.origin_of(entries), True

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
            "dataset.statistics_share: give it in dataset.bounds, as in {days:[0,3650]}"
        )


def _with_events(timeline: Timeline, outcomes: Outcomes, tally: Tally) -> Timeline:
    """The timeline with what can be found of the events' times."""
    times = outcomes.times
    is_whole = times == times.round()
    (whole, others), deviation = tally.part(_WHOLE).sums(np.stack([is_whole, ~is_whole], axis=1))
    counted = (outcomes.events != CENSORED) & (times >= timeline.origin) & (times <= timeline.end)

    # Only a unit with one follow-up votes for its time, so that the rows can stand for the units.
    voters = counted & (tally.weights == 1)
    moments, codes = np.unique(times, return_inverse=True)
    names = list(map(repr, moments.tolist()))
    by_row = replace(tally.part(_HEAPS), owners=np.arange(len(times)))
    tied = by_row.select_one_each(names, np.where(voters, codes, -1), most=1)
    largest = sorted(tied, key=tied.__getitem__)[-_MOST_HEAPS:]
    heaps = {float(name): tied[name] for name in largest if tied[name] > _LEAST_HEAP * (whole + others)}

    spread = np.where(counted & ~np.isin(times, list(heaps)), times, np.nan)
    events = scales.estimate(spread, tally.weights, tally.statistics, tally.part(_EVENTS).share, certain=True)
    return replace(
        timeline,
        whole=bool(whole > 5 * deviation and others < max(whole / 20, min(2 * deviation, whole / 4))),
        heaps=tuple(sorted(heaps.items())),
        events=events,
    )
