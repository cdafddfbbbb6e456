"""The metrics and the evidence of exact/risks.py, from noised sums.

Three functions hand rows to a Tally: `_bin_edges`, `_histogram` and `_totals`. One histogram of the scores
serves the AUROC, the average precision, the calibration error and every plot and table (risk_histogram.py).
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from dptrain.metrics.bands import BANDS, EDGES
from dptrain.metrics.common import EVIDENCE, commonest
from dptrain.metrics.estimates import (
    Estimate,
    Estimates,
    mean_per_unit,
    of_gap,
    of_share,
    of_tables,
    ratio,
    simulated,
    table_entries,
)
from dptrain.metrics.risk_histogram import HALF_WIDTHS, MIDDLES, Histogram
from dptrain.privacy.tally import Noised, Tally, one_hot

_LOGITS = np.sinh(np.linspace(-6.5, 6.5, 27)) / 4  # edges from -83 to 83, an eighth apart at 0


class _Totals(NamedTuple):
    """Noised sums over the units."""

    risks: Noised  # [columns]
    positives: Noised  # [columns]
    brier: Noised  # without axes


def class_risks(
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
    # Of two classes only the second is released. The first one's figures follow from the same release.
    estimates, histogram, totals = _mean_of_columns(logits[:, 1:], positive[:, 1:], tally, units)
    second = _rates(totals, 0, units)
    first = dict(second)
    for name in ("mean_risk", "observed_rate"):
        if (rate := second[name]) is not None:
            first[name] = 1 - rate
    shown = [
        {"output": 1, **second, **histogram.tables(0)},
        {"output": 0, **first, **histogram.mirrored().tables(0)},
    ]
    return estimates | {EVIDENCE: of_tables({"positive": names[1], "classes": shown})}


def label_risks(logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised) -> Estimates:
    """As risks.label_metrics, from finite logits [rows, labels] and whether each row has each label."""
    estimates, histogram, totals = _mean_of_columns(logits, positive, tally, units)
    return estimates | {EVIDENCE: of_tables({"classes": _evidence_by_class(histogram, totals, units)})}


def _mean_of_columns(
    logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised
) -> tuple[Estimates, Histogram, _Totals]:
    """The metrics of columns that each have a yes or a no, and the releases that they come from."""
    columns = logits.shape[1]
    root = math.sqrt(columns)
    risks = scipy.special.expit(logits)
    briers = np.square(risks - positive).mean(1)
    edges = _bin_edges(logits, positive, tally.part(0.12), units)
    histogram = _histogram(logits, positive, np.full(2, 1 / root), edges, tally.part(0.7))
    # For a risk p and a label y, p^2 + y^2 + (p - y)^4 is at most 2, and so is its mean over the columns.
    totals = _totals(risks, positive, briers, tally.part(0.18), divisor=2**0.5 * root, brier_divisor=2**0.5)
    estimates = {
        "auroc": histogram.auroc(),
        **_brier_scores(totals, units, column_weight=1 / columns),
        "calibration_error": histogram.calibration_error(units),
        "average_precision": histogram.average_precision(),
        "mean_risk": of_share(mean_per_unit, totals.risks, units),
        "observed_rate": of_share(mean_per_unit, totals.positives, units),
    }
    return estimates, histogram, totals


def _many_classes(logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised) -> Estimates:
    """Each class against the rest, and the calibration of the likeliest class's probability."""
    risks = scipy.special.expit(logits)
    briers = np.square(risks - positive).sum(1)
    chosen = (np.arange(len(logits)), logits.argmax(1))
    # Positives are scarcer, so a row's one positive gets half of its squared norm.
    weights = np.sqrt([0.5 / (logits.shape[1] - 1), 0.5])
    edges = _bin_edges(logits, positive, tally.part(0.1), units)
    histogram = _histogram(logits, positive, weights, edges, tally.part(0.62))
    confidence = _histogram(
        logits[chosen][:, None], positive[chosen][:, None], np.ones(2), _band_logits(), tally.part(0.18)
    )
    # A row's probabilities, its one class and half of its Brier score each have a norm of at most 1.
    totals = _totals(risks, positive, briers, tally.part(0.1), divisor=3**0.5, brier_divisor=2 * 3**0.5)
    tables = {
        "confidence": confidence.bands(0).reliability(),
        "classes": _evidence_by_class(histogram, totals, units),
    }
    return {
        "auroc": histogram.auroc(),
        **_brier_scores(totals, units, column_weight=1.0),
        "calibration_error": confidence.calibration_error(units),
        "average_precision": histogram.average_precision(),
        "mean_confidence": confidence.mean_risk(),
        EVIDENCE: of_tables(tables),
    }


