"""How well scores put the positive rows ahead of the negative ones, for many columns at once."""

import numpy as np
import scipy
from torch import Tensor

COLUMNS_AT_ONCE = 256


def ranking_metrics(scores: Tensor, positive: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The AUROC and the average precision [columns] of scores [rows, columns], as scikit-learn defines them.

    They are NaN for a column that lacks positive or negative rows. Both come from the ranks of many columns
    at once. scikit-learn makes a call for each column, which takes most of a minute for 16,000 of them.
    """
    aurocs = np.full(positive.shape[1], np.nan)
    precisions = np.full(positive.shape[1], np.nan)
    positives = positive.sum(0)
    usable = ((positives > 0) & (positives < len(positive))).nonzero()[:, 0]
    if len(usable) and scores.isfinite().all():
        for columns in usable.split(COLUMNS_AT_ONCE):
            at = columns.numpy()
            aurocs[at], precisions[at] = _from_ranks(scores.T[columns].numpy(), positive.T[columns].numpy())
    return aurocs, precisions


def _from_ranks(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both metrics, of arrays [columns, rows]. Each is a mean over a column's positive rows."""
    columns, rows = scores.shape
    # A row's rank says how many other rows score at least as high, so tied rows share one.
    ranks = scipy.stats.rankdata(-scores, "max", axis=1).astype(np.int64) - 1
    places = ranks + rows * np.arange(columns)[:, None]
    positives_at = np.bincount(places[positive], minlength=scores.size).reshape(scores.shape)
    negatives_at = np.bincount(places[~positive], minlength=scores.size).reshape(scores.shape)
    caught = positives_at.cumsum(1)
    flagged = np.arange(1, rows + 1)
    positives = caught[:, -1]
    # The pairs in which a negative scores above a positive. A tie counts as half.
    outranked = (positives_at * (flagged - caught - negatives_at / 2)).sum(1)
    auroc = 1 - outranked / (positives * (rows - positives))
    average_precision = (positives_at * caught / flagged).sum(1) / positives
    return auroc, average_precision
