"""Measuring a secret random part of the units, where the results of all would take too much memory.

Each unit is taken independently, at a rate that is public or noised, and brings all its rows. The releases
have their full noise, so the sampling is not counted as privacy.
"""

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.rows import Rows
from dptrain.privacy.statistics import Statistics

_MOST_UNITS = 1_000_000
_MOST_PEOPLE = 250_000  # Each brings several rows, and how many is not public.
_FEWEST_UNITS = 200_000  # that are taken if their outputs are no more than `_MOST_OUTPUTS`
_USUAL_OUTPUTS = 2_000_000  # of all the units together. A metric holds some twenty numbers for each.
_MOST_OUTPUTS = 20_000_000
COUNT_SHARE = 0.01  # of a release's budget, for the count of a test side that may be too large


def rate_for(units: float, encoding: Encoding) -> float:
    """The share that is measured of about that many units."""
    outputs = max(len(encoding.outputs), 1)
    most = min(max(_USUAL_OUTPUTS / outputs, _FEWEST_UNITS), _MOST_UNITS, _MOST_OUTPUTS / outputs)
    if encoding.table and encoding.layout and encoding.layout["user"] is not None:
        most = min(most, _MOST_PEOPLE)
    return min(1.0, most / max(units, 1))


def rate_for_test_side(rows: Rows | None, encoding: Encoding, statistics: Statistics) -> tuple[float, float]:
    """The share of the test units that is measured, and the share of `statistics` that is then left.

    The test side is counted, with noise, only for a table whose training side would be too large itself.
    """
    size = encoding.table.size if encoding.table else None
    if size is None or rate_for(size, encoding) == 1:
        return 1.0, 1.0
    exact = np.array([rows.units if rows else 0], np.float64)
    (units,) = statistics.release(exact, sensitivity=1.0, share=COUNT_SHARE)
    return rate_for(float(units), encoding), 1 - COUNT_SHARE


def sampled_rows(rows: Rows, rate: float) -> Tensor | None:
    """The numbers of the rows whose units are taken, or None for all. torch's generator must be secret."""
    if rate >= 1:
        return None
    is_taken = torch.rand(rows.units) < rate
    if rows.users is not None:
        is_taken = is_taken[rows.users]
    return is_taken.nonzero()[:, 0]
