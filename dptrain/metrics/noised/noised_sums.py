"""The releases that the metrics of several objectives are built from."""

import math

import numpy as np

from dptrain.privacy.tally import Noised, Tally, one_hot

_POWERS = np.arange(-24, 40)  # of 2, among which a cap is chosen


def unit_count(tally: Tally) -> Noised:
    """The number of units, as an array without axes. Each unit adds 1."""
    (count,), deviation = tally.sums(np.ones((len(tally.weights), 1)))
    return Noised(np.asarray(count), deviation)


def two_sided_sums(values: np.ndarray, tally: Tally) -> Noised:
    """The sums [2] of the `values` [rows], cut to [0, 1], and of what they lack to 1. A NaN counts as 1.

    A row's two numbers sum to 1, so their norm is at most 1. The two sums together are the number of units,
    so `first_share` gives a mean from this one release.
    """
    values = np.nan_to_num(values, nan=1.0).clip(0, 1)
    return tally.sums(np.stack([values, 1 - values], axis=1))


def column_sums(values: np.ndarray, cap: float, tally: Tally) -> Noised:
    """The sums [columns] of `cap` x `values`, where the values [rows, columns] are from -1 to 1.

    A row's norm is at most the root of the number of columns, so it is divided by that for the release.
    """
    root = values.shape[1] ** 0.5
    sums, deviation = tally.sums(values / root)
    return Noised(sums * root * cap, deviation * root * cap)


def noised_cap(sizes: np.ndarray, tally: Tally) -> float:
    """A number that few of the `sizes` [rows] pass, from a histogram in which each row adds 1 to one bin.

    It is NaN if no bin stands out from the noise, and every estimate that rests on it is then drowned.
    """
    bins = np.searchsorted(2.0 ** _POWERS[:-1], sizes)
    counts, deviation = tally.sums(one_hot(bins, len(_POWERS)))
    clear = np.flatnonzero(counts > 4.5 * deviation)  # noise alone passes that once in 5,000 histograms
    if len(clear) == 0:
        return math.nan
    return 1.5 * 2.0 ** float(_POWERS[clear[-1]])
