"""The report's tables for one class against the rest, from counts of rows in fixed bands of risk.

The counts are exact or noised, and nothing here sees a row. With noise, each figure has its 95% half-width
beside it, and is None if that is so wide that the figure would mislead.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dptrain.metrics.common import records
from dptrain.metrics.noised_estimates import CLEAR, NORMAL_95, WIDEST_FOR_A_SHARE, ratio

THRESHOLDS = np.array([0.01, 0.02, 0.05, *(np.arange(1, 10) / 10)])
# A band holds its lower edge. The edges are symmetric, so that they serve either of two classes.
EDGES = np.array([0, *THRESHOLDS, 0.95, 0.98, 0.99, 1])
BANDS = len(EDGES) - 1
FEWEST_ROWS_IN_A_GROUP = 20

Table = list[dict[str, float | None]]


@dataclass(frozen=True)
class Bands:
    """How many negative and positive rows each band of predicted risk holds."""

    counts: np.ndarray  # [2, BANDS]: the negatives, then the positives
    risks: np.ndarray  # [BANDS]: the sum of the rows' predicted risks
    variances: np.ndarray  # [2, BANDS]: of the noise on each count

    @staticmethod
    def of_rows(risks: np.ndarray, positive: np.ndarray) -> "Bands":
        """The exact counts of rows with these risks [rows] and outcomes [rows]."""
        band = np.searchsorted(EDGES[1:-1], risks, side="right")
        counts = np.bincount(BANDS * positive + band, minlength=2 * BANDS).reshape(2, BANDS)
        return Bands(counts, np.bincount(band, risks, BANDS), np.zeros((2, BANDS)))

    def reliability(self) -> Table:
        """The mean predicted risk and the observed rate, in groups of neighbouring bands with enough rows."""
        # An interval is widest for a rate of 0 or 1, and has to pass for those too.
        starts = group_starts(self.counts.sum(0), self.variances.max(0), NORMAL_95 / WIDEST_FOR_A_SHARE)
        counts, risks, variances = (
            np.add.reduceat(each, starts, axis=-1) for each in (self.counts, self.risks, self.variances)
        )
        rows, low, high = counts.sum(0), EDGES[starts], EDGES[[*starts[1:], BANDS]]
        table = records(
            low=low,
            high=high,
            rows=rows.round(),
            predicted=ratio(risks, rows).clip(low, high),
            **_share("observed", counts[1], counts[0], variances[1], variances[0]),
        )
        return [group for group in table if group["observed"] is not None]

    def by_threshold(self) -> Table:
        """What follows from flagging the rows whose risk is at least each of THRESHOLDS."""
        found = rates_at_cuts(self.counts, self.variances)
        return records(
            threshold=THRESHOLDS, **{name: values[1 : len(THRESHOLDS) + 1] for name, values in found.items()}
        )


def rates_at_cuts(counts: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
    """Rates [bins] of flagging each bin and those above it, from counts [2, bins] and their variances."""
    both = np.stack([counts, variances])
    below = both.cumsum(-1) - both
    (false, true), (false_noise, true_noise) = both.sum(-1, keepdims=True) - below
    (cleared, missed), (cleared_noise, missed_noise) = below
    return {
        **_share("flagged", true + false, cleared + missed, true_noise + false_noise, below[1].sum(0)),
        **_share("sensitivity", true, missed, true_noise, missed_noise),
        **_share("specificity", cleared, false, cleared_noise, false_noise),
        **_share("precision", true, false, true_noise, false_noise),
        **_share("negative_predictive_value", cleared, missed, cleared_noise, missed_noise),
    }


def group_starts(rows: np.ndarray, variances: np.ndarray, deviations: float) -> list[int]:
    """The first bin of each group of neighbours that has enough rows, and that many deviations of noise.

    Bins that are left over at the end join the last group.
    """
    starts = [0]
    for end in range(1, len(rows) + 1):
        needed = deviations * np.sqrt(variances[starts[-1] : end].sum())
        if rows[starts[-1] : end].sum() >= max(needed, FEWEST_ROWS_IN_A_GROUP):
            starts.append(end)
    return starts[:-1] or [0]


def _share(name: str, part: Any, rest: Any, part_variance: Any, rest_variance: Any) -> dict[str, np.ndarray]:
    """part / (part + rest) under `name`, or NaN, and with noise its interval by the delta method."""
    whole = part + rest
    share = ratio(part, whole).clip(0, 1)
    if not np.any(part_variance + rest_variance):
        return {name: share}
    interval = NORMAL_95 * ratio(np.sqrt((1 - share) ** 2 * part_variance + share**2 * rest_variance), whole)
    clear = (interval <= WIDEST_FOR_A_SHARE) & (whole > CLEAR * np.sqrt(part_variance + rest_variance))
    return {name: np.where(clear, share, np.nan), f"{name}_interval": np.where(clear, interval, np.nan)}
