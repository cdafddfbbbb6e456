"""The noised metrics of a regression, from moments of the errors and of the targets, each under a cap."""

import numpy as np

from dptrain.data.encoding import Encoding
from dptrain.metrics.estimates import (
    Estimate,
    Estimates,
    first_share,
    is_drowned,
    mean_per_unit,
    of_size,
    ratio,
    simulated,
)
from dptrain.metrics.noised.noised_means import Caps, mean_estimates
from dptrain.metrics.noised.noised_sums import column_sums, noised_cap, two_sided_sums, unit_count
from dptrain.metrics.row_results import RowResults
from dptrain.privacy.tally import Noised, Tally

_WIDEST_FOR_R2 = 0.25  # the interval past which a noised R squared would mislead
_LARGEST_ERROR_IN_A_LOOK = 2.0  # for scaled targets, in standard deviations


def regression_estimates(results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
    """From each row's `outputs` and `targets` [targets], which are scaled as for training."""
    outputs = results["outputs"]
    targets = results["targets"]
    errors = np.nan_to_num(np.abs(outputs - targets), nan=np.inf)
    units = unit_count(tally.part(0.04))
    error_cap = noised_cap(errors.max(1), tally.part(0.14))
    error_sums = _moment(errors, 1, error_cap, tally.part(0.1))
    error_squares = _moment(errors, 2, error_cap, tally.part(0.33))
    target_cap = noised_cap(np.abs(targets).max(1), tally.part(0.1))
    target_sums = _moment(targets, 1, target_cap, tally.part(0.02))
    target_squares = _moment(targets, 2, target_cap, tally.part(0.1))
    variances = ratio(target_squares.values, units.values) - ratio(target_sums.values, units.values) ** 2
    deviations = np.sqrt(variances.clip(min=0))
    caps = Caps(prediction=target_cap, error=error_cap)
    means = mean_estimates(outputs, targets, caps, deviations, encoding, tally.part(0.17), units)

    scales = np.array(encoding.target_scale or 1.0)
    cap_in_own_units = error_cap * float(scales.max())

    def rmse(squares: np.ndarray, count: np.ndarray) -> np.ndarray:
        return mean_per_unit(squares * scales**2, count) ** 0.5

    def mae(sums: np.ndarray, count: np.ndarray) -> np.ndarray:
        return mean_per_unit(sums * scales, count)

    r2, interval = simulated(_r2, error_squares, target_sums, target_squares, units)
    return {
        "loss": of_size(mean_per_unit, error_squares, units, cap=error_cap**2),
        "rmse": of_size(rmse, error_squares, units, cap=cap_in_own_units),
        "mae": of_size(mae, error_sums, units, cap=cap_in_own_units),
        "r2": Estimate(min(r2, 1.0), interval, is_drowned(interval, _WIDEST_FOR_R2), cap=cap_in_own_units),
        **means,
    }


def regression_look(results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
    """The RMSE, with each row's error cut down to a cap. Unscaled targets need a release to choose that."""
    scales = np.array(encoding.target_scale or 1.0)
    errors = np.sqrt((((results["outputs"] - results["targets"]) * scales) ** 2).mean(1))
    if encoding.target_scale is None:
        cap = noised_cap(errors, tally.part(0.4))
        tally = tally.part(0.6)
    else:
        cap = _LARGEST_ERROR_IN_A_LOOK * float(np.sqrt((scales**2).mean()))
    squares = two_sided_sums((errors / cap) ** 2, tally)
    return {"rmse": of_size(lambda draws: cap * first_share(draws).clip(min=0) ** 0.5, squares, cap=cap)}


def _moment(values: np.ndarray, power: int, cap: float, tally: Tally) -> Noised:
    """The sums [targets] of that power of the values [rows, targets], once they are cut down to +-`cap`."""
    return column_sums((values / cap).clip(-1, 1) ** power, cap**power, tally)


def _r2(
    error_squares: np.ndarray, target_sums: np.ndarray, target_squares: np.ndarray, units: np.ndarray
) -> np.ndarray:
    about_the_mean = target_squares - ratio(target_sums**2, units[:, None])
    return (1 - ratio(error_squares, about_the_mean)).mean(1)
