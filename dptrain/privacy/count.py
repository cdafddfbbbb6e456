"""The noised number of units, and the delta and the survey's noise that follow from it."""

import math
from decimal import ROUND_FLOOR, Context

import numpy as np
from dp_accounting import get_sigma_gaussian

from dptrain.privacy.charge import COUNT, Charge, one_gaussian
from dptrain.privacy.randomness import Keystream

DEFAULT_DELTA = 1e-5
# The shares of epsilon that the count may spend, one after another, until its noise is small beside it.
_COUNT_SHARES = (0.005, 0.015, 0.06)
_WANTED_ERROR = 0.15  # the noise's standard deviation, as a share of the count
# The share of delta for each of the two releases that select names. It is small, so that an account admits
# many runs.
_FAILURE_SHARE = 0.0005


def discrete_laplace(epsilon: float, stream: Keystream) -> int:
    """A whole number k with probability proportional to exp(-epsilon |k|): a difference of two geometrics."""
    first, second = np.floor(np.log(stream.uniform(2)) / -epsilon)  # P(at least k) = exp(-epsilon k)
    return int(first - second)


def noised_count(units: int, epsilon: float, stream: Keystream) -> tuple[int, Charge]:
    """The number of units with noise, and what that cost, which is a small part of `epsilon`.

    The right noise depends on the count itself. So a cheap draw comes first, and costlier ones follow only
    if the noised answer so far is small. Pure epsilons add up however each was chosen.
    """
    spent = 0.0
    weighted_sum = 0.0
    total_weight = 0.0
    for share in _COUNT_SHARES:
        draw_epsilon = share * epsilon
        spent += draw_epsilon
        # A draw's variance is about 2 / epsilon^2, and the best mean weights each by the inverse of that.
        weight = draw_epsilon**2
        weighted_sum += weight * (units + discrete_laplace(draw_epsilon, stream))
        total_weight += weight
        estimate = weighted_sum / total_weight
        deviation = math.sqrt(2 / total_weight)
        if deviation <= _WANTED_ERROR * estimate:
            break
    size = max(round(estimate), math.ceil(deviation))  # the noise may have made the estimate negative
    return size, Charge(COUNT, 1 / spent, rate=1.0, count=1)


def expected_count_charge(units: int, epsilon: float) -> Charge:
    """What `noised_count` would cost if its noise happened to be zero. It is for forecasts alone."""
    for draws in range(1, len(_COUNT_SHARES) + 1):
        shares = _COUNT_SHARES[:draws]
        deviation = math.sqrt(2) / (epsilon * math.hypot(*shares))
        if deviation <= _WANTED_ERROR * units:
            break
    return Charge(COUNT, 1 / (epsilon * sum(shares)), rate=1.0, count=1)


def delta_for(size: int) -> float:
    """At most DEFAULT_DELTA and at most a tenth of 1 / size, rounded down to one digit."""
    down_to_one_digit = Context(prec=1, rounding=ROUND_FLOOR)
    return min(DEFAULT_DELTA, float(down_to_one_digit.divide(1, 10 * size)))


def selection_failure(delta: float) -> float:
    """The allowed chance that a release which selects names publishes one that a single unit has."""
    return _FAILURE_SHARE * delta


def shared_test_multiplier(size: int, epsilon: float, delta: float) -> float:
    """The noise on the test metrics where the training units pay for them too.

    It is 2.5 to 5 times the noise at which they would cost all of `epsilon`, and so takes 16% to 4% of the
    budget in squares.
    """
    times = min(max(math.sqrt(size) / 30, 2.5), 5.0)
    return whole_budget_multiplier(epsilon, delta) * times


def survey_charge(size: int, epsilon: float, delta: float, portions: float) -> Charge:
    """The Gaussian release that finds the classes and the types, whose questions have `portions` in all.

    A question of one portion gets 3.5 to 20 times the noise at which it would cost all of `epsilon`, and so
    takes 8% to 0.25% of the budget in squares. Large datasets afford the larger noise.
    """
    times = min(max(math.sqrt(size) / 12, 3.5), 20.0)
    multiplier = whole_budget_multiplier(epsilon, delta) * times / math.sqrt(portions)
    return one_gaussian(multiplier, failure=selection_failure(delta))


def whole_budget_multiplier(epsilon: float, delta: float) -> float:
    """The multiplier at which one Gaussian release costs `epsilon`."""
    return get_sigma_gaussian(min(max(epsilon, 1e-3), 500.0), delta)
