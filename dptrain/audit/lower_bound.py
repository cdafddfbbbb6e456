"""From an attacker's scores for canaries to a lower bound on epsilon. See docs/how-to/audit.md.

Each canary is in the data by a fair coin. There are two bounds. `curve_lower_bound` tests the trade-off curve
of the run's own charges and is nearly tight, but needs canaries that do not affect each other.
`best_lower_bound` assumes nothing, and finds less than half as much.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import binom

from dptrain.privacy.accounting import distribution, spent
from dptrain.privacy.charge import Charge

CONFIDENCE = 0.95
_SHARES_GUESSED = (0.02, 0.2, 1.0)
# Besides 0, the epsilons at which the curve is tested. They matter when few canaries are ever sampled.
_TAIL_EPSILONS = (1.0, 2.0, 4.0)
# The shares of a bettor's wealth that one wrong guess loses. Small ones suit many canaries.
_STAKES = 2.0 ** -np.arange(0.5, 10)
# The noise is searched between the claimed one divided and multiplied by this, to within 0.4%.
_WIDEST_SCALE = 32.0
_HALVINGS = 11


@dataclass(frozen=True)
class _Guesses:
    """The result of one way of guessing, which tests the curve where its slope is -e^epsilon."""

    epsilon: float
    sides: int  # 2 if both "in" and "out" were guessed, and 1 if only "in" was
    right: int
    wrong: int


def has_curve(charges: list[Charge], delta: float) -> bool:
    """Whether the accountant can give the trade-off curve of these charges."""
    total = spent(charges, delta)
    return total.accountant == "pld" and math.isfinite(total.epsilon)


def curve_lower_bound(
    attacks: list[np.ndarray], included: np.ndarray, charges: list[Charge], delta: float
) -> float:
    """A lower bound on epsilon at 95% confidence, among runs that differ from `charges` only in their noise.

    It is the epsilon at the lowest noise level whose trade-off curve the guesses refute. Each attack
    is one score per canary, and `included` is bool [canaries]. The bound is strongest if the first attack's
    scores are log-likelihood ratios. It is valid for any scores that are computed from independent
    observations, one for each canary, even if each score uses all the observations.
    """
    guesses = _guesses(attacks, included)
    bound = 0.0
    # A bisection on the logarithm of the factor by which the noise is scaled.
    low = -math.log(_WIDEST_SCALE)
    high = math.log(_WIDEST_SCALE)
    for _ in range(_HALVINGS):  # the first scale is 1, so the claim itself is what decides the verdict
        middle = (low + high) / 2
        scaled = [replace(charge, multiplier=charge.multiplier * math.exp(middle)) for charge in charges]
        if has_curve(scaled, delta) and _refutes(guesses, len(included), scaled):
            bound = spent(scaled, delta).epsilon
            high = middle
        else:
            low = middle
    return bound


def _guesses(attacks: list[np.ndarray], included: np.ndarray) -> list[_Guesses]:
    """Each attack guesses "in" above its median and "out" below. The first also names its surest members."""
    guesses = []
    for scores in attacks:
        right = int(((scores > np.median(scores)) == included).sum())
        guesses.append(_Guesses(epsilon=0.0, sides=2, right=right, wrong=len(included) - right))
    for epsilon in _TAIL_EPSILONS:
        named = included[attacks[0] > epsilon]
        guesses.append(_Guesses(epsilon, sides=1, right=int(named.sum()), wrong=int((~named).sum())))
    return guesses


def _refutes(guesses: list[_Guesses], canaries: int, charges: list[Charge]) -> bool:
    """Whether the guesses are too good for the trade-off curve of `charges`, by a betting test.

    A right guess wins 1 and a wrong one loses e^epsilon. On that curve, a canary's expected gain is at most
    delta(epsilon) / 2 for each side that is guessed. So the product of 1 + bet x gain over the canaries,
    divided by the most that it can be expected to be, has a mean of at most 1 (Waudby-Smith and Ramdas 2023).
    So has the average over all bets and guesses, which by Markov's inequality reaches 20 at most 5% of the
    time. That average is what pays for trying several attacks, thresholds and bets.
    """
    curve = distribution(charges)
    log_wealths = []
    for guess in guesses:
        expected_gain = guess.sides * float(curve.get_delta_for_epsilon(guess.epsilon)) / 2
        bets = _STAKES * math.exp(-guess.epsilon)
        won = guess.right * np.log1p(bets) + guess.wrong * np.log1p(-_STAKES)
        log_wealths.append(won - canaries * np.log1p(bets * expected_gain))
    log_mean_wealth = logsumexp(log_wealths) - math.log(np.size(log_wealths))
    return bool(log_mean_wealth >= -math.log(1 - CONFIDENCE))


def best_lower_bound(attacks: list[np.ndarray], included: np.ndarray, delta: float) -> float:
    """A lower bound on epsilon at 95% confidence that assumes nothing (Steinke, Nasr and Jagielski 2023).

    Each attack is one score per canary, and `included` is bool [canaries]. The highest scores are guessed to
    be included and the lowest to be left out. The best of several tries is taken, so the 5% chance of error
    is divided among them (a Bonferroni correction).
    """
    level = (1 - CONFIDENCE) / (len(attacks) * len(_SHARES_GUESSED))
    bounds = []
    for scores in attacks:
        ranked = included[np.argsort(scores, kind="stable")]
        for share in _SHARES_GUESSED:
            per_side = int(share * len(included) / 2)
            right = int(ranked[-per_side:].sum() + (~ranked[:per_side]).sum())
            bounds.append(lower_bound(len(included), 2 * per_side, right, delta, level))
    return max(bounds)


def lower_bound(canaries: int, guesses: int, right: int, delta: float, level: float) -> float:
    """The largest epsilon under which this many right guesses have a probability below `level`."""
    low = 0.0
    high = 30.0
    for _ in range(30):
        middle = (low + high) / 2
        if _p_value(canaries, guesses, right, middle, delta) < level:
            low = middle
        else:
            high = middle
    return low


def _p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """A binomial tail, as for randomised response, plus what delta can add to it."""
    chance = expit(epsilon)  # that one guess is right, at most
    fewer = np.arange(1, right + 1)
    slope = np.max(np.cumsum(binom.pmf(right - fewer, guesses, chance)) / fewer, initial=0)
    return float(binom.sf(right - 1, guesses, chance) + 2 * canaries * delta * slope)
