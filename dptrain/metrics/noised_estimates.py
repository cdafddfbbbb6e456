"""Noised test metrics: estimates from noised sums, each with an interval for its noise.

Test rows go to a Tally and nowhere else. All the rest here is post-processing of what that releases.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dptrain.privacy.tally import Noised, Tally, one_hot

_DRAWS, _CONFIDENCE = 200, 0.95
NORMAL_95 = 1.96  # the standard deviations within which 95% of the noise falls
WIDEST_FOR_A_SHARE, _WIDEST_FOR_A_SIZE = 0.15, 0.5  # the latter as a part of the value itself
CLEAR = 3.0  # in standard deviations of the noise
_POWERS = np.arange(-24, 40)  # of 2, among which a cap is chosen


@dataclass(frozen=True)
class Estimate:
    """A noised metric. The exact one is within `interval` of `value` with 95% confidence."""

    value: Any  # a number, NaN if the noise leaves none, a matrix of counts, or tables
    interval: float
    drowned: bool  # whether the noise is so large that the value would mislead
    higher_is_better: bool = True
    cap: float | None = None  # what one row's value was cut down to, if it was


Estimates = dict[
    str, Estimate
]  # by the metric's name. The first beside `loss` is the one a run is judged by.


def of_share(formula: Callable[..., np.ndarray], *releases: Noised, allowance: float = 0.0) -> Estimate:
    """The estimate of a metric from 0 to 1. `allowance` widens its interval for what is not noise."""
    value, interval = simulated(formula, *releases)
    interval += allowance
    return Estimate(float(np.clip(value, 0, 1)), interval, not interval <= WIDEST_FOR_A_SHARE)


def of_size(formula: Callable[..., np.ndarray], *releases: Noised, cap: float) -> Estimate:
    """The estimate of a loss or an error, whose rows' values were cut down to `cap`."""
    value, interval = simulated(formula, *releases)
    return Estimate(value, interval, not interval <= _WIDEST_FOR_A_SIZE * abs(value), False, cap)


def of_tables(tables: dict[str, Any]) -> Estimate:
    """Tables for the report, in which each figure has its own interval, or is None if it is drowned."""
    return Estimate(tables, math.nan, False)


def fields(name: str, estimate: Estimate) -> dict[str, float | None]:
    """A figure of such tables, and its interval."""
    if estimate.drowned:
        return {name: None, f"{name}_interval": None}
    return {name: estimate.value, f"{name}_interval": float(estimate.interval)}


def simulated(formula: Callable[..., np.ndarray], *releases: Noised) -> tuple[float, float]:
    """The formula's value, and how far it moves in 95% of cases when the releases get their noise once more.

    `formula` takes each release with a leading axis of draws, and gives one number a draw, or NaN.
    """
    random = np.random.default_rng(0)
    again = (
        each.values + each.deviation * random.normal(size=(_DRAWS, *each.values.shape)) for each in releases
    )
    with np.errstate(all="ignore"):
        value = float(formula(*(each.values[None] for each in releases))[0])
        errors = np.nan_to_num(np.abs(formula(*again) - value), nan=math.inf, posinf=math.inf)
    return value, float(np.quantile(errors, _CONFIDENCE, method="higher"))


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """part / whole, or NaN where the noise has left nothing of the whole."""
    return part / np.where(whole > 0, whole, np.nan)


def unit_count(tally: Tally) -> Noised:
    """The number of units, as an array without axes."""
    (count,), deviation = tally.sums(np.ones((len(tally.weights), 1)))
    return Noised(np.asarray(count), deviation)


def two_sided_sums(values: np.ndarray, tally: Tally) -> Noised:
    """The sums [2] of the `values` [rows], cut to [0, 1], and of what they lack to 1. A NaN counts as 1.

    Together they are the number of units, so their `share` is a mean from one release.
    """
    values = np.nan_to_num(values, nan=1.0).clip(0, 1)
    return tally.sums(np.stack([values, 1 - values], axis=1))


def share(sums: np.ndarray) -> np.ndarray:
    """[draws]: the first of each draw's sums, as a part of all of them."""
    return ratio(sums[:, 0], sums.sum(1))


def accuracy(right: np.ndarray, wrong: np.ndarray, tally: Tally) -> tuple[Estimate, Noised]:
    """The share that is right, and the number of units, from each row's shares [rows] of both."""
    sums = tally.sums(np.stack([right, wrong], axis=1))
    units = Noised(np.asarray(sums.values.sum()), sums.deviation * math.sqrt(2))
    return of_share(share, sums), units


def mean_rate(counts: Noised) -> Estimate:
    """The mean over the classes of counts[class, 0] / counts[class].sum(), as for recall.

    A class that does not stand out from the noise is left out, and the interval allows for any rate of it.
    """
    clear = counts.values.sum(1) > CLEAR * counts.deviation * math.sqrt(counts.values.shape[1])
    kept = Noised(counts.values[clear], counts.deviation)
    return of_share(
        lambda each: mean_of_classes(ratio(each[..., 0], each.sum(-1))), kept, allowance=1 - clear.mean()
    )


def confusion_matrix(
    truth: np.ndarray, chosen: np.ndarray, classes: int, tally: Tally, units: Noised
) -> Estimate:
    """Whole counts [true class][predicted class]. The interval is that of each."""
    counts, deviation = tally.sums(one_hot(truth * classes + chosen, classes**2))
    rounded = counts.reshape(classes, classes).round().clip(min=0).astype(int).tolist()
    return Estimate(rounded, NORMAL_95 * deviation, bool(NORMAL_95 * deviation > units.values / classes / 2))


def noised_cap(sizes: np.ndarray, tally: Tally) -> float:
    """A number that few of the `sizes` [rows] pass, from a histogram of their powers of 2.

    It is NaN if no bin stands out from the noise, and every estimate that rests on it is then drowned.
    """
    counts, deviation = tally.sums(one_hot(np.searchsorted(2.0 ** _POWERS[:-1], sizes), len(_POWERS)))
    clear = np.flatnonzero(counts > 4.5 * deviation)  # noise alone passes that once in 5,000 histograms
    return 1.5 * 2.0 ** float(_POWERS[clear[-1]]) if len(clear) else math.nan


def mean_loss(losses: np.ndarray, tally: Tally, units: Noised, cap: float | None = None) -> Estimate:
    """The mean of the losses [rows], each cut down to `cap`, or to one that is chosen with noise."""
    if cap is None:
        cap, tally = noised_cap(np.abs(losses), tally.part(0.3)), tally.part(0.7)
    total = tally.sums(np.nan_to_num(losses / cap, nan=1.0).clip(-1, 1)[:, None])
    return of_size(lambda sums, count: cap * ratio(sums[:, 0], count), total, units, cap=cap)


def mean_of_classes(values: np.ndarray) -> np.ndarray:
    """[draws], from [draws, classes]; NaN if there are no classes."""
    return values.sum(1) / values.shape[1] if values.shape[1] else np.full(len(values), np.nan)
