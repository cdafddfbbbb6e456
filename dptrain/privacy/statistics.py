"""Statistics of the rows: noised and paid for from the run's budget, or exact where they are public."""

import math

import numpy as np
import scipy

from dptrain.privacy import host_noise
from dptrain.privacy.inverse_cdf import GAUSSIAN
from dptrain.privacy.randomness import Keystream


class Statistics:
    """Gaussian releases that together are one Gaussian mechanism at `multiplier`, which the plan charges.

    A release with share r gets multiplier / sqrt(r), so shares that sum to 1 compose to `multiplier`
    (Dong, Roth and Su 2022, Corollary 3.3). A query may depend on earlier answers.
    A multiplier of 0 gives exact answers, for runs that are not private. `failure` is the chance, which is
    charged too, that names which are selected by these releases include one that a single unit has.
    """

    def __init__(self, multiplier: float, stream: Keystream, failure: float = 0.0) -> None:
        self.failure = failure
        self._multiplier = multiplier
        self._stream = stream
        self._spent = 0.0

    def deviation(self, sensitivity: float, share: float) -> float:
        """The standard deviation of the noise that `release` adds for this sensitivity and budget share."""
        return self._multiplier * sensitivity / math.sqrt(share)

    def threshold(self, share: float, most: int) -> float:
        """The noised count that a name must pass, in a release of that share with `most` names a unit.

        A name that one unit alone has starts from 1 or less, so only the noise can lift it past this. By a
        union bound, the chance that any of that unit's names passes is within that share of `failure`.
        """
        chance_per_name = self.failure * share / most
        deviations_above = -float(scipy.special.ndtri(chance_per_name))
        return 1 + self.deviation(1.0, share) * deviations_above

    def release(self, values: np.ndarray, sensitivity: float, share: float) -> np.ndarray:
        """`values` plus noise. Adding or removing one unit must move them by at most `sensitivity` in L2."""
        if not 0 < share <= 1 + 1e-12 - self._spent:
            raise RuntimeError(f"a share of {share} was asked for with {1 - self._spent} of the budget left")
        self._spent += share
        noise = host_noise.draw(values.size, GAUSSIAN, self._stream).reshape(values.shape)
        return values + self.deviation(sensitivity, share) * noise


class PublicFacts(Statistics):
    """Answers about facts that were declared public. They have no noise, and so give no privacy."""

    def __init__(self) -> None:
        super().__init__(0.0, Keystream(bytes(32), "no noise"))

    def threshold(self, share: float, most: int) -> float:
        """0: every name that some unit has passes."""
        return 0.0


class Rehearsal(Statistics):
    """For the owner's check: what the releases would give if the noise went against them.

    Its answers are exact, less `margin` standard deviations. They give no privacy, and are never saved.
    """

    def __init__(self, multiplier: float, failure: float, margin: float) -> None:
        super().__init__(multiplier, Keystream(bytes(32), "no noise"), failure)
        self._margin = margin

    def release(self, values: np.ndarray, sensitivity: float, share: float) -> np.ndarray:
        """`values`, each moved towards 0 by the margin."""
        margin = self._margin * self.deviation(sensitivity, share)
        return values - np.clip(values, -margin, margin)
