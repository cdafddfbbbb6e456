"""The noised number of units, and the delta and the survey's noise that follow from it."""

import math
from decimal import ROUND_FLOOR, Context

from dp_accounting import get_sigma_gaussian

from dptrain.privacy.charge import COUNT, Charge
from dptrain.privacy.randomness import Keystream, signed_uniform

DEFAULT_DELTA = 1e-5
# The shares of epsilon that the count may spend, one after another, until its noise is small beside it.
_COUNT_SHARES, _WANTED_ERROR = (0.005, 0.015, 0.06), 0.15
# Of delta, for each of the two releases that select names. It is small so that an account admits many runs.
_FAILURE_SHARE = 0.0005


def discrete_laplace(epsilon: float, stream: Keystream) -> int:
    """A whole number k with probability proportional to exp(-epsilon |k|): a difference of two geometrics."""
    first, second = signed_uniform(stream.words(2)).abs_().log_().div_(-epsilon).floor_().tolist()
    return int(first - second)


def noised_count(units: int, epsilon: float, stream: Keystream) -> tuple[int, Charge]:
    """The number of units with noise, and what that cost, which is a small part of `epsilon`.

    The right noise depends on the count itself. So a cheap draw comes first, and costlier ones follow only
    if the noised answer so far is small. Pure epsilons add up however each was chosen.
    """
    spent = weighted = precision = 0.0
    for share in _COUNT_SHARES:
        each = share * epsilon
        spent += each
        weighted += each**2 * (units + discrete_laplace(each, stream))
        precision += each**2
        estimate, deviation = weighted / precision, math.sqrt(2 / precision)
        if deviation <= _WANTED_ERROR * estimate:
            break
    return max(round(estimate), math.ceil(deviation)), Charge(COUNT, 1 / spent, 1.0, 1)


def expected_count_charge(units: int, epsilon: float) -> Charge:
    """What `noised_count` would cost if its noise happened to be zero. It is for forecasts alone."""
    for draws in range(1, len(_COUNT_SHARES) + 1):
        shares = _COUNT_SHARES[:draws]
        if math.sqrt(2) / (epsilon * math.hypot(*shares)) <= _WANTED_ERROR * units:
            break
    return Charge(COUNT, 1 / (epsilon * sum(shares)), 1.0, 1)


def delta_for(size: int) -> float:
    """At most DEFAULT_DELTA and at most a tenth of 1 / size, rounded down to one digit."""
    return min(DEFAULT_DELTA, float(Context(prec=1, rounding=ROUND_FLOOR).divide(1, 10 * size)))


def selection_failure(delta: float) -> float:
    """The chance allowed to a release that selects names of publishing one that a single unit has."""
    return _FAILURE_SHARE * delta


def shared_test_multiplier(size: int, epsilon: float, delta: float) -> float:
    """The noise on the test metrics where the training units pay for them too.

    It is 2.5 to 5 times the noise at which they would cost all of `epsilon`, and so takes 16% to 4% of the
    budget in squares.
    """
    times = min(max(math.sqrt(size) / 30, 2.5), 5.0)
    return _whole_budget(epsilon, delta) * times


def survey_charge(size: int, epsilon: float, delta: float, portions: float) -> Charge:
    """The Gaussian release that finds the classes and the types, whose questions have `portions` in all.

    A question of one portion gets 3.5 to 20 times the noise at which it would cost all of `epsilon`, and so
    takes 8% to 0.25% of the budget in squares. Large datasets afford the larger noise.
    """
    times = min(max(math.sqrt(size) / 12, 3.5), 20.0)
    multiplier = _whole_budget(epsilon, delta) * times / math.sqrt(portions)
    return Charge("gaussian", multiplier, 1.0, 1, failure=selection_failure(delta))


def _whole_budget(epsilon: float, delta: float) -> float:
    """The multiplier at which one Gaussian release costs `epsilon`."""
    return get_sigma_gaussian(min(max(epsilon, 1e-3), 500.0), delta)
