"""From guesses about canaries to a lower bound on epsilon (Steinke, Nasr and Jagielski 2023)."""

import numpy as np
from scipy.special import expit
from scipy.stats import binom

CONFIDENCE = 0.95
_SHARES_GUESSED = (0.02, 0.2, 1.0)


def best_lower_bound(attacks: list[np.ndarray], included: np.ndarray, delta: float) -> float:
    """The largest lower bound on epsilon, at 95% confidence, that any of the attacks gives.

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
    low, high = 0.0, 30.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if _p_value(canaries, guesses, right, middle, delta) < level else (low, middle)
        )
    return low


def _p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """A binomial tail, as for randomised response, plus what delta can add to it."""
    chance, fewer = expit(epsilon), np.arange(1, right + 1)
    slope = np.max(np.cumsum(binom.pmf(right - fewer, guesses, chance)) / fewer, initial=0)
    return float(binom.sf(right - 1, guesses, chance) + 2 * canaries * delta * slope)