def _bin_edges(logits: np.ndarray, positive: np.ndarray, tally: Tally, units: Noised) -> np.ndarray:
    """The bands' edges as logits, and more within each band that holds much of the positives or negatives.

    A coarse histogram says where those are. A row spreads a weight of 1 over its positives, and 1 over its
    negatives. If it has both, its norm may pass 1, and the Tally then scales it down.
    """
    cells = len(_LOGITS) - 1
    places = positive * cells + np.searchsorted(_LOGITS[1:-1], logits)
    on_its_side = np.where(positive, positive.sum(1, keepdims=True), (~positive).sum(1, keepdims=True))
    counts, deviation = tally.sums(one_hot(places, 2 * cells, 1 / on_its_side))
    # Where nothing stands out from the noise, logits of a usual size are assumed.
    usual = np.diff(np.tanh(_LOGITS / 8)) + 1e-9
    masses = (counts.reshape(2, cells) - 2 * deviation).clip(min=0) + 2 * deviation * usual
    cumulative = np.append(0, (masses / masses.sum(1, keepdims=True)).mean(0).cumsum())
    bins = np.clip(0.8 * math.sqrt(max(float(units.values), 0) / deviation), 8, 48)  # more with less noise
    quantiles = []
    for low, high in pairwise([0, *np.interp(_band_logits(), _LOGITS, cumulative), 1]):
        bins_in_band = max(round(bins * (high - low)), 1)
        quantiles.append(np.linspace(low, high, bins_in_band + 1)[1:-1])
    return np.union1d(_band_logits(), np.interp(np.concatenate(quantiles), cumulative, _LOGITS))


def _histogram(
    logits: np.ndarray, positive: np.ndarray, weights: np.ndarray, edges: np.ndarray, tally: Tally
) -> Histogram:
    """The histogram of logits [rows, columns], between `edges` that include those of the bands.

    In each column a row adds to one bin: weights[0] if it is negative there, and weights[1] if it is
    positive. The squares of what a row adds should sum to 1.
    """
    columns = logits.shape[1]
    bins = len(edges) + 1
    places = (2 * np.arange(columns) + positive) * bins + np.searchsorted(edges, logits, side="right")
    entries = np.where(positive, weights[1], weights[0])
    counts = tally.part(0.94).sums(one_hot(places, 2 * columns * bins, entries))
    # A band is narrow, so a small share of the budget places its rows well within it. In each column a row
    # adds a distance from -1 to 1, so its norm is at most `root` before the division.
    root = math.sqrt(columns)
    band = np.searchsorted(_band_logits(), logits, side="right")
    distances = (scipy.special.expit(logits) - MIDDLES[band]) / HALF_WIDTHS[band] / root
    offsets = tally.part(0.06).sums(one_hot(BANDS * np.arange(columns) + band, BANDS * columns, distances))
    return Histogram(
        counts=counts.values.reshape(columns, 2, bins) / weights[:, None],
        deviations=counts.deviation / weights[:, None],
        starts=np.append(0, np.searchsorted(edges, _band_logits(), side="right")),
        offsets=Noised(offsets.values.reshape(columns, BANDS) * root, offsets.deviation * root),
    )


def _totals(
    risks: np.ndarray,
    positive: np.ndarray,
    briers: np.ndarray,
    tally: Tally,
    divisor: float,
    brier_divisor: float,
) -> _Totals:
    """One release of all three. The divisors, of the first two and of `briers`, bring a row's norm to 1."""
    vectors = np.column_stack([risks / divisor, positive / divisor, briers / brier_divisor])
    sums, deviation = tally.sums(vectors)
    risk_sums, positive_sums = np.split(sums[:-1], 2)
    return _Totals(
        risks=Noised(risk_sums * divisor, deviation * divisor),
        positives=Noised(positive_sums * divisor, deviation * divisor),
        brier=Noised(np.asarray(sums[-1] * brier_divisor), deviation * brier_divisor),
    )


def _brier_scores(totals: _Totals, units: Noised, column_weight: float) -> Estimates:
    """The model's Brier score, and that of a constant which predicts each column's observed rate."""

    def of_a_constant(positives: np.ndarray, count: np.ndarray) -> np.ndarray:
        squares = (positives**2 - totals.positives.deviation**2).sum(1)  # less what the noise adds to them
        return column_weight * ratio(positives.sum(1) - ratio(squares, count), count)

    brier, interval = simulated(ratio, totals.brier, units)
    constant_brier, constant_interval = simulated(of_a_constant, totals.positives, units)
    return {
        "brier": of_gap(max(brier, 0.0), interval),
        "constant_brier": of_gap(max(constant_brier, 0.0), constant_interval),
    }


def _evidence_by_class(histogram: Histogram, totals: _Totals, units: Noised) -> list[dict[str, Any]]:
    """The evidence on the classes that are the commonest by the noised counts."""
    shown = commonest(totals.positives.values)
    return [{"output": at, **_rates(totals, at, units), **histogram.tables(at)} for at in shown]


def _rates(totals: _Totals, column: int, units: Noised) -> dict[str, float | None]:
    """One column's mean risk and observed rate, with their intervals."""

    def mean(sums: Noised) -> Estimate:
        return of_share(ratio, Noised(np.asarray(sums.values[column]), sums.deviation), units)

    return table_entries("mean_risk", mean(totals.risks)) | table_entries(
        "observed_rate", mean(totals.positives)
    )


def _band_logits() -> np.ndarray:
    """The inner edges of the bands of risk, as logits."""
    return scipy.special.logit(EDGES[1:-1])
