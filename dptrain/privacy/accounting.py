"""From what was released to epsilon, through dp-accounting's privacy-loss distributions (PLD).

Every approximation here rounds against us: it can make epsilon larger or slower to find, and never smaller.
`rough_epsilon` is the exception, and no guarantee uses it.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from dp_accounting import get_epsilon_gaussian
from dp_accounting.pld import privacy_loss_distribution as pld

from dptrain.privacy.charge import COUNT, Charge, by_side, failure_chance, one_gaussian
from dptrain.privacy.renyi import renyi_epsilon

# dp-accounting raises an integer to the power of the count, which takes minutes for a count of 1e7.
_MAX_SELF_COMPOSE = 50_000
# A distribution's length grows with the root of the count, and each distinct charge takes a convolution of
# that length. Past these counts that costs gigabytes and minutes, and Renyi accounting is about 8% looser.
_MAX_PLD_RELEASES = 3_000_000
_MAX_PLD_RELEASES_OF_MANY_CHARGES = 500_000
_FEW_CHARGES = 4
_LARGEST_EXPONENT = 700  # the exponential of much more overflows


@dataclass(frozen=True)
class Spent:
    """An upper bound on epsilon, and the accountant that gave it."""

    epsilon: float  # infinite when nothing bounds it
    accountant: str  # "pld", or "rdp" where PLD would be inaccurate or too slow


class _LossScale(NamedTuple):
    """Rough sizes of one release's privacy loss."""

    deviation: float
    width: float  # of its range


def spent(charges: Iterable[Charge], delta: float) -> Spent:
    """An upper bound on the epsilon of all the charges together, for a unit on either side of the split."""
    totals = [_spent_by_side(side, float(delta)) for side in by_side(charges)]
    return max(totals, key=lambda total: total.epsilon)


def rough_epsilon(charges: Iterable[Charge], delta: float) -> float:
    """Epsilon if the privacy loss were normal, as it nearly is in a long run.

    It is NOT a bound. It costs next to nothing, and only says where a search should begin.
    """
    variance = sum(charge.count * _loss_scale(charge).deviation ** 2 for charge in charges)
    equivalent_multiplier = min(max(variance, 1e-12), 1e12) ** -0.5
    return get_epsilon_gaussian(equivalent_multiplier, delta)


def max_true_positive_rate(charges: Iterable[Charge], delta: float, false_positive_rate: float) -> float:
    """An upper bound on the true-positive rate of any membership test.

    Every (epsilon, delta) pair that holds gives TPR <= e^epsilon FPR + delta (Kairouz et al. 2015).
    """
    rates = []
    for side in by_side(charges):
        merged = _to_compose(side)
        total = _spent_by_side(side, float(delta))
        best = math.exp(min(total.epsilon, _LARGEST_EXPONENT)) * false_positive_rate + delta
        if merged and total.accountant == "pld" and math.isfinite(total.epsilon):
            epsilons, deltas = _privacy_curve(merged, -math.log(false_positive_rate))
            ratios = np.exp(np.minimum(epsilons + _added_epsilon(side), _LARGEST_EXPONENT))
            bounds = ratios * false_positive_rate + deltas
            best = min(best, float(bounds.min()) + failure_chance(side))
        rates.append(best)
    return min(max(rates), 1.0)


