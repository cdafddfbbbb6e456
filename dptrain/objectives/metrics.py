"""What the objectives' metrics share. A metric that is not defined for the rows is None."""

import math
from typing import Any

import numpy as np
from scipy.stats import rankdata
from torch import Tensor

_COLUMNS_AT_ONCE = 256


def finite(value: Any) -> Any:
    """The value, or None in place of NaN or infinity, which JSON does not have."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def mean_auroc(scores: Tensor, positive: Tensor) -> float | None:
    """The mean AUROC of the columns [rows, columns] that have both positive and negative rows.

    It is the Mann-Whitney statistic, from the ranks of many columns at once. scikit-learn's makes a call
    for each column, which takes most of a minute for 16,000 of them.
    """
    counts = positive.sum(0)
    usable = ((counts > 0) & (counts < len(positive))).nonzero()[:, 0]
    if not len(usable) or not scores.isfinite().all():
        return None
    areas = []
    for columns in usable.split(_COLUMNS_AT_ONCE):
        ones = counts[columns].double().numpy()
        ranks = (rankdata(scores[:, columns].numpy(), axis=0) * positive[:, columns].numpy()).sum(
            0, np.float64
        )
        areas.append((ranks - ones * (ones + 1) / 2) / (ones * (len(positive) - ones)))
    return float(np.concatenate(areas).mean())
