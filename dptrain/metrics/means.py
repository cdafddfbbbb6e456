"""Whether predicted quantities are right on average: over all rows, and in groups by their prediction."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from dptrain.data.encoding import Encoding
from dptrain.metrics.bands import FEWEST_ROWS_IN_A_GROUP, Table
from dptrain.metrics.common import EVIDENCE, MOST_OUTPUTS_SHOWN, Metrics, finite, records
from dptrain.metrics.noised_estimates import (
    CLEAR,
    NORMAL_95,
    Estimate,
    Estimates,
    fields,
    of_tables,
    ratio,
    simulated,
)
from dptrain.privacy.tally import Noised, Tally, one_hot

MEANS = ("mean_prediction", "true_mean")  # metrics of a single target: several may differ in their units
_MOST_GROUPS = 10
_WIDEST = 0.5  # the interval past which a noised mean would mislead, in standard deviations of the target
_WEIGHTS = np.sqrt([0.1, 0.2, 0.7])  # of a row's count, prediction and error, in the release by group


def mean_metrics(found: np.ndarray, truth: np.ndarray, final: bool) -> Metrics:
    """The exact means and evidence, of predictions and targets [rows, targets] in their own units."""
    means = [
        dict(zip(MEANS, (finite(float(each[:, at].mean())) for each in (found, truth)), strict=True))
        for at in range(min(truth.shape[1], MOST_OUTPUTS_SHOWN))
    ]
    metrics: Metrics = dict(means[0]) if truth.shape[1] == 1 else {}
    if final:
        shown = [
            {"output": at, **each, "groups": _groups(found[:, at], truth[:, at])}
            for at, each in enumerate(means)
        ]
        metrics[EVIDENCE] = {"targets": shown}
    return metrics


def _groups(found: np.ndarray, truth: np.ndarray) -> Table:
    """Groups of about equal size. Rows with equal predictions stay together."""
    count = min(max(len(found) // FEWEST_ROWS_IN_A_GROUP, 1), _MOST_GROUPS)
    group = np.searchsorted(np.quantile(found, np.arange(1, count) / count), found)
    members = [group == each for each in np.unique(group)]
    return records(
        rows=[rows.sum() for rows in members],
        predicted=[found[rows].mean() for rows in members],
        observed=[truth[rows].mean() for rows in members],
        standard_error=[truth[rows].std() / math.sqrt(max(rows.sum() - 1, 1)) for rows in members],
    )


class NoisedMeans:
    """The same with noise. Its methods read rows through a Tally alone.

    A true mean is the mean prediction plus the mean error, so the gap between them has the errors' noise
    only. `outputs` and `targets` [rows, targets] are scaled as for training, and so are the `caps`, to which
    a row's prediction and its error are cut down.
    """

    def __init__(
        self, outputs: np.ndarray, targets: np.ndarray, caps: tuple[float, float], units: Noised
    ) -> None:
        self._caps, self._units, self._single = caps, units, targets.shape[1] == 1
        found, truth = (np.nan_to_num(each[:, :MOST_OUTPUTS_SHOWN]) for each in (outputs, targets))
        self._found, self._errors = (found / caps[0]).clip(-1, 1), ((truth - found) / caps[1]).clip(-1, 1)
        self._root = math.sqrt(found.shape[1])

    def estimates(self, deviations: np.ndarray, encoding: Encoding, tally: Tally) -> Estimates:
        """In the targets' own units. `deviations` [targets] are the scaled targets' noised standard ones."""
        found = self._sums(self._found, self._caps[0], tally.part(0.2))
        squares = self._sums(self._found**2, self._caps[0] ** 2, tally.part(0.1))
        errors = self._sums(self._errors, self._caps[1], tally.part(0.2))
        centres = ratio(found.values, self._units.values)
        spreads = np.sqrt(np.fmax(ratio(squares.values, self._units.values) - centres**2, 0.01))
        groups = self._by_group(centres, spreads, tally.part(0.5))

        shifts, scales = (
            encoding.target_shift or [0.0] * len(centres),
            encoding.target_scale or [1.0] * len(centres),
        )
        means, shown = [], []
        for at in range(len(centres)):
            own = _OwnUnits(shifts[at], scales[at], _WIDEST * float(deviations[at]))
            predicted = Noised(np.asarray(found.values[at]), found.deviation)
            true = Noised(predicted.values + errors.values[at], math.hypot(found.deviation, errors.deviation))
            means.append(
                {
                    MEANS[0]: own.mean(predicted, self._units),
                    MEANS[1]: replace(own.mean(true, self._units), cap=self._caps[1] * own.scale),
                }
            )
            figures: dict[str, Any] = {"output": at, "error_cap": finite(self._caps[1] * own.scale)}
            for name, estimate in means[-1].items():
                figures |= fields(name, estimate)
            error = Noised(np.asarray(errors.values[at]), errors.deviation)
            figures |= fields("mean_error", own._replace(shift=0.0).mean(error, self._units))
            shown.append(
                figures | {"groups": own.groups(*(Noised(sums[at], noise) for sums, noise in groups))}
            )
        return (means[0] if self._single else {}) | {EVIDENCE: of_tables({"targets": shown})}

    def _sums(self, values: np.ndarray, cap: float, tally: Tally) -> Noised:
        sums, deviation = tally.sums(values / self._root)
        return Noised(sums * self._root * cap, deviation * self._root * cap)

    def _by_group(self, centres: np.ndarray, spreads: np.ndarray, tally: Tally) -> list[Noised]:
        """Counts, sums of predictions and sums of errors [targets, groups]. Less noise gives more groups."""
        count = int(np.clip(float(self._units.values) / (60 * tally.deviation * self._root), 3, _MOST_GROUPS))
        # The groups would be of equal size if the predictions were normally distributed.
        standard = (self._found * self._caps[0] - centres) / spreads
        group = np.searchsorted(
            scipy.special.ndtri(np.arange(1, count) / count), standard
        ) + count * np.arange(len(centres))
        values = np.stack([np.ones_like(self._found), self._found, self._errors], axis=-1)
        width = count * len(centres)
        sums, deviation = tally.sums(
            one_hot(group[..., None] + width * np.arange(3), 3 * width, values * _WEIGHTS / self._root)
        )
        factors = self._root * np.array([1, *self._caps]) / _WEIGHTS
        return [
            Noised(each * factor, deviation * factor)
            for each, factor in zip(sums.reshape(3, -1, count), factors, strict=True)
        ]


class _OwnUnits(NamedTuple):
    """Turns one target's noised sums into means in its own units."""

    shift: float
    scale: float
    widest: float  # the interval, before scaling, past which a mean is drowned

    def mean(self, total: Noised, units: Noised) -> Estimate:
        """The mean over all the units."""
        value, interval = simulated(ratio, total, units)
        return Estimate(self.shift + self.scale * value, self.scale * interval, not interval <= self.widest)

    def groups(self, rows: Noised, found: Noised, errors: Noised) -> Table:
        """Those that stand out from the noise. The interval is that of observed less predicted."""
        predicted, gaps = ratio(found.values, rows.values), ratio(errors.values, rows.values)
        intervals = NORMAL_95 * ratio(np.hypot(errors.deviation, gaps * rows.deviation), rows.values)
        clear = (intervals <= self.widest) & (rows.values > CLEAR * rows.deviation)
        return records(
            rows=rows.values[clear].round(),
            predicted=self.shift + self.scale * predicted[clear],
            observed=self.shift + self.scale * (predicted + gaps)[clear],
            observed_interval=self.scale * intervals[clear],
        )
