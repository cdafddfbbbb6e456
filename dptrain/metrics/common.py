"""What the objectives' metrics share. A metric that is not defined for the rows is None."""

import math
from typing import Any

import numpy as np
import scipy
from torch import Tensor

Metrics = dict[str, Any]  # JSON values; None for one that is not defined on the rows

EVIDENCE = "evidence"  # the final metric that holds the data of the report's plots and tables
COLUMNS_AT_ONCE = 256
MOST_OUTPUTS_SHOWN = 5  # classes, labels or targets that get plots and tables of their own


def finite(value: Any) -> Any:
    """The value, or None in place of NaN or infinity, which JSON does not have."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(**columns: Any) -> list[dict[str, float | None]]:
    """Arrays of one length as the rows of a table in JSON, to six digits. A column of None is left out."""
    given = {name: values for name, values in columns.items() if values is not None}
    return [
        {name: finite(float(f"{value:.6g}")) for name, value in zip(given, row, strict=True)}
        for row in zip(*given.values(), strict=True)
    ]


def mean_defined(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def ranking_metrics(scores: Tensor, positive: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The AUROC and the average precision [columns] of scores [rows, columns], as scikit-learn defines them.

    They are NaN for a column that lacks positive or negative rows. Both come from the ranks of many columns
    at once. scikit-learn makes a call for each column, which takes most of a minute for 16,000 of them.
    """
    counts, found = positive.sum(0), np.full((2, positive.shape[1]), np.nan)
    usable = ((counts > 0) & (counts < len(positive))).nonzero()[:, 0]
    if len(usable) and scores.isfinite().all():
        for columns in usable.split(COLUMNS_AT_ONCE):
            found[:, columns.numpy()] = _from_ranks(scores.T[columns].numpy(), positive.T[columns].numpy())
    return found[0], found[1]


def _from_ranks(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both metrics, of arrays [columns, rows]. Each is a mean over a column's positive rows."""
    columns, rows = scores.shape
    # A row's place says how many rows score at least as high, so tied rows share one.
    places = (
        scipy.stats.rankdata(-scores, "max", axis=1).astype(np.int64) - 1 + rows * np.arange(columns)[:, None]
    )
    true, false = (
        np.bincount(places[side], minlength=scores.size).reshape(scores.shape)
        for side in (positive, ~positive)
    )
    caught, flagged = true.cumsum(1), np.arange(1, rows + 1)
    ones = caught[:, -1]
    # The pairs in which a negative scores above a positive. A tie counts as half.
    outranked = (true * (flagged - caught - false / 2)).sum(1)
    return 1 - outranked / (ones * (rows - ones)), (true * caught / flagged).sum(1) / ones
