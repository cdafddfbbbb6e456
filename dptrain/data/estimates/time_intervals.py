"""The intervals of time of a baseline hazard, from noised releases. All of this is post-processing.

Each interval holds about as many events, so the intervals are short where the risk rises fast. A time at
which many events are tied, such as 0 or a scheduled visit, gets a sliver of its own, in which the risk jumps.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

import numpy as np

from dptrain.data.baseline import INSTANT, SLIVER
from dptrain.data.estimates.scales import NoisedDistribution

_LAST_LEVEL = 0.98
_LATE_LEVELS = np.array([0.6, 0.9])  # of all the times: few events move the risk far where few are followed
# Events that are too few to show their own times get few intervals, since each adds noise to their total.
_PLAIN_CUTS = np.array([0.1, 0.45])  # as quantiles of all the times, or else as parts of their range
_FEWEST_INTERVALS = 3
_MOST_INTERVALS = 24
_LEVELS = np.linspace(0, 1, 513)


def end_of_follow_up(times: NoisedDistribution) -> float:
    """A round time that few rows pass."""
    late = float(times.quantiles(np.array([_LAST_LEVEL]))[0])
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(late * 0.999))


@dataclass(frozen=True)
class Timeline:
    """What has been released about the times of a follow-up."""

    origin: float
    end: float
    step: float = 0.0  # if it is not 0, the events' times are its multiples
    heaps: tuple[tuple[float, float], ...] = ()  # each time at which many events are tied, with their number
    events: NoisedDistribution | None = None  # the times of the other events
    times: NoisedDistribution | None = None  # those of all the rows

    @property
    def usual_time(self) -> float:
        """About the median of all the times."""
        return self.end / 2 if self.times is None else float(self.times.quantiles(np.array([0.5]))[0])

    def edges(self, noise: float) -> np.ndarray:
        """The edges from the origin to the end, for a life table whose counts get this much noise."""
        step = self.step
        end = self.end
        if step:
            cuts = {step * round(cut / step) for cut in self._cuts(noise)}
            end = step * math.ceil(end / step)
        else:
            cuts = {self._rounded(cut) for cut in self._cuts(noise)}
        # The last interval's rate goes on past the end, so it must not be that of a sliver.
        edges = {cut for cut in cuts if cut < end - 0.04 * (end - self.origin)}
        for time, _ in self.heaps:
            if time > 0 and step:
                on_step = step * math.ceil(time / step)
                edges.update((on_step - step, on_step))
            elif time > 0:
                edges.update((time * (1 - SLIVER), time))
                end = max(end, 1.05 * time)
        if 0 in dict(self.heaps):
            edges.add(INSTANT * end)
        return np.array([self.origin, *sorted(edge for edge in edges if self.origin < edge < end), end])

    def expected_events(self, edges: np.ndarray, noise: float) -> np.ndarray | None:
        """[intervals]: about how many events each has, or None if nothing is known of that."""
        if self.events is None and not self.heaps:
            return None
        unseen = 2 * max(noise, 1.0)  # events that were too thinly spread to stand out
        expected = unseen * np.diff(edges) / (edges[-1] - edges[0])
        if self.events is not None:
            passed = np.interp(edges, self.events.quantiles(_LEVELS), _LEVELS)
            expected = expected + self._other_events * np.diff(passed)
        for time, count in self.heaps:
            expected[np.searchsorted(edges[1:-1], time)] += count
        return expected

    @property
    def _other_events(self) -> float:
        return 0.0 if self.events is None else sum(cell.mass for cell in self.events.cells)

    def _rounded(self, time: float) -> float:
        """To two digits, or to as many more as the range needs where it is far from 0."""
        digits = 2 + int(math.log10(self.end / (self.end - self.origin)))
        return float(f"{time:.{digits}g}")

    def _cuts(self, noise: float) -> list[float]:
        if self.events is None:
            if self.heaps:
                return []
            if self.times is None:
                return list(self.origin + (self.end - self.origin) * _PLAIN_CUTS)
            return list(self.times.quantiles(_PLAIN_CUTS))
        count = int(
            np.clip(math.sqrt(self._other_events / max(noise, 1.0)), _FEWEST_INTERVALS, _MOST_INTERVALS)
        )
        # Hazards change most at the start. After the last cut, the hazard may be nothing.
        levels = np.array([1 / 3, *range(1, count), count - 1 / 3]) / count
        cuts = list(self.events.quantiles(levels))
        if self.times is not None:
            cuts += [late for late in self.times.quantiles(_LATE_LEVELS) if late > 1.3 * cuts[-1]]
        if self.origin > 0:  # few are at risk at first, so the first interval would be long
            cuts.append((self.origin + cuts[0]) / 2)
        return cuts
