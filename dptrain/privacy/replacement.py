"""The guarantee for replacing one unit by another, which still holds where the exact count is published."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import Charge, failure_chance

_LARGEST = 300.0  # past this, the delta that is needed is too small to compute with


def replacement_epsilon(charges: Sequence[Charge], delta: float) -> float:
    """An upper bound on epsilon at `delta`, for datasets of one size that differ in one unit.

    To replace a unit is to take one out and to put one in. If each of these is (e, d)-private, the two are
    (2 e, (1 + exp(e)) d)-private, by group privacy. So e is guessed, and the guess is then checked.

    A selection of names fails if it publishes one of the new unit's own. Short of that, both datasets select
    among the names of the units that they share, so the failure counts once and outside the group's factor.
    """
    failure = failure_chance(charges)
    if failure >= delta:
        return math.inf
    charges = [replace(charge, failure=0.0) for charge in charges]
    delta -= failure
    epsilon = spent(charges, delta).epsilon
    while epsilon < _LARGEST:
        # Any guess is sound, since it is checked. This one is usually just large enough.
        guess = 1.1 * epsilon + 0.05 * min(epsilon, 20) ** 1.5 + 0.01
        epsilon = spent(charges, delta / (1 + math.exp(guess))).epsilon
        if epsilon <= guess:
            return 2 * epsilon - math.log1p(-failure)
    return math.inf
