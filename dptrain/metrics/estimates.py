"""Estimates of metrics from noised sums, each with an interval for its noise.

All of this is post-processing: nothing here sees a row or spends budget. The releases are made in noised/.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dptrain.privacy.tally import Noised

NORMAL_95 = 1.96  # the standard deviations within which 95% of the noise falls
CLEAR = 3.0  # the standard deviations of noise that a count must pass to stand out from it
WIDEST_FOR_A_SHARE = 0.15  # the interval past which a metric from 0 to 1 would mislead
_WIDEST_FOR_A_SIZE = 0.5  # the same for a loss or an error, as a part of its value
_WIDEST_FOR_A_GAP = 0.05  # and for the calibration error and the Brier score, whose useful range is small
_DRAWS = 200
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A noised metric. The exact one is within `interval` of `value` with 95% confidence."""

    value: Any  # a number, NaN if the noise leaves none, a matrix of counts, or tables
    interval: float
    drowned: bool  # whether the noise is so large that the value would mislead
    higher_is_better: bool = True
    cap: float | None = None  # what one row's value was cut down to, if it was


# By the metric's name. The first beside `loss` is the one that a run is judged by.
Estimates = dict[str, Estimate]
# A metric as a function of some releases. It takes the values of each, with a leading axis of draws, and
# gives one number a draw, or NaN.
Formula = Callable[..., np.ndarray]


def simulated(formula: Formula, *releases: Noised) -> tuple[float, float]:
    """The formula's value, and how far it moves in 95% of cases when the releases are noised again."""
    random = np.random.default_rng(0)  # this noise protects nothing, and only measures the interval
    with np.errstate(all="ignore"):
        value = float(formula(*(release.values[None] for release in releases))[0])
        redrawn = [
            values + deviation * random.normal(size=(_DRAWS, *values.shape)) for values, deviation in releases
        ]
        errors = np.nan_to_num(np.abs(formula(*redrawn) - value), nan=math.inf, posinf=math.inf)
    return value, float(np.quantile(errors, _CONFIDENCE, method="higher"))


def is_drowned(interval: float, widest: float) -> bool:
    """Whether the interval is wider than `widest`. It is also drowned if either is NaN."""
    return not interval <= widest


def of_share(formula: Formula, *releases: Noised, allowance: float = 0.0) -> Estimate:
    """The estimate of a metric from 0 to 1. `allowance` widens its interval for what is not noise."""
    value, interval = simulated(formula, *releases)
    interval += allowance
    return Estimate(float(np.clip(value, 0, 1)), interval, is_drowned(interval, WIDEST_FOR_A_SHARE))


def of_size(formula: Formula, *releases: Noised, cap: float) -> Estimate:
    """The estimate of a loss or an error, whose rows' values were cut down to `cap`."""
    value, interval = simulated(formula, *releases)
    drowned = is_drowned(interval, _WIDEST_FOR_A_SIZE * abs(value))
    return Estimate(value, interval, drowned, higher_is_better=False, cap=cap)


def of_gap(value: float, interval: float) -> Estimate:
    """The estimate of a distance between risks and outcomes, such as the Brier score."""
    widest = max(_WIDEST_FOR_A_GAP, min(value / 2, WIDEST_FOR_A_SHARE))
    return Estimate(value, interval, is_drowned(interval, widest), higher_is_better=False)


def of_tables(tables: dict[str, Any]) -> Estimate:
    """Tables for the report, in which each figure has its own interval, or is None if it is drowned."""
    return Estimate(tables, interval=math.nan, drowned=False)


def table_entries(name: str, estimate: Estimate) -> dict[str, float | None]:
    """A figure of such tables, and its interval."""
    if estimate.drowned:
        return {name: None, f"{name}_interval": None}
    return {name: estimate.value, f"{name}_interval": float(estimate.interval)}


def mean_rate(counts: Noised) -> Estimate:
    """The mean over the classes of counts[class, 0] / counts[class].sum(), as for recall.

    A class that does not stand out from the noise is left out, and the interval allows for any rate of it.
    """

    def mean(draws: np.ndarray) -> np.ndarray:
        return mean_of_classes(ratio(draws[..., 0], draws.sum(-1)))

    clear = counts.values.sum(1) > CLEAR * counts.deviation * math.sqrt(counts.values.shape[1])
    return of_share(mean, Noised(counts.values[clear], counts.deviation), allowance=1 - clear.mean())


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """part / whole, or NaN where the noise has left nothing of the whole."""
    return part / np.where(whole > 0, whole, np.nan)


def first_share(sums: np.ndarray) -> np.ndarray:
    """[draws]: the first of each draw's sums [draws, sums], as a part of all of them."""
    return ratio(sums[:, 0], sums.sum(1))


def mean_per_unit(sums: np.ndarray, units: np.ndarray) -> np.ndarray:
    """[draws]: the mean over units and columns, from sums [draws, columns] and numbers of units [draws]."""
    return ratio(sums.mean(1), units)


def mean_of_classes(values: np.ndarray) -> np.ndarray:
    """[draws], from [draws, classes]; NaN if there are no classes."""
    if values.shape[1] == 0:
        return np.full(len(values), np.nan)
    return values.sum(1) / values.shape[1]
