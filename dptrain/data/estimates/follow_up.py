"""What a table's dataset.time gives a run before training: intervals of time, and a baseline hazard."""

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
_LIFE_TABLE = 0.5  # its budget, where the scale of a target has 1


@dataclass(frozen=True)
class FollowUp(TargetScales):
    """Takes the place of the targets' scales. `bounds` has one entry, which is the time column's."""

    def __post_init__(self) -> None:
        if self.bounds[0] and self.bounds[0][0] < 0:
            raise DptrainError("dataset.bounds: the range of dataset.time cannot begin below 0")

    @property
    def unknown(self) -> float:
        """What is to be estimated, in targets: the life table, and the times' range unless it is declared."""
        return super().unknown + _LIFE_TABLE

    def fit(
        self,
        encoding: Encoding,
        labels: np.ndarray,
        weights: np.ndarray,
        statistics: Statistics | None,
        share: float,
    ) -> Encoding:
        """`encoding` with the baseline hazard, from each row's event and time [rows, 2]."""
        edges = self._edges(labels[:, 1], weights, statistics, share)
        if statistics is None:  # a public guess, by which half have had the event at the end
            baseline = Baseline(edges.tolist(), (np.log(2) * np.diff(edges) / edges[-1]).tolist())
        else:  # sums need the rows' weights, but not their owners
            tally = Tally(statistics, weights, np.zeros(0, np.int64), share * _LIFE_TABLE)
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
            found = scales.estimate(times, weights, statistics, share, certain=True) if statistics else None
            if found is None or not (quantiles := found.quantiles(_LEVELS))[-1] > 0:
                raise DptrainError(
                    "the range of dataset.time cannot be estimated from these rows within "
                    "dataset.statistics_share: give it in dataset.bounds, as in {days:[0,3650]}"
                )
            inner = quantiles[:-1]
            end = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(quantiles[-1]))
        rounded = {float(f"{edge:.2g}") for edge in inner}
        # The last interval's rate goes on past the end, so it must not be that of a sliver.
        return np.array([0.0, *sorted(edge for edge in rounded if 0 < edge < 0.9 * end), end])
