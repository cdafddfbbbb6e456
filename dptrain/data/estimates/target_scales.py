"""The shift and the scale of each regression target, which are declared or estimated with noise."""

from dataclasses import dataclass, replace

import numpy as np

from dptrain.data.encoding import Encoding
from dptrain.data.estimates import scales
from dptrain.errors import DptrainError
from dptrain.privacy.statistics import Statistics


def centre_and_scale(bounds: tuple[float, float]) -> tuple[float, float]:
    """What takes a declared range to that from -2 to 2."""
    low, high = bounds
    return (low + high) / 2, (high - low) / 4


def share_of_a_portion(portions: float) -> float:
    """The share of the statistics budget that each of so many portions gets."""
    if portions == 0:
        return 0.0
    return (1 - 1e-9) / portions  # the margin keeps rounding from taking the sum past 1


@dataclass(frozen=True)
class TargetScales:
    """For each regression target, its declared bounds or None. Empty under other objectives."""

    bounds: list[tuple[float, float] | None]

    @property
    def unknown(self) -> float:
        """The number of targets without declared bounds, whose scale has to be estimated."""
        return self.bounds.count(None)

    def fit(
        self,
        encoding: Encoding,
        labels: np.ndarray,
        weights: np.ndarray,
        statistics: Statistics | None,
        share: float,
    ) -> Encoding:
        """`encoding` with the targets' shifts and scales. Each unknown one spends `share` of the budget.

        `labels` is [training rows, targets], and the `weights` of each unit's rows sum to 1.
        """
        if not self.bounds:
            return encoding
        pairs = []
        for at, (name, bounds) in enumerate(zip(encoding.outputs, self.bounds, strict=True)):
            if bounds:
                pairs.append(centre_and_scale(bounds))
                continue
            spread = None
            if statistics:
                spread = scales.estimate(labels[:, at], weights, statistics, share, certain=True)
            if spread is None:
                raise DptrainError(
                    f"the scale of the target {name!r} cannot be estimated from these rows within "
                    "dataset.statistics_share: give its range in dataset.bounds"
                )
            pairs.append(spread.centre_and_scale())
        shift, scale = zip(*pairs, strict=True)
        return replace(encoding, target_shift=list(shift), target_scale=list(scale))

    def reuse(self, encoding: Encoding, earlier: Encoding) -> Encoding:
        """`encoding` with the shifts and scales of an earlier run, which must have the same targets."""
        if not self.bounds:
            return encoding
        if earlier.outputs != encoding.outputs or earlier.target_scale is None:
            raise DptrainError(
                "model.weights: that run did not predict these quantities, so its scales do not fit"
            )
        return replace(encoding, target_shift=earlier.target_shift, target_scale=earlier.target_scale)
