"""From what was released to epsilon, through dp-accounting's privacy-loss distributions (PLD)."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, get_epsilon_gaussian
from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.rdp import RdpAccountant, compute_epsilon

# dp-accounting raises an integer to the power of the count, which takes minutes for a count of 1e7.
_MAX_SELF_COMPOSE = 50_000
# A distribution's length grows with the root of the count, and each distinct charge takes a convolution of
# that length. Past these counts that costs gigabytes and minutes, and Renyi accounting is about 8% looser.
_MAX_PLD_RELEASES, _MAX_PLD_RELEASES_OF_MANY_CHARGES = 3_000_000, 500_000
_FEW_CHARGES = 4
_RDP_ORDERS = [*np.linspace(1.1, 10.9, 50), *range(11, 64), 80, 96, 128, 192, 256, 384, 512, 1024, 4096]


@dataclass(frozen=True)
class Charge:
    """The privacy cost of `count` equal noised releases, each of which takes a unit with probability `rate`.

    `multiplier` is the noise relative to the sensitivity: a Gaussian's standard deviation over an L2 bound,
    or a Laplace scale over an L1 bound.
    """

    noise: str
    multiplier: float
    rate: float
    count: int

    def __post_init__(self) -> None:
        # dp-accounting returns an epsilon of 0 for a NaN, so none may reach it.
        in_range = 0 <= self.multiplier < math.inf and 0 < self.rate <= 1 and self.count >= 0
        if not in_range or self.noise not in ("gaussian", "laplace"):
            raise ValueError(f"not a valid charge: {self}")


@dataclass(frozen=True)
class Spent:
    """An upper bound on epsilon, and the accountant that gave it."""

    epsilon: float  # infinite when nothing bounds it
    accountant: str  # "pld", or "rdp" where PLD would be inaccurate or too slow


def spent(charges: Iterable[Charge], delta: float) -> Spent:
    """An upper bound on the epsilon of all the charges together."""
    return _spent(_merged(charges), float(delta))


def rough_epsilon(charges: Iterable[Charge], delta: float) -> float:
    """Epsilon if the privacy loss were normal, as it nearly is in a long run.

    It is NOT a bound. It costs next to nothing, and only says where a search should begin.
    """
    variance = sum(charge.count * _loss_scale(charge)[0] ** 2 for charge in charges)
    return get_epsilon_gaussian(min(max(variance, 1e-12), 1e12) ** -0.5, delta)


def max_true_positive_rate(charges: Iterable[Charge], delta: float, false_positive_rate: float) -> float:
    """An upper bound on the true-positive rate of any membership test.

    Every (epsilon, delta) pair that holds gives TPR <= e^epsilon FPR + delta (Kairouz et al. 2015).
    """
    merged = _merged(charges)
    total = _spent(merged, float(delta))
    best = math.exp(min(total.epsilon, 700)) * false_positive_rate + delta
    if merged and total.accountant == "pld" and math.isfinite(total.epsilon):
        epsilons = np.linspace(0, -math.log(false_positive_rate), 200)
        deltas = np.asarray(
            _distribution(merged, _grid_spacing(merged)).get_delta_for_epsilon(list(epsilons))
        )
        best = min(best, float(np.min(np.exp(epsilons) * false_positive_rate + deltas)))
    return min(best, 1.0)


def _merged(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    """The charges with equal releases counted together, and unsampled Gaussians composed exactly into one."""
    counts: Counter[tuple[str, float, float]] = Counter()
    for charge in charges:
        counts[charge.noise, float(charge.multiplier), float(charge.rate)] += charge.count
    merged = [Charge(*release, count) for release, count in sorted(counts.items()) if count]
    unsampled = [c for c in merged if c.noise == "gaussian" and c.rate == 1 and c.multiplier > 1e-100]
    if not unsampled:
        return tuple(merged)
    multiplier = sum(charge.count / charge.multiplier**2 for charge in unsampled) ** -0.5
    return Charge("gaussian", multiplier, 1.0, 1), *(charge for charge in merged if charge not in unsampled)


@lru_cache(maxsize=1024)
def _spent(charges: tuple[Charge, ...], delta: float) -> Spent:
    if not charges:
        return Spent(0.0, "pld")
    if min(charge.multiplier for charge in charges) < 1e-6:
        return Spent(math.inf, "pld")
    grid, releases = _grid_spacing(charges), sum(charge.count for charge in charges)
    most = _MAX_PLD_RELEASES if len(charges) <= _FEW_CHARGES else _MAX_PLD_RELEASES_OF_MANY_CHARGES
    # Composition is by FFT, whose rounding grows with the count and swamps a tiny delta.
    if grid <= 0.25 and releases <= most and delta >= max(1e-12, 1e-14 * releases):
        with np.errstate(all="ignore"):
            epsilon = _distribution(charges, grid).get_epsilon_for_delta(delta)
        if math.isfinite(epsilon):
            return Spent(max(0.0, float(epsilon)), "pld")
    return Spent(_renyi_epsilon(charges, delta), "rdp")


def _grid_spacing(charges: tuple[Charge, ...]) -> float:
    """The discretisation interval of the privacy loss.

    Rounding is pessimistic, so the choice affects only how tight the bound is and how long it takes.
    """
    counts = np.array([charge.count for charge in charges])
    deviations, widths = np.array([_loss_scale(charge) for charge in charges]).T
    variance = counts @ deviations**2
    # With n grid points per standard deviation, epsilon grows by about 1 / (12 n^2). A decaying multiplier
    # has many charges, which get fewer points.
    fine = min(math.sqrt(variance / counts.sum()) / (16 if len(charges) <= _FEW_CHARGES else 6), 0.02)
    # A Laplace release has a point mass at its largest loss, which is rounded up, so it needs a finer grid.
    if any(charge.noise == "laplace" for charge in charges):
        fine = min(fine, math.sqrt(variance) / 500)
    affordable = max(widths.max() / 1e5, 20 * math.sqrt(variance) / 2e6)
    return 2.0 ** math.floor(math.log2(max(fine, affordable)))  # a power of two, so that caches hit


def _loss_scale(charge: Charge) -> tuple[float, float]:
    """Rough sizes of one release's privacy loss: its deviation, and the width of its range."""
    mu, q = 1 / charge.multiplier, charge.rate
    largest = mu if charge.noise == "laplace" else 10 * mu + mu**2 / 2
    if q == 1:
        return mu, 2 * min(largest, 10 * mu)
    variance = min(q**2 * math.expm1(min(mu**2, 500)), q * (mu**2 + mu**4 / 4))
    return math.sqrt(variance), float(np.logaddexp(math.log1p(-q), math.log(q) + largest))


