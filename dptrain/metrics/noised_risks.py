"""The metrics and the evidence of risks.py, from noised sums.

Rows are read in three places, each through a Tally: `_totals`, `_bin_edges` and `Histogram.of`. All the rest
is post-processing. One histogram of the scores serves the AUROC, the average precision, the calibration error
and every plot and table.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from dptrain.metrics.bands import BANDS, EDGES, Bands, Table, rates_at_cuts
from dptrain.metrics.common import EVIDENCE, records
from dptrain.metrics.noised_estimates import (
    CLEAR,
    NORMAL_95,
    WIDEST_FOR_A_SHARE,
    Estimate,
    Estimates,
    fields,
    mean_of_classes,
    of_share,
    of_tables,
    ratio,
    simulated,
)
from dptrain.metrics.risks import CALIBRATION_BINS, commonest
from dptrain.privacy.tally import Noised, Tally, one_hot

_LOGITS = np.sinh(np.linspace(-6.5, 6.5, 27)) / 4  # edges from -83 to 83, an eighth apart at 0
_MIDDLES, _HALF_WIDTHS = (EDGES[1:] + EDGES[:-1]) / 2, np.diff(EDGES) / 2
_FIRST_BANDS = np.searchsorted(EDGES, np.arange(CALIBRATION_BINS) / CALIBRATION_BINS)  # of each such bin
_WIDEST_FOR_A_GAP = 0.05  # for the calibration error and the Brier score, whose useful range is small
# For x = m + z, with z standard normal, sqrt(max(x^2 - 1, 0)) is off from |m| by at most this on average.
_BIAS_LEFT = 0.35
_FEWEST_POINTS = 3  # of a curve
_CURVE_FIELDS = ("sensitivity", "sensitivity_interval", "precision", "precision_interval")
_RATES = ("mean_risk", "observed_rate")


def class_estimates(
    outputs: np.ndarray, truth: np.ndarray, names: list[str], tally: Tally, units: Noised
) -> Estimates:
    """As risks.class_metrics, from finite outputs [rows, classes] and class numbers [rows]."""
    classes = outputs.shape[1]
    with np.errstate(all="ignore"):
        log_chances = scipy.special.log_softmax(outputs, axis=1)
        logits = log_chances - np.log(-np.expm1(log_chances))  # of each class against the rest
    positive = truth[:, None] == np.arange(classes)
    if classes > 2:
        return _many_classes(logits, positive, tally, units)
    found, histogram, totals = _mean_of_columns(logits[:, 1:], positive[:, 1:], tally, units)
    second = _rates(totals, 0, units)
    first = second | {name: 1 - rate for name in _RATES if (rate := second[name]) is not None}
    shown = [
        {"output": 1, **second, **histogram.tables(0)},
        {"output": 0, **first, **histogram.mirrored().tables(0)},
    ]
    return found | {EVIDENCE: of_tables({"positive": names[1], "classes": shown})}


def label_estimates(logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised) -> Estimates:
    """As risks.label_metrics, from finite logits [rows, labels] and whether each row has each label."""
    found, histogram, totals = _mean_of_columns(logits, positive, tally, units)
    return found | {EVIDENCE: of_tables({"classes": _classes(histogram, totals, units)})}


@dataclass(frozen=True)
class Histogram:
    """Noised counts of each column's negative and positive rows, in bins that subdivide the bands."""

    counts: np.ndarray  # [columns, 2, bins]
    deviations: np.ndarray  # [2, 1]: of the noise on a count of negatives, and of positives
    starts: np.ndarray  # [BANDS]: each band's first bin
    offsets: Noised  # [columns, BANDS]: the sum of the risks' distances from the middle, in half-widths

    @staticmethod
    def of(
        logits: np.ndarray, positive: np.ndarray, weights: np.ndarray, edges: np.ndarray, tally: Tally
    ) -> "Histogram":
        """Of logits [rows, columns], between `edges` that include those of the bands.

        `weights` [2] are those of a negative and a positive entry. Their squares should sum to 1 in a row.
        """
        columns, bins, weights = logits.shape[1], len(edges) + 1, weights[:, None]
        places = (2 * np.arange(columns) + positive) * bins + np.searchsorted(edges, logits, side="right")
        counts = tally.part(0.94).sums(one_hot(places, 2 * columns * bins, weights[1 * positive, 0]))
        # A band is narrow, so a small share of the budget places its rows well within it.
        band, root = np.searchsorted(_band_logits(), logits, side="right"), math.sqrt(columns)
        distances = (scipy.special.expit(logits) - _MIDDLES[band]) / _HALF_WIDTHS[band] / root
        offsets = tally.part(0.06).sums(
            one_hot(BANDS * np.arange(columns) + band, BANDS * columns, distances)
        )
        return Histogram(
            counts.values.reshape(columns, 2, bins) / weights,
            counts.deviation / weights,
            np.append(0, np.searchsorted(edges, _band_logits(), side="right")),
            Noised(offsets.values.reshape(columns, BANDS) * root, offsets.deviation * root),
        )

    def mirrored(self) -> "Histogram":
        """The same release, as that of the negatives' own probabilities."""
        return Histogram(
            self.counts[:, ::-1, ::-1],
            self.deviations[::-1],
            np.append(0, self.counts.shape[2] - self.starts[:0:-1]),
            Noised(-self.offsets.values[:, ::-1], self.offsets.deviation),
        )

    def auroc(self) -> Estimate:
        """The mean over the columns."""

        def area(each: np.ndarray) -> np.ndarray:
            negatives, positives = np.moveaxis(ratio(each, each.sum(-1, keepdims=True)), 2, 0)
            return mean_of_classes((positives * (negatives.cumsum(-1) - negatives / 2)).sum(-1))

        # The order within a bin is not known. It matters the more, the more of both sides the bin holds.
        clear, left_out = self._clear()
        shares = clear.values.clip(min=0) / clear.values.clip(min=0).sum(-1, keepdims=True)
        ties = float((shares.prod(1) * shares.mean(1)).sum() / max(len(shares), 1))
        return of_share(area, clear, allowance=ties + left_out)

    def average_precision(self) -> Estimate:
        """The mean over the columns, if each bin's positives are spread evenly among its negatives."""

        def area(each: np.ndarray, negatives_ahead: float = 0.5) -> np.ndarray:
            false, true = np.moveaxis(each[..., ::-1], 2, 0)
            caught = (true.cumsum(-1) - true / 2).clip(min=0)
            alarms = false.cumsum(-1) - false * (1 - negatives_ahead)
            # Where noise makes the false alarms negative, a precision above 1 offsets the opposite case.
            precision = np.nan_to_num(1 - ratio(alarms, caught + np.abs(alarms)))
            return mean_of_classes(ratio((true * precision).sum(-1), true.sum(-1)))

        # Within a bin the positives tend to score higher. The interval allows for some lead.
        clear, left_out = self._clear()
        counts = clear.values.clip(min=0)[None]
        order = float(np.nan_to_num(area(counts, 0.25) - area(counts))[0])
        return of_share(area, clear, allowance=order + left_out)

    def calibration_error(self, units: Noised) -> Estimate:
        """The mean over the columns. Noise widens each gap, so its variance is taken off the square."""
        counts, risks, variances = self._in_bands(slice(None))
        noise = variances[0] * _MIDDLES**2 + variances[1] * (1 - _MIDDLES) ** 2
        noise += (self.offsets.deviation * _HALF_WIDTHS) ** 2
        gaps, noise = (np.add.reduceat(each, _FIRST_BANDS, axis=-1) for each in (risks - counts[:, 1], noise))
        size = float(ratio(np.ones(()), units.values))  # of one unit, as a share of all
        value = size * np.sqrt((gaps**2 - noise).clip(min=0)).sum(1).mean()
        spread = math.sqrt(noise.sum() / len(gaps) + (value * units.deviation) ** 2)
        interval = size * float(NORMAL_95 * spread + _BIAS_LEFT * np.sqrt(noise).sum())
        return _as_gap(Estimate(float(min(value, 1)), interval, False))

    def mean_risk(self) -> Estimate:
        """That of the first column."""
        counts, _, variances = self._in_bands(0)
        deviations: Any = np.sqrt(variances.sum(0))
        return of_share(
            lambda rows, offsets: ratio(rows @ _MIDDLES + offsets @ _HALF_WIDTHS, rows.sum(1)),
            Noised(counts.sum(0), deviations),
            Noised(self.offsets.values[0], self.offsets.deviation),
        )

    def bands(self, column: int) -> Bands:
        """One column's counts in the bands."""
        return Bands(*self._in_bands(column))

    def tables(self, column: int) -> dict[str, Table]:
        """One column's reliability, precision-recall curve and rates by threshold."""
        counts, bands = self.counts[column], self.bands(column)
        rates = rates_at_cuts(counts, np.broadcast_to(self.deviations**2, counts.shape))
        points = records(**{name: rates[name][::-1] for name in _CURVE_FIELDS})
        curve = [point for point in points if None not in point.values()]
        return {
            "reliability": bands.reliability(),
            "precision_recall": curve if len(curve) >= _FEWEST_POINTS else [],
            "thresholds": bands.by_threshold(),
        }

    def _in_bands(self, columns: int | slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fields of Bands, for one column or with a leading axis of them. All share the variances."""
        counts = np.add.reduceat(self.counts[columns], self.starts, axis=-1)
        risks = counts.sum(-2) * _MIDDLES + self.offsets.values[columns] * _HALF_WIDTHS
        return counts, risks, self.deviations**2 * np.diff(self.starts, append=self.counts.shape[2])

    def _clear(self) -> tuple[Noised, float]:
        """The counts of the columns whose two sides stand out from the noise, and the share of the others."""
        deviations: Any = self.deviations
        noise = deviations * math.sqrt(self.counts.shape[2])
        clear = (self.counts.sum(2, keepdims=True) > CLEAR * noise).all((1, 2))
        return Noised(self.counts[clear], deviations), float(1 - clear.mean())


class _Totals(NamedTuple):
    """Noised sums over the units."""

    risks: Noised  # [columns]
    positives: Noised  # [columns]
    brier: Noised  # without axes


def _mean_of_columns(
    logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised
) -> tuple[Estimates, Histogram, _Totals]:
    """The metrics of columns that each have a yes or a no, and the releases that they come from."""
    risks, root = scipy.special.expit(logits), math.sqrt(logits.shape[1])
    edges = _bin_edges(logits, positive, tally.part(0.12), units)
    histogram = Histogram.of(logits, positive, np.full(2, 1 / root), edges, tally.part(0.7))
    # p^2 + y^2 + (p - y)^4 is at most 2, and so is its mean over the columns.
    totals = _totals(
        risks, positive, np.square(risks - positive).mean(1), (2**0.5 * root, 2**0.5), tally.part(0.18)
    )

    def mean(sums: np.ndarray, count: np.ndarray) -> np.ndarray:
        return ratio(sums.mean(1), count)

    found = {
        "auroc": histogram.auroc(),
        **_brier_scores(totals, units, 1 / logits.shape[1]),
        "calibration_error": histogram.calibration_error(units),
        "average_precision": histogram.average_precision(),
        "mean_risk": of_share(mean, totals.risks, units),
        "observed_rate": of_share(mean, totals.positives, units),
    }
    return found, histogram, totals


def _many_classes(logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised) -> Estimates:
    """Each class against the rest, and the calibration of the likeliest class's probability."""
    risks, best = scipy.special.expit(logits), (np.arange(len(logits)), logits.argmax(1))
    weights = np.sqrt([0.5 / (logits.shape[1] - 1), 0.5])  # positives are the scarcer
    edges = _bin_edges(logits, positive, tally.part(0.1), units)
    histogram = Histogram.of(logits, positive, weights, edges, tally.part(0.62))
    top = Histogram.of(
        logits[best][:, None], positive[best][:, None], np.ones(2), _band_logits(), tally.part(0.18)
    )
    # A row's probabilities, its one class and half of its Brier score each have a norm of at most 1.
    totals = _totals(
        risks, positive, np.square(risks - positive).sum(1), (3**0.5, 2 * 3**0.5), tally.part(0.1)
    )
    tables = {"confidence": top.bands(0).reliability(), "classes": _classes(histogram, totals, units)}
    return {
        "auroc": histogram.auroc(),
        **_brier_scores(totals, units, 1.0),
        "calibration_error": top.calibration_error(units),
        "average_precision": histogram.average_precision(),
        "mean_confidence": top.mean_risk(),
        EVIDENCE: of_tables(tables),
    }


def _totals(
    risks: np.ndarray, positive: np.ndarray, briers: np.ndarray, divisors: tuple[float, float], tally: Tally
) -> _Totals:
    """One release of all three. The `divisors`, of the first two and of `briers`, bring a row's norm to 1."""
    each, last = divisors
    sums, deviation = tally.sums(np.column_stack([risks / each, positive / each, briers / last]))
    chances, positives = (Noised(half * each, deviation * each) for half in np.split(sums[:-1], 2))
    return _Totals(chances, positives, Noised(np.asarray(sums[-1] * last), deviation * last))


def _brier_scores(totals: _Totals, units: Noised, weight: float) -> Estimates:
    """The model's and a constant's, of which each column has that `weight`."""

    def constant(positives: np.ndarray, count: np.ndarray) -> np.ndarray:
        squares = (positives**2 - totals.positives.deviation**2).sum(1)  # which the noise would raise
        return weight * ratio(positives.sum(1) - ratio(squares, count), count)

    found = {
        "brier": simulated(ratio, totals.brier, units),
        "constant_brier": simulated(constant, totals.positives, units),
    }
    return {
        name: _as_gap(Estimate(max(value, 0.0), interval, False)) for name, (value, interval) in found.items()
    }


def _as_gap(estimate: Estimate) -> Estimate:
    """For a distance between risks and outcomes, which is the better the lower it is."""
    clear = estimate.interval <= max(_WIDEST_FOR_A_GAP, min(estimate.value / 2, WIDEST_FOR_A_SHARE))
    return replace(estimate, drowned=not clear, higher_is_better=False)


def _classes(histogram: Histogram, totals: _Totals, units: Noised) -> list[dict[str, Any]]:
    """The evidence on the classes that are the commonest by the noised counts."""
    shown = commonest(totals.positives.values)
    return [{"output": at, **_rates(totals, at, units), **histogram.tables(at)} for at in shown]


def _rates(totals: _Totals, column: int, units: Noised) -> dict[str, float | None]:
    """One column's mean risk and observed rate, with their intervals."""
    found: dict[str, float | None] = {}
    for name, (sums, deviation) in zip(_RATES, (totals.risks, totals.positives), strict=True):
        found |= fields(name, of_share(ratio, Noised(np.asarray(sums[column]), deviation), units))
    return found


def _bin_edges(logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised) -> np.ndarray:
    """The bands' edges as logits, and more within each band that holds much of the positives or negatives.

    A coarse histogram says where those are. The less the noise matters, the finer the bins.
    """
    cells = len(_LOGITS) - 1
    places = positive * cells + np.searchsorted(_LOGITS[1:-1], logits)
    of_its_side = np.where(positive, positive.sum(1, keepdims=True), (~positive).sum(1, keepdims=True))
    counts, deviation = tally.sums(one_hot(places, 2 * cells, 1 / of_its_side))
    # Where nothing stands out from the noise, logits of a usual size are assumed.
    usual = np.diff(np.tanh(_LOGITS / 8)) + 1e-9
    masses = (counts.reshape(2, cells) - 2 * deviation).clip(min=0) + 2 * deviation * usual
    reached = np.append(0, (masses / masses.sum(1, keepdims=True)).mean(0).cumsum())
    bins = np.clip(0.8 * math.sqrt(max(float(units.values), 0) / deviation), 8, 48)
    inner = [
        np.linspace(low, high, max(round(bins * (high - low)), 1) + 1)[1:-1]
        for low, high in pairwise([0, *np.interp(_band_logits(), _LOGITS, reached), 1])
    ]
    return np.union1d(_band_logits(), np.interp(np.concatenate(inner), reached, _LOGITS))


def _band_logits() -> np.ndarray:
    """The inner edges of the bands of risk, as logits."""
    return scipy.special.logit(EDGES[1:-1])
