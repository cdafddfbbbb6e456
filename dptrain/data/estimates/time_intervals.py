"""The intervals of time of a baseline hazard, from noised quantiles. All of this is post-processing.

Each interval holds about as many events, so the intervals are short where the risk rises fast. Their edges
are round numbers, so that whole months or years fall at an interval's end.
"""

import math
from decimal import ROUND_CEILING, Context

import numpy as np

from dptrain.data.estimates.life_table import INSTANT
from dptrain.data.estimates.scales import NoisedDistribution

# Without the events' own times, the intervals end at these quantiles of all the times.
LEVELS = np.array([0.04, 0.1, 0.2, 0.35, 0.55, 0.75])
LAST_LEVEL = 0.98
_FEWEST_INTERVALS = 3
_MOST_INTERVALS = 24
_HEAP_WIDTH = 0.02  # events within this part of their time of each other are taken to be tied


def end_of_follow_up(times: NoisedDistribution) -> float:
    """A round time that few rows pass."""
    late = float(times.quantiles(np.array([LAST_LEVEL]))[0])
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(late * 0.999))


def origin_of(entries: NoisedDistribution | None) -> float:
    """Where entries begin, if that is far from time 0, as with ages; or else 0."""
    if entries is None or entries.zeros:
        return 0.0
    early, middle = entries.quantiles(np.array([0.03, 0.5]))
    return float(f"{early:.2g}") if early > middle / 4 > 0 else 0.0


def interval_count(events: float, noise: float) -> int:
    """How many intervals that many events can fill, if each one's count gets this noise."""
    return int(np.clip(math.sqrt(max(events, 0) / max(noise, 1)), _FEWEST_INTERVALS, _MOST_INTERVALS))


def cuts_among_events(events: NoisedDistribution, count: int) -> list[float]:
    """Times that divide the events into about `count` equal parts. A heap of ties is cut off at each side."""
    step = 1 / count
    # Hazards change most at the start. After the last cut, the hazard may be nothing.
    levels = np.array([step / 3, *(step * np.arange(1, count)), 1 - step / 3, 1 - step / 16])
    earlier, cuts, later = (events.quantiles((levels + by).clip(0, 1)) for by in (-step / 8, 0, step / 8))
    chosen = []
    for low, cut, high in zip(earlier, cuts, later, strict=True):
        if cut > 0 and min(cut - low, high - cut) < _HEAP_WIDTH * cut * step / 8:
            heap = _roundest_near(cut)
            chosen += [heap * (1 - _HEAP_WIDTH), heap]
        else:
            chosen.append(float(f"{cut:.2g}"))
    return chosen


def _roundest_near(time: float) -> float:
    """The number with the fewest digits that is hardly off `time`."""
    roundings = (float(f"{time:.{digits}g}") for digits in range(1, 5))
    return next(rounding for rounding in roundings if abs(rounding - time) <= time / 1000)


def edges_of(cuts: list[float], origin: float, end: float, whole: bool, events_at_zero: bool) -> list[float]:
    """The edges from 0 to `end`. `whole` says that all the times are whole numbers."""
    if whole:
        cuts = [float(math.floor(cut + 0.5)) for cut in cuts]
    edges = {0.0, origin, end}
    if events_at_zero:
        edges.add(INSTANT * end)
    # The last interval's rate goes on past the end, so it must not be that of a sliver.
    latest = end - 0.04 * (end - origin)
    edges.update(cut for cut in cuts if max(origin, 2 * INSTANT * end) < cut < latest)
    return sorted(edges)
