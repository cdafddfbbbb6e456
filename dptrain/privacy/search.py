"""Private selection among training runs (Papernot and Steinke 2022, Theorem 2, with eta = 0).

A secret number of runs is made, each with a random candidate's settings, and only the best by a noised score
is released. That costs about twice one run. It holds only while the number and the other runs stay secret.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.optimize import brentq

from dptrain.privacy.randomness import Keystream


def secret_candidates(candidates: int, mean_runs: float, stream: Keystream) -> Iterator[int]:
    """Each run's candidate, drawn uniformly, for a number of runs that is logarithmically distributed."""
    gamma = _gamma(mean_runs)
    # The draw is by inversion: each number's chance is taken from one uniform value, until nothing is left.
    left = float(stream.uniform(1)[0])
    runs = 1
    while True:
        yield int(stream.integers(1, candidates))
        chance = (1 - gamma) ** runs / (runs * -math.log(gamma))  # of exactly this many
        left -= chance
        runs += 1
        if left <= 0 or chance < 2**-60:  # the second ends it where rounding has left a remainder
            return


def search_divergences(orders: np.ndarray, one_run: np.ndarray, mean_runs: float) -> np.ndarray:
    """[orders]: Renyi divergences of the best run, from those of one run at the same rising `orders`."""
    # The theorem has a second order, which may be chosen freely. This is its term, at the best of them.
    selection = np.min((1 - 1 / orders) * one_run - math.log(_gamma(mean_runs)) / orders)
    bounds = one_run + selection + math.log(mean_runs) / (orders - 1)
    return np.minimum.accumulate(bounds[::-1])[::-1]  # a divergence never falls as its order rises


@cache
def _gamma(mean_runs: float) -> float:
    """The parameter of the distribution P(k) = (1 - gamma)^k / (k log(1 / gamma)) that has this mean."""
    # With x = log(1 / gamma), the mean is (exp(x) - 1) / x.
    return math.exp(-brentq(lambda x: math.expm1(x) / x - mean_runs, 1e-12, 100))
