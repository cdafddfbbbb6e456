"""Calibrating a regression: for each target, a rising curve from the output to the target's mean.

The curve is the identity plus a correction, which is fitted to the errors. Those are cut down only at a cap
that very few pass, so that a long tail of costs or counts still moves the mean.
"""

from typing import NamedTuple

import numpy as np
import scipy

from dptrain.metrics.calibration.curves import Calibration
from dptrain.metrics.noised.noised_sums import unit_count
from dptrain.privacy.tally import Tally, one_hot

_OUTPUTS = np.sinh(np.linspace(-4, 4, 25)) / 2  # the edges of a histogram of outputs, in scales of the target
_SIZES = 2.0 ** np.arange(-24, 40)  # and the upper edges of one of errors
_MOST_PIECES = 8
_LEAST_SLOPE = 0.02  # which keeps the rows in their order
_SLOPE_SPREAD = 0.25  # where the noise leaves the data little to say, the slope is 1 give or take this
_BEND_SPREAD = 0.3  # and from one piece to the next it changes by about this
_CLEAR = 4.5  # in deviations of the noise, which alone passes that in one histogram of 2,000


class _Errors(NamedTuple):
    """How large the errors are taken to be."""

    usual: float  # a size that most are within
    cap: float  # what they are cut down to for the mean
    beyond: float  # what is added to their sum to make up for that


def fit_quantities(outputs: np.ndarray, targets: np.ndarray, tally: Tally) -> Calibration:
    """From the outputs and the targets [rows, targets]."""
    outputs = np.nan_to_num(outputs, posinf=0.0, neginf=0.0)
    count = unit_count(tally.part(0.02))
    units = max(float(count.values), count.deviation, 1.0)
    for_a_target = tally.part(0.98 / outputs.shape[1])
    calibration: Calibration = {"knots": [], "values": []}
    for output, target in zip(outputs.T, targets.T, strict=True):
        knots, values = _fit_curve(output, target, units, for_a_target)
        calibration["knots"].append(knots.tolist())
        calibration["values"].append(values.tolist())
    return calibration


def _fit_curve(
    outputs: np.ndarray, targets: np.ndarray, units: float, tally: Tally
) -> tuple[np.ndarray, np.ndarray]:
    """One target's knots, and the curve's values there, from its outputs and true values [rows]."""
    pieces = int(np.clip(0.12 * (units / max(tally.deviation, 1e-3)) ** 0.5, 1, _MOST_PIECES))
    for_level = tally.part(0.5)
    typical = _typical_outputs(outputs, tally.part(0.1))
    errors = _error_sizes(targets - outputs, tally.part(0.18), for_level.deviation)
    knots = np.quantile(typical, np.linspace(0, 1, pieces + 1)) + 1e-6 * np.arange(pieces + 1)
    curve = knots + _correction(outputs, targets, knots, typical, errors.usual, units, tally.part(0.22))
    # The whole curve is then moved by the mean error that is left. A row adds its own as a part of the cap.
    residuals = (targets - scipy.interpolate.make_interp_spline(knots, curve, k=1)(outputs)) / errors.cap
    (total,), _ = for_level.sums(residuals.clip(-1, 1)[:, None])
    return knots, curve + (total * errors.cap + errors.beyond) / units


def _typical_outputs(outputs: np.ndarray, tally: Tally) -> np.ndarray:
    """256 numbers that are spread as the outputs [rows] are, or about normally if the noise hides those."""
    bins = np.searchsorted(_OUTPUTS[1:-1], outputs)  # a row adds 1 to one of them
    counts, deviation = tally.sums(one_hot(bins, len(_OUTPUTS) - 1))
    normal = np.exp(-((_OUTPUTS[1:] + _OUTPUTS[:-1]) ** 2) / 8)
    masses = np.where(counts > 3 * deviation, counts, 0) + 1e-9 * normal
    return np.interp((np.arange(256) + 0.5) / 256, np.append(0, masses.cumsum() / masses.sum()), _OUTPUTS)


