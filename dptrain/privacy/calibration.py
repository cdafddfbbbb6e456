"""Searches for the least noise, and for the most steps, that stay within a budget."""

import math
from bisect import bisect_right
from collections.abc import Callable

from dptrain.errors import SettingError

_LEAST_NOISE, _MOST_NOISE = math.log(0.02), math.log(1e7)


def calibrate_multiplier(epsilon_at: Callable[[float], float], target: float) -> float:
    """The smallest noise multiplier whose epsilon is within `target`, to about 0.1% of that epsilon.

    Log epsilon is nearly linear in the log multiplier, so the secant method needs few evaluations. Whatever
    the search does, its answer is a multiplier that was evaluated and found within the target.
    """
    low, high = -math.inf, math.inf  # log multipliers known to be too small, and large enough
    point, slope, previous = math.log(2), -1.3, None
    while high - low > 2e-4 and high > _LEAST_NOISE:
        if low > _MOST_NOISE:
            raise SettingError(
                f"no noise reaches privacy.epsilon={target:g}: "
                "raise it or privacy.delta, or lower noise.decay_rate or the number of steps"
            )
        epsilon = epsilon_at(math.exp(point))
        low, high = (low, point) if epsilon <= target else (point, high)
        if 0.999 * target <= epsilon <= target:
            break
        excess = math.log(min(max(epsilon / (0.9996 * target), 1e-9), 1e9))
        if previous is not None:
            slope = min((excess - previous[1]) / (point - previous[0]), -0.1)
        previous = point, excess
        point -= min(max(excess / slope, -2), 1)
        margin = (high - low) / 200 if high - low < math.inf else 0
        if not low + margin < point < high - margin:
            point = (low + high) / 2
    return math.exp(high)


def last_step(epsilon_at: Callable[[int], float], budget: float, start: int, stop: int) -> int:
    """The latest step in [start, stop] up to which training stays within `budget`."""
    if epsilon_at(stop) <= budget:
        return stop
    return start + bisect_right(range(start + 1, stop), budget, key=epsilon_at)
