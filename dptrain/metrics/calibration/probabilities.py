"""Calibrating a classifier: one slope for all its logits, and a shift for each (Platt 1999; Guo et al. 2017).

Under clipping a weight in the loss does next to nothing. So class weights act here, as the shift that they
give to the logits which minimise the weighted loss.
"""

import numpy as np
import scipy

from dptrain.metrics.calibration.curves import Calibration, straight
from dptrain.metrics.noised.noised_sums import unit_count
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
    logits = np.nan_to_num(logits, posinf=0.0, neginf=0.0)
    classes = logits.shape[1]
    truth = targets if targets.ndim == 2 else targets[:, None] == np.arange(classes)
    if classes == 2:
        slope, (shift,) = _fit_odds(logits[:, 1:] - logits[:, :1], truth[:, 1:], tally)
        return straight(slope, np.array([-shift / 2, shift / 2]) + _logarithms(weights))
    units = max(float(unit_count(tally.part(0.02)).values), 1.0)
    shifts = np.zeros(classes)
    slope = _matching_slope(logits, shifts, truth, _SLOPES, guess=1.0, units=units, tally=tally.part(0.28))
    for _ in range(2):
        chances = scipy.special.softmax(slope * logits + shifts, axis=1)
        shifts += _towards_true_shares(chances, truth, tally.part(0.2))
    near = slope * np.array([0.7, 1.4])
    slope = _matching_slope(logits, shifts, truth, near, guess=slope, units=units, tally=tally.part(0.3))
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
    """The slope and the shifts [columns], from a histogram of each column's positives and negatives.

    In each column a row divides 1 between the negatives and the positives of one bin. So its norm is at most
    the root of the number of columns, by which it is divided for the release.
    """
    columns = logits.shape[1]
    units = float(unit_count(tally.part(0.03)).values)
    for_histogram = tally.part(0.97)
    deviation = for_histogram.deviation * columns**0.5
    bins = int(np.clip(3 * (max(units, 0) / max(deviation, 1e-3)) ** (1 / 3), 6, 60))
    grid = 5 * np.sinh(np.linspace(-1.8, 1.8, 2 * bins + 1))  # edges and centres in turn, to logits of 15
    inner_edges = grid[2:-1:2]
    centres = grid[1::2]
    cells = np.arange(columns) * bins + np.searchsorted(inner_edges, logits)
    places = np.hstack([2 * cells, 2 * cells + 1])
    entries = np.hstack([1 - truth, truth]) * columns**-0.5
    counts, _ = for_histogram.sums(one_hot(places, 2 * columns * bins, entries))
    return _platt(centres, Noised(counts.reshape(columns, bins, 2) * columns**0.5, deviation))


def _platt(logits: np.ndarray, counts: Noised) -> tuple[float, np.ndarray]:
    """The likeliest slope and shifts, given the negatives and positives [columns, bins, 2] at these logits.

    It is Fisher scoring, with each bin weighted for the noise as well as for the chance in its labels.
    """
    negatives, positives = np.moveaxis(counts.values, 2, 0)
    rows = negatives + positives
    noise = counts.deviation**2 + 1e-6
    # A bin that may hold nothing but noise counts for little.
    clear_rows = rows.clip(min=0) ** 3 / (rows**2 + 4 * noise)
    usual_slope, usual_shifts = _usual_distortion(counts.values.sum(1))
    slope_spread = _SPREAD * usual_slope
    shift_spread = 1 + _SPREAD * np.abs(usual_shifts)
    slope = usual_slope
    shifts = usual_shifts
    for _ in range(100):
        chances = scipy.special.expit(slope * logits + shifts[:, None])
        variances = clear_rows * chances * (1 - chances)
        weights = variances / (variances + noise * (chances**2 + (1 - chances) ** 2))
        errors = weights * (positives - rows * chances)
        information = weights * variances
        # The score and the Fisher information, with the priors' parts. Only the slope links the shifts.
        slope_score = (errors @ logits).sum() - (slope - usual_slope) / slope_spread**2
        shift_scores = errors.sum(1) - (shifts - usual_shifts) / shift_spread**2
        slope_information = (information @ logits**2).sum() + slope_spread**-2
        shift_information = information.sum(1) + shift_spread**-2
        cross_information = information @ logits
        slope_step = slope_score - (cross_information * shift_scores / shift_information).sum()
        slope_step /= slope_information - (cross_information**2 / shift_information).sum()
        slope_step = max(np.clip(slope_step, -0.2, 0.2), _LEAST_SLOPE - slope)
        shift_steps = (shift_scores - cross_information * slope_step) / shift_information
        slope = slope + slope_step / 2
        shifts = shifts + shift_steps.clip(-1, 1) / 2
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
    """The slope at which the model is as sure of its first choices as they are right (Clarte et al. 2023).

    For each slope `tried` a row adds a gap from -1 to 1, so it is divided by the root of their number.
    """
    gaps = np.empty((len(logits), len(tried)))
    for at, slope in enumerate(tried):
        chances = scipy.special.softmax(slope * logits + shifts, axis=1)
        gaps[:, at] = chances.max(1) - truth[np.arange(len(truth)), chances.argmax(1)]
    sums, deviation = tally.sums(gaps / len(tried) ** 0.5)
    rising = np.sort(sums) * len(tried) ** 0.5 / units
    error = deviation * len(tried) ** 0.5 / units + 1e-6
    candidates = np.linspace(np.log(tried[0]), np.log(tried[-1]), 200)
    misfits = np.interp(candidates, np.log(tried), rising) / error
    from_the_guess = (candidates - np.log(guess)) / 0.7
    costs = misfits**2 + from_the_guess**2
    return float(np.exp(candidates[costs.argmin()]))


def _towards_true_shares(chances: np.ndarray, truth: np.ndarray, tally: Tally) -> np.ndarray:
    """[classes]: a damped Newton step of the shifts, towards predicting each class as often as it occurs."""
    # Two vectors of probabilities are at most sqrt(2) apart.
    missing, deviation = tally.part(0.8).sums((truth - chances) / 2**0.5)
    # The norm of a row's p (1 - p) is below a half.
    response = tally.part(0.2).sums(2 * chances * (1 - chances)).values.clip(min=0) / 2
    return np.sign(missing) * np.log1p(2**0.5 * np.abs(missing) / (response + 3 * deviation + 1))
