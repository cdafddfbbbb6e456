"""Calibrating a classifier: one slope for all its logits, and a shift for each (Platt 1999; Guo et al. 2017).

Under clipping a weight in the loss does next to nothing. So class weights act here, as the shift that they
give to the logits which minimise the weighted loss.
"""

import numpy as np
import scipy

from dptrain.metrics.calibration.curves import Calibration, straight
from dptrain.metrics.noised_estimates import unit_count
from dptrain.privacy.tally import Noised, Tally, one_hot

# Where the noise leaves the data little to say, a fit stays near a guess, give or take this share of it.
_SPREAD = 0.6
_LEAST_SLOPE = 0.02  # which keeps the rows in their order
_SLOPES = 2.0 ** np.arange(-3, 2)  # those that are tried first for three classes or more
_LEAST_WEIGHT = 1e-12  # stands for a class weight of 0, which has no logarithm


def fit_classes(
    logits: np.ndarray, targets: np.ndarray, weights: list[float] | None, tally: Tally
) -> Calibration:
    """From logits [rows, classes], and class numbers [rows] or probabilities [rows, classes]."""
    logits, classes = np.nan_to_num(logits, posinf=0.0, neginf=0.0), logits.shape[1]
    truth = targets if targets.ndim == 2 else targets[:, None] == np.arange(classes)
    if classes == 2:
        slope, (shift,) = _fit_odds(logits[:, 1:] - logits[:, :1], truth[:, 1:], tally)
        return straight(slope, np.array([-shift / 2, shift / 2]) + _logarithms(weights))
    units = max(float(unit_count(tally.part(0.02)).values), 1.0)
    slope = _matching_slope(logits, np.zeros(classes), truth, _SLOPES, 1.0, units, tally.part(0.28))
    shifts = np.zeros(classes)
    for _ in range(2):
        shifts += _towards_true_shares(
            scipy.special.softmax(slope * logits + shifts, axis=1), truth, tally.part(0.2)
        )
    near = slope * np.array([0.7, 1.4])
    slope = _matching_slope(logits, shifts, truth, near, slope, units, tally.part(0.3))
    return straight(slope, shifts + _logarithms(weights))


def fit_labels(
    logits: np.ndarray, targets: np.ndarray, weights: list[float] | None, tally: Tally
) -> Calibration:
    """From the logits and the labels [rows, labels] of several yes-or-no questions."""
    slope, shifts = _fit_odds(np.nan_to_num(logits, posinf=0.0, neginf=0.0), targets, tally)
    return straight(slope, shifts + _logarithms(weights))


def _logarithms(weights: list[float] | None) -> np.ndarray:
    return np.log(np.maximum(weights or [1.0], _LEAST_WEIGHT))


def _fit_odds(logits: np.ndarray, truth: np.ndarray, tally: Tally) -> tuple[float, np.ndarray]:
    """The slope and the shifts [columns], from a histogram of each column's positives and negatives."""
    columns, histogram = logits.shape[1], tally.part(0.97)
    units = float(unit_count(tally.part(0.03)).values)
    deviation = histogram.deviation * columns**0.5
    bins = int(np.clip(3 * (max(units, 0) / max(deviation, 1e-3)) ** (1 / 3), 6, 60))
    grid = 5 * np.sinh(np.linspace(-1.8, 1.8, 2 * bins + 1))  # edges and centres in turn, to logits of 15
    places = np.arange(columns) * bins + np.searchsorted(grid[2:-1:2], logits)
    both = np.hstack([1 - truth, truth]) * columns**-0.5
    counts = histogram.sums(one_hot(np.hstack([2 * places, 2 * places + 1]), 2 * columns * bins, both)).values
    return _platt(grid[1::2], Noised(counts.reshape(columns, bins, 2) * columns**0.5, deviation))


def _platt(logits: np.ndarray, counts: Noised) -> tuple[float, np.ndarray]:
    """The likeliest slope and shifts, given the negatives and positives [columns, bins, 2] at these logits.

    It is Fisher scoring, with each bin weighted for the noise as well as for the chance in its labels.
    """
    negatives, positives = np.moveaxis(counts.values, 2, 0)
    noise, rows = counts.deviation**2 + 1e-6, negatives + positives
    # A bin that may hold nothing but noise counts for little.
    clear = rows.clip(min=0) ** 3 / (rows**2 + 4 * noise)
    usual_slope, usual_shifts = _usual_distortion(counts.values.sum(1))
    slope, shifts = usual_slope, usual_shifts
    slope_spread, shift_spread = _SPREAD * usual_slope, 1 + _SPREAD * np.abs(usual_shifts)
    for _ in range(100):
        chances = scipy.special.expit(slope * logits + shifts[:, None])
        change = clear * chances * (1 - chances)
        weights = change / (change + noise * (chances**2 + (1 - chances) ** 2))
        errors, information = weights * (positives - rows * chances), weights * change
        own, shared = information.sum(1) + shift_spread**-2, information @ logits
        pull = errors.sum(1) - (shifts - usual_shifts) / shift_spread**2
        step = (errors @ logits).sum() - (slope - usual_slope) / slope_spread**2 - (shared * pull / own).sum()
        step /= (information @ logits**2).sum() + slope_spread**-2 - (shared**2 / own).sum()
        step = max(np.clip(step, -0.2, 0.2), _LEAST_SLOPE - slope)
        slope, shifts = slope + step / 2, shifts + ((pull - shared * step) / own).clip(-1, 1) / 2
    return float(slope), shifts


def _usual_distortion(totals: np.ndarray) -> tuple[float, np.ndarray]:
    """A guess at the slope and the shifts, from the noised numbers [columns, 2] of negatives and positives.

    Clipping makes a model of even classes about twice too sure. A rare class's odds are mostly just too low.
    """
    negatives, positives = totals.clip(min=1).T
    rarity = ((negatives - positives) / (negatives + positives)) ** 3
    return 0.55 + 0.7 * float(np.abs(rarity).mean()), 2.5 * rarity


def _matching_slope(
    logits: np.ndarray,
    shifts: np.ndarray,
    truth: np.ndarray,
    tried: np.ndarray,
    guess: float,
    units: float,
    tally: Tally,
) -> float:
    """The slope at which the model is as sure of its first choices as they are right (Clarte et al. 2023)."""
    gaps = np.empty((len(logits), len(tried)))
    for at, slope in enumerate(tried):
        chances = scipy.special.softmax(slope * logits + shifts, axis=1)
        gaps[:, at] = chances.max(1) - truth[np.arange(len(truth)), chances.argmax(1)]
    sums, deviation = tally.sums(gaps / len(tried) ** 0.5)
    rising = np.sort(sums) * len(tried) ** 0.5 / units
    error = deviation * len(tried) ** 0.5 / units + 1e-6
    candidates = np.linspace(np.log(tried[0]), np.log(tried[-1]), 200)
    costs = (np.interp(candidates, np.log(tried), rising) / error) ** 2 + (
        (candidates - np.log(guess)) / 0.7
    ) ** 2
    return float(np.exp(candidates[costs.argmin()]))


def _towards_true_shares(chances: np.ndarray, truth: np.ndarray, tally: Tally) -> np.ndarray:
    """[classes]: a damped Newton step of the shifts, towards predicting each class as often as it occurs."""
    missing, deviation = tally.part(0.8).sums((truth - chances) / 2**0.5)
    response = tally.part(0.2).sums(2 * chances * (1 - chances)).values.clip(min=0) / 2
    return np.sign(missing) * np.log1p(2**0.5 * np.abs(missing) / (response + 3 * deviation + 1))