def _error_sizes(errors: np.ndarray, tally: Tally, deviation: float) -> _Errors:
    """From a histogram of the errors [rows]. `deviation` is that of the noise on their sum, in caps."""
    first_bin = np.where(errors > 0, len(_SIZES), 0)  # positive errors have the second half of the bins
    bins = first_bin + np.searchsorted(_SIZES[:-1], np.abs(errors))  # a row adds 1 to one
    counts, noise = tally.sums(one_hot(bins, 2 * len(_SIZES)))
    below, above = (_with_tail(side, noise + 1e-3) for side in counts.reshape(2, -1))
    cumulative = (below + above).cumsum()
    total = cumulative[-1]
    if total == 0:
        return _Errors(usual=1.0, cap=1.5, beyond=0.0)
    past = (0.7 * _SIZES - _SIZES[:, None]).clip(min=0)  # [cap, bin]: by how much an error passes the cap
    # The tail is a guess, so half of what a cap would lose is added back, and half is weighed against noise.
    best = np.argmin((past @ (below + above) / 2) ** 2 + (deviation * _SIZES) ** 2)
    most = max(total - 4 * deviation, total / 2)
    usual = _SIZES[np.searchsorted(cumulative, most * (1 - 1e-9))]
    return _Errors(float(usual), float(_SIZES[best]), float(past[best] @ (above - below) / 2))


def _with_tail(counts: np.ndarray, noise: float) -> np.ndarray:
    """The counts that stand out from the noise. Past the last, they thin out as a lognormal's would."""
    kept = np.where(counts > _CLEAR * noise, counts, 0.0)
    if not kept[1:-1].any():
        return kept
    last = 1 + int(np.flatnonzero(kept[1:-1])[-1])
    while last + 2 < len(counts) and counts[last + 1] > 3 * noise:
        last += 1
        kept[last] = counts[last]
    before, here, after = counts[last - 1 : last + 2].clip(min=0)
    ratio = min((here + after) / (before + here), (after + noise) / here, 0.7)
    kept[last + 1 :] = here * (ratio * 0.7 ** np.arange(len(counts) - last - 1)).cumprod()
    return kept


def _correction(
    outputs: np.ndarray,
    targets: np.ndarray,
    knots: np.ndarray,
    typical: np.ndarray,
    cap: float,
    units: float,
    tally: Tally,
) -> np.ndarray:
    """What to add to the output at each knot: least squares on the noised sums of the errors near each.

    A row divides its error, as a part of the cap, between the two knots around it. So its norm is at most 1.
    """
    pieces = len(knots) - 1
    errors = ((targets - outputs) / cap).clip(-1, 1)
    sums, deviation = tally.sums(_nearness(outputs, knots) * errors[:, None])
    near = _nearness(typical, knots)
    gram = units * near.T @ near / len(near)
    covariance = cap**2 * ((deviation**2 + 1e-6) * np.eye(pieces + 1) + gram / 64)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    # The unknowns are the correction at the first knot, and then its slope in each piece.
    rises = np.hstack([np.ones((pieces + 1, 1)), np.tri(pieces + 1, pieces, -1) * np.diff(knots)])
    slopes = np.eye(pieces + 1)[1:]
    design = [whiten @ gram @ rises, slopes.mean(0) / _SLOPE_SPREAD, np.diff(slopes, axis=0) / _BEND_SPREAD]
    wanted = np.append(whiten @ sums * cap, np.zeros(pieces))
    least = np.append(-np.inf, np.full(pieces, _LEAST_SLOPE - 1))
    return rises @ scipy.optimize.lsq_linear(np.vstack(design), wanted, (least, np.inf), method="bvls").x


def _nearness(outputs: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """[rows, knots]: each output's weights on the two knots around it, which sum to 1."""
    return np.stack([np.interp(outputs, knots, one) for one in np.eye(len(knots))], 1)
