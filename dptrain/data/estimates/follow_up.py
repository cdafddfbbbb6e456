"""What a table's dataset.time gives a run before training: intervals of time, and a baseline hazard.

Privacy: the rows are only passed on. The intervals come from dataset.bounds, or else from the noised
histograms of scales.py, which spend `share`. The life table over those intervals spends a further half of
`share`. `FollowUp.unknown` tells the caller this total beforehand, in multiples of `share`.
"""

from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context

import numpy as np

from dptrain.data.baseline import Baseline
from dptrain.data.encoding import Encoding
from dptrain.data.estimates import scales
from dptrain.data.estimates.life_table import noised_baseline
from dptrain.data.records.label_columns import TargetScales
from dptrain.errors import DptrainError
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

# The intervals end at these quantiles of the times. Early ones are short, since hazards change most there.
_LEVELS = np.array([0.04, 0.1, 0.2, 0.35, 0.55, 0.75, 0.98])
_LIFE_TABLE = 0.5  # the life table's budget, as a multiple of that for one target's scale


@dataclass(frozen=True)
class FollowUp(TargetScales):
    """Takes the place of the targets' scales. `bounds` has one entry, which is the time column's."""

    def __post_init__(self) -> None:
        if self.bounds[0] and self.bounds[0][0] < 0:
            raise DptrainError("dataset.bounds: the range of dataset.time cannot begin below 0")

    @property
    def unknown(self) -> float:
        """The shares that `fit` spends: on the life table, and on the times' range unless it is declared."""
        return super().unknown + _LIFE_TABLE

    def fit(
        self,
        encoding: Encoding,
        labels: np.ndarray,
        weights: np.ndarray,
        statistics: Statistics | None,
        share: float,
    ) -> Encoding:
        """`encoding` with the baseline hazard.

        `labels` are each row's event and time [rows, 2]. The `weights` [rows] of a unit's rows sum to 1.
        """
        edges = self._edges(labels[:, 1], weights, statistics, share)
        if statistics is None:  # a public guess, by which half have had the event at the end
            baseline = Baseline(edges.tolist(), (np.log(2) * np.diff(edges) / edges[-1]).tolist())
        else:
            no_owners = np.zeros(0, np.int64)  # a tally's sums need only the weights
            tally = Tally(statistics, weights, no_owners, share * _LIFE_TABLE)
            baseline = noised_baseline(labels, edges, tally)
        return replace(encoding, baseline=baseline)

    def reuse(self, encoding: Encoding, earlier: Encoding) -> Encoding:
        """`encoding` with the baseline hazard of an earlier run."""
        if earlier.baseline is None:
            raise DptrainError("model.weights: that run did not predict the time to an event")
        return replace(encoding, baseline=earlier.baseline)

    def _edges(
        self, times: np.ndarray, weights: np.ndarray, statistics: Statistics | None, share: float
    ) -> np.ndarray:
        """The intervals' edges. They are rounded, so that whole months or years fall at an interval's end."""
        if self.bounds[0]:
            low, end = self.bounds[0]
            inner = low + (end - low) * _LEVELS[:-1]
        else:
            quantiles = _noised_quantiles(times, weights, statistics, share)
            inner = quantiles[:-1]
            end = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(quantiles[-1]))
        rounded = {float(f"{edge:.2g}") for edge in inner}
        # The last interval's rate goes on past the end, so it must not be that of a sliver.
        return np.array([0.0, *sorted(edge for edge in rounded if 0 < edge < 0.9 * end), end])


def _noised_quantiles(
    times: np.ndarray, weights: np.ndarray, statistics: Statistics | None, share: float
) -> np.ndarray:
    """The times' quantiles at _LEVELS, of which the last is positive."""
    if statistics is not None:
        distribution = scales.estimate(times, weights, statistics, share, certain=True)
        if distribution is not None:
            quantiles = distribution.quantiles(_LEVELS)
            if quantiles[-1] > 0:
                return quantiles
    raise DptrainError(
        "the range of dataset.time cannot be estimated from these rows within "
        "dataset.statistics_share: give it in dataset.bounds, as in {days:[0,3650]}"
    )
