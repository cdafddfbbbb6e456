"""The noise multiplier over the steps of a run."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# The accountant builds one distribution for each distinct multiplier, so a decay is approximated by at most
# this many constant pieces, called stairs.
STAIRS = 32

# The logarithm of z_t / z_0, for a rate k and a step t counted from 0.
_LOG_DECAY: dict[str, Callable[[float, int], float]] = {
    "time": lambda k, t: -math.log1p(k * t),
    "step": lambda k, t: t * math.log1p(-k),
    "exp": lambda k, t: -k * t,
}


@dataclass(frozen=True)
class Schedule:
    """A piecewise constant noise multiplier that never rises. Training and accounting both read it."""

    stops: tuple[int, ...]  # stair i covers the steps from stops[i - 1] up to, not including, stops[i]
    multipliers: tuple[float, ...]

    def at(self, step: int) -> float:
        """The noise multiplier of a step, counted from 0."""
        return self.multipliers[bisect_right(self.stops, step)]

    def stairs(self, start: int, stop: int) -> Iterator[tuple[float, int]]:
        """Each multiplier in the steps [start, stop), with its number of steps."""
        for first, last, multiplier in zip((0, *self.stops), self.stops, self.multipliers, strict=False):
            count = min(last, stop) - max(first, start)
            if count > 0:
                yield multiplier, count

    def rounds(self, start: int, stop: int, round_of: Callable[[int], int]) -> Counter[float]:
        """How many rounds, such as epochs, have each multiplier as their lowest in the steps [start, stop).

        `round_of` numbers a step's round, and rises by 0 or 1 from one step to the next. The time taken
        does not depend on the number of rounds.
        """
        lowest: Counter[float] = Counter()
        for multiplier, count in self.stairs(start, stop):
            # The multiplier never rises, so a round has its lowest at its last step, and is counted there.
            end = start + count
            if end < stop:
                rounds_ended = round_of(end) - round_of(start)
            else:  # the round that `stop` cuts short counts too
                rounds_ended = round_of(stop - 1) + 1 - round_of(start)
            if rounds_ended > 0:
                lowest[multiplier] += rounds_ended
            start = end
        return lowest


def decaying(multiplier: float, decay: str, rate: float | None, steps: int) -> Schedule:
    """The schedule that starts from `multiplier` and follows the decay "none", "time", "step" or "exp".

    Its stairs fall by about equal ratios, and each has the curve's value at its last step. If `rate` is None,
    the multiplier halves over the run.
    """
    if decay == "none":
        return Schedule((steps,), (multiplier,))
    if rate is None:
        rate = _halving_rate(decay, steps)

    def drop(step: int) -> float:
        """log(z_0 / z_step), which rises with the step."""
        return -_LOG_DECAY[decay](rate, step)

    if steps <= STAIRS:
        stops = list(range(1, steps + 1))
    else:
        levels = [drop(steps - 1) * stair / STAIRS for stair in range(1, STAIRS)]
        crossings = {bisect_left(range(steps), level, key=drop) for level in levels}
        stops = sorted((crossings - {0}) | {steps})
    multipliers = [multiplier * math.exp(-drop(stop - 1)) for stop in stops]
    return Schedule(tuple(stops), tuple(multipliers))


def _halving_rate(decay: str, steps: int) -> float:
    if decay == "time":
        return 1 / steps
    if decay == "step":
        return 1 - 0.5 ** (1 / steps)
    return math.log(2) / steps
