"""Whether predicted probabilities can be trusted: exact metrics, and the data of the report's evidence.

docs/concepts/calibration.md defines each. noised/noised_risks.py estimates the same with noise.
"""

from typing import Any

import numpy as np
from torch import Tensor

from dptrain.metrics.bands import BANDS, EDGES, Bands
from dptrain.metrics.common import (
    CALIBRATION_BINS,
    EVIDENCE,
    Metrics,
    Table,
    commonest,
    finite,
    mean_defined,
    records,
)
from dptrain.metrics.exact.ranking import COLUMNS_AT_ONCE, ranking_metrics

_CURVE_POINTS = 40


def class_metrics(log_chances: Tensor, positive: Tensor, names: list[str], final: bool) -> Metrics:
    """The AUROC and the metrics of risk, where a row has one class. Both tensors are [rows, classes]."""
    aurocs, precisions = ranking_metrics(log_chances, positive)
    chances = log_chances.exp().numpy()
    truth = positive.numpy()
    evidence: dict[str, Any] = {}
    if chances.shape[1] == 2:
        metrics = _mean_of_columns(chances[:, 1:], truth[:, 1:], precisions[1:])
        evidence["positive"] = names[1]
        shown = [1, 0]
    else:
        chosen = (np.arange(len(chances)), chances.argmax(1))
        confidence = chances[chosen]
        right = truth[chosen]
        rates = truth.mean(0)
        metrics = {
            "brier": float(np.square(chances - truth).sum(1).mean()),
            "constant_brier": float(1 - np.square(rates).sum()),
            "calibration_error": _calibration_error(confidence[:, None], right[:, None]),
            "average_precision": mean_defined(precisions),
            "mean_confidence": float(confidence.mean()),
        }
        if final:
            evidence["confidence"] = _bands(confidence, right).reliability()
        shown = commonest(rates)
    if final and np.isfinite(chances).all():
        evidence["classes"] = [_evidence_on(at, log_chances.numpy(), chances, truth) for at in shown]
        metrics[EVIDENCE] = evidence
    return {"auroc": mean_defined(aurocs)} | {name: finite(value) for name, value in metrics.items()}


def label_metrics(logits: Tensor, positive: Tensor, final: bool) -> Metrics:
    """The same as means over labels, of which a row has any number. Both tensors are [rows, labels]."""
    aurocs, precisions = ranking_metrics(logits, positive)
    chances = logits.double().sigmoid().numpy()
    truth = positive.numpy()
    metrics = _mean_of_columns(chances, truth, precisions)
    if final and np.isfinite(chances).all():
        shown = commonest(truth.mean(0))
        metrics[EVIDENCE] = {"classes": [_evidence_on(at, logits.numpy(), chances, truth) for at in shown]}
    return {"auroc": mean_defined(aurocs)} | {name: finite(value) for name, value in metrics.items()}


def _mean_of_columns(chances: np.ndarray, truth: np.ndarray, precisions: np.ndarray) -> Metrics:
    rates = truth.mean(0)
    return {
        "brier": float(np.square(chances - truth).mean()),
        "constant_brier": float((rates * (1 - rates)).mean()),
        "calibration_error": _calibration_error(chances, truth),
        "average_precision": mean_defined(precisions),
        "mean_risk": float(chances.mean()),
        "observed_rate": float(rates.mean()),
    }


def _calibration_error(chances: np.ndarray, truth: np.ndarray) -> float:
    """The mean over columns [rows, columns] of the gap between risk and rate, in bins of equal width."""
    total = 0.0
    for start in range(0, chances.shape[1], COLUMNS_AT_ONCE):
        risks = chances[:, start : start + COLUMNS_AT_ONCE]
        happened = truth[:, start : start + COLUMNS_AT_ONCE]
        bins = np.fmin(risks * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
        bins += CALIBRATION_BINS * np.arange(risks.shape[1])
        total += np.abs(np.bincount(bins.ravel(), (risks - happened).ravel())).sum()
    return float(total / chances.size)


def _evidence_on(column: int, scores: np.ndarray, chances: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """The report's figures for one class against the rest."""
    bands = _bands(chances[:, column], truth[:, column])
    return {
        "output": column,
        "mean_risk": float(chances[:, column].mean()),
        "observed_rate": float(truth[:, column].mean()),
        "reliability": bands.reliability(),
        "precision_recall": _precision_recall(scores[:, column], truth[:, column]),
        "thresholds": bands.by_threshold(),
    }


def _bands(risks: np.ndarray, positive: np.ndarray) -> Bands:
    """The exact counts of rows with these risks [rows] and outcomes [rows]."""
    band = np.searchsorted(EDGES[1:-1], risks, side="right")
    counts = np.bincount(BANDS * positive + band, minlength=2 * BANDS).reshape(2, BANDS)
    return Bands(counts, risks=np.bincount(band, risks, BANDS), variances=np.zeros((2, BANDS)))


def _precision_recall(scores: np.ndarray, positive: np.ndarray) -> Table:
    """Points of the curve: where the sensitivity first reaches each of some even steps."""
    if not positive.any():
        return []
    _, levels = np.unique(-np.nan_to_num(scores), return_inverse=True)  # tied rows are flagged together
    caught = np.bincount(levels, positive).cumsum()
    flagged = np.bincount(levels).cumsum()
    precision = caught / flagged
    recall = caught / caught[-1]
    kept = np.unique(np.searchsorted(recall, np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS))
    return records(sensitivity=recall[kept], precision=precision[kept])
