"""Whether predicted probabilities can be trusted: exact metrics, and the data of the report's evidence.

docs/evidence.md defines each. noised_risks.py estimates the same with noise.
"""

from typing import Any

import numpy as np
from torch import Tensor

from dptrain.metrics.bands import Bands, Table
from dptrain.metrics.common import (
    COLUMNS_AT_ONCE,
    EVIDENCE,
    MOST_OUTPUTS_SHOWN,
    Metrics,
    finite,
    mean_defined,
    ranking_metrics,
    records,
)

CALIBRATION_BINS = 10
_CURVE_POINTS = 40


def class_metrics(log_chances: Tensor, positive: Tensor, names: list[str], final: bool) -> Metrics:
    """The AUROC and the metrics of risk, where a row has one class. Both tensors are [rows, classes]."""
    areas, precisions = ranking_metrics(log_chances, positive)
    chances, truth = log_chances.exp().numpy(), positive.numpy()
    if chances.shape[1] == 2:
        found = _mean_of_columns(chances[:, 1:], truth[:, 1:], precisions[1:])
        about: dict[str, Any] = {"positive": names[1]}
        shown = [1, 0]
    else:
        rows, best = np.arange(len(chances)), chances.argmax(1)
        confidence, right, rates = chances[rows, best], truth[rows, best], truth.mean(0)
        found = {
            "brier": float(np.square(chances - truth).sum(1).mean()),
            "constant_brier": float(1 - np.square(rates).sum()),
            "calibration_error": _calibration_error(confidence[:, None], right[:, None]),
            "average_precision": mean_defined(precisions),
            "mean_confidence": float(confidence.mean()),
        }
        about = {"confidence": Bands.of_rows(confidence, right).reliability()} if final else {}
        shown = commonest(rates)
    if final and np.isfinite(chances).all():
        found[EVIDENCE] = about | {"classes": _classes(shown, log_chances.numpy(), chances, truth)}
    return {"auroc": mean_defined(areas)} | {name: finite(value) for name, value in found.items()}


def label_metrics(logits: Tensor, positive: Tensor, final: bool) -> Metrics:
    """The same as means over labels, of which a row has any number. Both tensors are [rows, labels]."""
    areas, precisions = ranking_metrics(logits, positive)
    chances, truth = logits.double().sigmoid().numpy(), positive.numpy()
    found = _mean_of_columns(chances, truth, precisions)
    if final and np.isfinite(chances).all():
        shown = commonest(truth.mean(0))
        found[EVIDENCE] = {"classes": _classes(shown, logits.numpy(), chances, truth)}
    return {"auroc": mean_defined(areas)} | {name: finite(value) for name, value in found.items()}


def commonest(rates: np.ndarray) -> list[int]:
    """The numbers of the classes that get plots and tables of their own, in rising order."""
    return sorted(np.argsort(-rates, kind="stable")[:MOST_OUTPUTS_SHOWN].tolist())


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
        risks, happened = (each[:, start : start + COLUMNS_AT_ONCE] for each in (chances, truth))
        bins = np.fmin(risks * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
        bins += CALIBRATION_BINS * np.arange(risks.shape[1])
        total += np.abs(np.bincount(bins.ravel(), (risks - happened).ravel())).sum()
    return float(total / chances.size)


def _classes(
    shown: list[int], scores: np.ndarray, chances: np.ndarray, truth: np.ndarray
) -> list[dict[str, Any]]:
    """The evidence on each class in `shown`, against the rest."""
    found = []
    for at in shown:
        bands = Bands.of_rows(chances[:, at], truth[:, at])
        found.append(
            {
                "output": at,
                "mean_risk": float(chances[:, at].mean()),
                "observed_rate": float(truth[:, at].mean()),
                "reliability": bands.reliability(),
                "precision_recall": _precision_recall(scores[:, at], truth[:, at]),
                "thresholds": bands.by_threshold(),
            }
        )
    return found


def _precision_recall(scores: np.ndarray, positive: np.ndarray) -> Table:
    """Points of the curve: where the sensitivity first reaches each of some even steps."""
    if not positive.any():
        return []
    _, levels = np.unique(-np.nan_to_num(scores), return_inverse=True)  # tied rows are flagged together
    caught, flagged = np.bincount(levels, positive).cumsum(), np.bincount(levels).cumsum()
    precision, recall = caught / flagged, caught / caught[-1]
    kept = np.unique(np.searchsorted(recall, np.arange(1, _CURVE_POINTS + 1) / _CURVE_POINTS))
    return records(sensitivity=recall[kept], precision=precision[kept])
