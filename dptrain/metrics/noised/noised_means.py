"""The means and the evidence of exact/means.py, from noised sums.

A true mean is taken as the mean prediction plus the mean error, so the gap between the two means has only the
errors' noise.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from dptrain.data.encoding import Encoding
from dptrain.metrics.common import (
    EVIDENCE,
    MEAN_PREDICTION,
    MOST_GROUPS,
    MOST_OUTPUTS_SHOWN,
    TRUE_MEAN,
    Table,
    finite,
    records,
)
from dptrain.metrics.estimates import (
    CLEAR,
    NORMAL_95,
    Estimate,
    Estimates,
    is_drowned,
    of_tables,
    ratio,
    simulated,
    table_entries,
)
from dptrain.metrics.noised.noised_sums import column_sums
from dptrain.privacy.tally import Noised, Tally, one_hot

_WIDEST = 0.5  # the interval past which a noised mean would mislead, in standard deviations of the target
_WEIGHTS = np.sqrt([0.1, 0.2, 0.7])  # of a row's count, prediction and error, in the release by group


class Caps(NamedTuple):
    """What a row's scaled prediction and its scaled error are cut down to. Both come from releases."""

    prediction: float
    error: float


def mean_estimates(
    outputs: np.ndarray,
    targets: np.ndarray,
    caps: Caps,
    deviations: np.ndarray,
    encoding: Encoding,
    tally: Tally,
    units: Noised,
) -> Estimates:
    """The means in the targets' own units, from `outputs` and `targets` [rows, targets] that are scaled.

    `deviations` [targets] are the noised standard deviations of the scaled targets.
    """
    has_one_target = targets.shape[1] == 1
    outputs = np.nan_to_num(outputs[:, :MOST_OUTPUTS_SHOWN])
    targets = np.nan_to_num(targets[:, :MOST_OUTPUTS_SHOWN])
    predictions = (outputs / caps.prediction).clip(-1, 1)
    errors = ((targets - outputs) / caps.error).clip(-1, 1)

    prediction_sums = column_sums(predictions, caps.prediction, tally.part(0.2))
    prediction_squares = column_sums(predictions**2, caps.prediction**2, tally.part(0.1))
    error_sums = column_sums(errors, caps.error, tally.part(0.2))
    centres = ratio(prediction_sums.values, units.values)
    spreads = np.sqrt(np.fmax(ratio(prediction_squares.values, units.values) - centres**2, 0.01))
    z_scores = (predictions * caps.prediction - centres) / spreads
    by_group = _sums_by_group(z_scores, predictions, errors, caps, tally.part(0.5), units)

    shifts = encoding.target_shift or [0.0] * len(centres)
    scales = encoding.target_scale or [1.0] * len(centres)
    estimates: Estimates = {}
    shown = []
    for at in range(len(centres)):
        own = _OwnUnits(shifts[at], scales[at], widest=_WIDEST * float(deviations[at]))
        predicted = _of_target(prediction_sums, at)
        error = _of_target(error_sums, at)
        true = Noised(predicted.values + error.values, math.hypot(predicted.deviation, error.deviation))
        error_cap = caps.error * own.scale
        mean_prediction = own.mean(predicted, units)
        true_mean = replace(own.mean(true, units), cap=error_cap)
        if has_one_target:  # several may differ in their units, and so have no common mean
            estimates = {MEAN_PREDICTION: mean_prediction, TRUE_MEAN: true_mean}
        shown.append(
            {
                "output": at,
                "error_cap": finite(error_cap),
                **table_entries(MEAN_PREDICTION, mean_prediction),
                **table_entries(TRUE_MEAN, true_mean),
                **table_entries("mean_error", own._replace(shift=0.0).mean(error, units)),
                "groups": own.groups(*(_of_target(sums, at) for sums in by_group)),
            }
        )
    return estimates | {EVIDENCE: of_tables({"targets": shown})}


def _sums_by_group(
    z_scores: np.ndarray, predictions: np.ndarray, errors: np.ndarray, caps: Caps, tally: Tally, units: Noised
) -> list[Noised]:
    """Counts, sums of predictions and sums of errors [targets, groups]. Less noise gives more groups.

    For each target, a row adds three numbers from -1 to 1 to one group. The squares of their _WEIGHTS sum
    to 1, so dividing by the root of the number of targets keeps the row's norm within 1.
    """
    targets = predictions.shape[1]
    root = math.sqrt(targets)
    groups = int(np.clip(float(units.values) / (60 * tally.deviation * root), 3, MOST_GROUPS))
    # The groups would be of equal size if the predictions were normally distributed.
    edges = scipy.special.ndtri(np.arange(1, groups) / groups)
    cells = np.searchsorted(edges, z_scores) + groups * np.arange(targets)
    width = groups * targets
    places = cells[..., None] + width * np.arange(3)
    values = np.stack([np.ones_like(predictions), predictions, errors], axis=-1)
    sums, deviation = tally.sums(one_hot(places, 3 * width, values * _WEIGHTS / root))
    factors = root * np.array([1, caps.prediction, caps.error]) / _WEIGHTS
    return [
        Noised(part * factor, deviation * factor)
        for part, factor in zip(sums.reshape(3, targets, groups), factors, strict=True)
    ]


def _of_target(sums: Noised, target: int) -> Noised:
    return Noised(np.asarray(sums.values[target]), sums.deviation)


class _OwnUnits(NamedTuple):
    """Turns one target's noised sums into means in its own units."""

    shift: float
    scale: float
    widest: float  # the interval, before scaling, past which a mean is drowned

    def mean(self, total: Noised, units: Noised) -> Estimate:
        """The mean over all the units."""
        value, interval = simulated(ratio, total, units)
        return Estimate(
            self.shift + self.scale * value, self.scale * interval, is_drowned(interval, self.widest)
        )

    def groups(self, rows: Noised, predictions: Noised, errors: Noised) -> Table:
        """The groups that stand out from the noise. The interval is that of observed less predicted."""
        predicted = ratio(predictions.values, rows.values)
        gaps = ratio(errors.values, rows.values)
        intervals = NORMAL_95 * ratio(np.hypot(errors.deviation, gaps * rows.deviation), rows.values)
        clear = (intervals <= self.widest) & (rows.values > CLEAR * rows.deviation)
        return records(
            rows=rows.values[clear].round(),
            predicted=self.shift + self.scale * predicted[clear],
            observed=self.shift + self.scale * (predicted + gaps)[clear],
            observed_interval=self.scale * intervals[clear],
        )