@lru_cache(maxsize=256)
def _privacy_curve(charges: tuple[Charge, ...], last_epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Epsilons from 0 to the last, and the delta at each."""
    epsilons = np.linspace(0, last_epsilon, 200)
    return epsilons, np.asarray(distribution(charges).get_delta_for_epsilon(list(epsilons)))


def distribution(charges: Iterable[Charge]) -> pld.PrivacyLossDistribution:
    """The privacy-loss distribution of one side's Gaussian and Laplace releases together."""
    merged = _to_compose(charges)
    return _distribution(merged, _grid_spacing(merged))


def _spent_by_side(charges: list[Charge], delta: float) -> Spent:
    """The chance that a selection of names fails is taken out of delta, and the rest is composed."""
    failure = failure_chance(charges)
    if failure >= delta:
        return Spent(math.inf, "pld")
    rest = _composed_epsilon(_to_compose(charges), delta - failure)
    return Spent(rest.epsilon + _added_epsilon(charges), rest.accountant)


def _added_epsilon(charges: list[Charge]) -> float:
    """The epsilon that is simply added to that of the composed distributions. It has two parts.

    The count's pure epsilon is added, because every later release was planned from the noised count, and
    composing distributions holds only for releases that were fixed beforehand. And a selection of names that
    fails with chance b otherwise acts as a Gaussian release does. That adds b to delta, and -log(1 - b) here.
    """
    counts = sum(charge.count * charge.pure_epsilon for charge in charges if charge.noise == COUNT)
    return counts - math.log1p(-failure_chance(charges))


def _to_compose(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    """All but the count, with equal releases counted together and unsampled Gaussians composed into one."""
    composed = tuple(charge for charge in charges if charge.noise != COUNT)
    if _has_search(composed):  # its candidates must stay apart
        return composed
    counts: Counter[tuple[str, float, float]] = Counter()
    for charge in composed:
        counts[charge.noise, float(charge.multiplier), float(charge.rate)] += charge.count
    merged = [Charge(*release, count) for release, count in sorted(counts.items()) if count]
    unsampled = [charge for charge in merged if _is_unsampled_gaussian(charge)]
    if not unsampled:
        return tuple(merged)
    # Gaussian releases compose exactly to one, whose z^-2 is the sum of theirs (Dong, Roth and Su 2022).
    multiplier = sum(charge.count / charge.multiplier**2 for charge in unsampled) ** -0.5
    others = [charge for charge in merged if charge not in unsampled]
    return one_gaussian(multiplier), *others


def _is_unsampled_gaussian(charge: Charge) -> bool:
    has_noise = charge.multiplier > 1e-100  # the square of a much smaller one would be 0
    return charge.noise == "gaussian" and charge.rate == 1 and has_noise


def _has_search(charges: tuple[Charge, ...]) -> bool:
    return any(charge.candidate is not None for charge in charges)


@lru_cache(maxsize=1024)
def _composed_epsilon(charges: tuple[Charge, ...], delta: float) -> Spent:
    if not charges:
        return Spent(0.0, "pld")
    if min(charge.multiplier for charge in charges) < 1e-6:
        return Spent(math.inf, "pld")
    grid = _grid_spacing(charges)
    if _suits_pld(charges, grid, delta):
        with np.errstate(all="ignore"):
            epsilon = _distribution(charges, grid).get_epsilon_for_delta(delta)
        if math.isfinite(epsilon):
            return Spent(max(0.0, float(epsilon)), "pld")
    return Spent(renyi_epsilon(charges, delta), "rdp")


def _suits_pld(charges: tuple[Charge, ...], grid: float, delta: float) -> bool:
    """Whether privacy-loss distributions would be accurate and quick. If not, Renyi divergences are used."""
    releases = sum(charge.count for charge in charges)
    most = _MAX_PLD_RELEASES if len(charges) <= _FEW_CHARGES else _MAX_PLD_RELEASES_OF_MANY_CHARGES
    # Composition is by FFT, whose rounding grows with the count and swamps a tiny delta.
    least_delta = max(1e-12, 1e-14 * releases)
    return grid <= 0.25 and releases <= most and delta >= least_delta and not _has_search(charges)


def _grid_spacing(charges: tuple[Charge, ...]) -> float:
    """The discretisation interval of the privacy loss.

    Rounding is pessimistic, so the choice affects only how tight the bound is and how long it takes.
    """
    counts = np.array([charge.count for charge in charges])
    deviations, widths = np.array([_loss_scale(charge) for charge in charges]).T
    variance = counts @ deviations**2
    # With n grid points per standard deviation, epsilon grows by about 1 / (12 n^2). A decaying multiplier
    # has many charges, which get fewer points.
    points_per_deviation = 16 if len(charges) <= _FEW_CHARGES else 6
    fine = min(math.sqrt(variance / counts.sum()) / points_per_deviation, 0.02)
    # A Laplace release has a point mass at its largest loss, which is rounded up, so it needs a finer grid.
    if any(charge.noise == "laplace" for charge in charges):
        fine = min(fine, math.sqrt(variance) / 500)
    # One release gets about 1e5 points at most, and 20 deviations of the whole loss get about 2e6.
    affordable = max(widths.max() / 1e5, 20 * math.sqrt(variance) / 2e6)
    return 2.0 ** math.floor(math.log2(max(fine, affordable)))  # a power of two, so that caches hit


def _loss_scale(charge: Charge) -> _LossScale:
    """An estimate, which only chooses the grid. mu is as in Gaussian DP, and q is the sampling rate."""
    mu = 1 / charge.multiplier
    q = charge.rate
    largest = mu if charge.noise == "laplace" else 10 * mu + mu**2 / 2  # a Gaussian's, at ten deviations
    if q == 1:
        return _LossScale(deviation=mu, width=2 * min(largest, 10 * mu))
    variance = min(q**2 * math.expm1(min(mu**2, 500)), q * (mu**2 + mu**4 / 4))
    largest_when_sampled = float(np.logaddexp(math.log1p(-q), math.log(q) + largest))
    return _LossScale(deviation=math.sqrt(variance), width=largest_when_sampled)


def _distribution(charges: tuple[Charge, ...], grid: float) -> pld.PrivacyLossDistribution:
    parts = (_repeated_release(charge, grid) for charge in charges)
    return reduce(lambda composed, part: composed.compose(part), parts)


@lru_cache(maxsize=48)
def _repeated_release(charge: Charge, grid: float) -> pld.PrivacyLossDistribution:
    once = _single_release(charge.noise, charge.multiplier, charge.rate, grid)
    if charge.count == 1:
        return once
    if charge.count <= _MAX_SELF_COMPOSE:
        return once.self_compose(charge.count)
    blocks, rest = divmod(charge.count - 1, _MAX_SELF_COMPOSE)  # one is held back, so the rest is never empty
    whole_blocks = once.self_compose(_MAX_SELF_COMPOSE).self_compose(blocks)
    return whole_blocks.compose(once.self_compose(rest + 1))


@lru_cache(maxsize=48)
def _single_release(noise: str, multiplier: float, rate: float, grid: float) -> pld.PrivacyLossDistribution:
    build = pld.from_laplace_mechanism if noise == "laplace" else pld.from_gaussian_mechanism
    return build(multiplier, sampling_prob=rate, value_discretization_interval=grid)
