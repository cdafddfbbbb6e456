"""Whether predicted quantities are right on average: over all rows, and in groups by their prediction."""

import math

import numpy as np

from dptrain.metrics.common import (
    EVIDENCE,
    FEWEST_ROWS_IN_A_GROUP,
    MEAN_PREDICTION,
    MOST_GROUPS,
    MOST_OUTPUTS_SHOWN,
    TRUE_MEAN,
    Metrics,
    Table,
    finite,
    records,
)


def mean_metrics(predicted: np.ndarray, truth: np.ndarray, final: bool) -> Metrics:
    """The exact means and evidence, of predictions and targets [rows, targets] in their own units."""
    metrics: Metrics = {}
    if truth.shape[1] == 1:  # several targets may differ in their units, and so have no common mean
        metrics |= _means(predicted[:, 0], truth[:, 0])
    if final:
        shown = []
        for at in range(min(truth.shape[1], MOST_OUTPUTS_SHOWN)):
            means = _means(predicted[:, at], truth[:, at])
            shown.append({"output": at, **means, "groups": _groups(predicted[:, at], truth[:, at])})
        metrics[EVIDENCE] = {"targets": shown}
    return metrics


def _means(predicted: np.ndarray, truth: np.ndarray) -> Metrics:
    return {MEAN_PREDICTION: finite(float(predicted.mean())), TRUE_MEAN: finite(float(truth.mean()))}


def _groups(predicted: np.ndarray, truth: np.ndarray) -> Table:
    """Groups of about equal size. Rows with equal predictions stay together."""
    count = min(max(len(predicted) // FEWEST_ROWS_IN_A_GROUP, 1), MOST_GROUPS)
    groups = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    members = [groups == group for group in np.unique(groups)]
    return records(
        rows=[rows.sum() for rows in members],
        predicted=[predicted[rows].mean() for rows in members],
        observed=[truth[rows].mean() for rows in members],
        standard_error=[truth[rows].std() / math.sqrt(max(rows.sum() - 1, 1)) for rows in members],
    )