def _distribution(charges: tuple[Charge, ...], grid: float) -> pld.PrivacyLossDistribution:
    return reduce(lambda a, b: a.compose(b), (_repeated_release(charge, grid) for charge in charges))


@lru_cache(maxsize=48)
def _repeated_release(charge: Charge, grid: float) -> pld.PrivacyLossDistribution:
    once = _single_release(charge.noise, charge.multiplier, charge.rate, grid)
    if charge.count <= _MAX_SELF_COMPOSE:
        return once if charge.count == 1 else once.self_compose(charge.count)
    blocks, rest = divmod(charge.count - 1, _MAX_SELF_COMPOSE)
    return once.self_compose(_MAX_SELF_COMPOSE).self_compose(blocks).compose(once.self_compose(rest + 1))


@lru_cache(maxsize=48)
def _single_release(noise: str, multiplier: float, rate: float, grid: float) -> pld.PrivacyLossDistribution:
    build = pld.from_laplace_mechanism if noise == "laplace" else pld.from_gaussian_mechanism
    return build(multiplier, sampling_prob=rate, value_discretization_interval=grid)


def _renyi_epsilon(charges: tuple[Charge, ...], delta: float) -> float:
    """Renyi accounting. The Laplace releases join it, or add their pure epsilon if that gives less."""
    gaussian, laplace, pure = np.zeros(len(_RDP_ORDERS)), np.zeros(len(_RDP_ORDERS)), 0.0
    for charge in charges:
        if charge.noise == "laplace":
            mu = 1 / charge.multiplier
            each = mu if mu > 500 else math.log1p(charge.rate * math.expm1(mu))
            pure += charge.count * each
            # Pure epsilon-DP bounds the divergence of order a by a epsilon^2 / 2 (Bun and Steinke 2016).
            laplace += charge.count * np.minimum(np.array(_RDP_ORDERS) * each**2 / 2, each)
        else:
            gaussian += charge.count * _gaussian_divergences(charge.multiplier, charge.rate)

    def epsilon(divergences: np.ndarray) -> float:
        return float(compute_epsilon(_RDP_ORDERS, divergences, delta)[0])

    return min(pure + epsilon(gaussian), epsilon(gaussian + laplace))


@lru_cache(maxsize=256)
def _gaussian_divergences(multiplier: float, rate: float) -> np.ndarray:
    """Upper bounds on one release's Renyi divergence at each of the orders."""
    logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of each order that it leaves out
    accountant = RdpAccountant(_RDP_ORDERS)
    accountant.compose(PoissonSampledDpEvent(rate, GaussianDpEvent(multiplier)))
    # A tiny divergence can be rounded to zero or below, which dp-accounting answers with an epsilon of 0.
    return np.maximum(accountant.rdp, 0) + 1e-14
