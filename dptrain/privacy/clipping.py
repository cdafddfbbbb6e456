"""Clipping rules. Each holds every unit's contribution within a bound, which is thus its sensitivity.

Norms are L2 (order 2), or L1 (order 1) under Laplace noise, and are taken over the coordinates that
a public mask keeps. The other coordinates are never released.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor

from dptrain.errors import SettingError
from dptrain.privacy.contribution import Dense, UnitGradients, row_norms

# For each parameter, 1 at the coordinates that are released and 0 at the others; None releases all.
Masks = Sequence[Tensor | None]
# The range of an adaptive bound. Its square neither overflows nor vanishes in float32.
_LOWEST_BOUND = 1e-6
_HIGHEST_BOUND = 1e9


@dataclass(frozen=True)
class Space:
    """The public facts about the gradients that a rule may use."""

    order: int  # of the norm: 2, or 1 under Laplace noise
    names: tuple[str, ...]  # of the trainable parameters
    coordinates: int  # how many are released in a step
    device: torch.device


@dataclass(frozen=True)
class Clipped:
    """Unit u contributes weights[k, u] x gradients[k][u] to parameter k."""

    gradients: list[UnitGradients]
    weights: Tensor  # [parameters, units]
    norms: Tensor  # [units]: the norm of each unit's whole gradient, before it was clipped

    def add_to(self, sums: list[Tensor], parameters: slice = slice(None)) -> None:
        """Add the units' contributions to `sums`, which has one tensor for each of those `parameters`."""
        of_parameters = self.weights.unbind()[parameters]
        for gradient, weights, total in zip(self.gradients[parameters], of_parameters, sums, strict=True):
            gradient.add_to(total, weights)


@dataclass(frozen=True)
class Rule(ABC):
    """A clipping rule. Its fields are the keys of its file in conf/clip/.

    A rule promises that no unit's contribution has a norm above the bound, whatever its gradient holds, and
    that it depends on no other unit. tests/privacy/test_contract.py tries every rule on hostile units.
    """

    name: ClassVar[str]
    writes_out: ClassVar[bool] = False  # whether it needs each unit's gradient in full, which takes memory
    norm: float = 1.0

    def bound(self, space: Space) -> float:
        """The largest norm that one unit's contribution can have."""
        return self.norm

    @abstractmethod
    def clip(self, gradients: list[UnitGradients], masks: Masks, bound: Tensor, space: Space) -> Clipped:
        """Each unit's contribution to the sum.

        Args:
            gradients: one entry for each parameter, with the gradients of all the units of a chunk.
            masks: for each parameter, the coordinates that count towards the norm.
            bound: a scalar on the device. It is `self.bound(space)`, unless the bound adapts.
            space: the public facts about the gradients.
        """


@dataclass(frozen=True)
class Global(Rule):
    """g x min(1, C / |g|) (Abadi et al. 2016)."""

    name = "global"

    def clip(self, gradients: list[UnitGradients], masks: Masks, bound: Tensor, space: Space) -> Clipped:
        """Scale down the units whose norm is above the bound."""
        norms = _norms(gradients, masks, space.order)
        return _weighted(gradients, (bound / norms).clamp(max=1), norms)


@dataclass(frozen=True)
class Adaptive(Global):
    """Global clipping at a bound that follows a quantile of the norms (Andrew et al. 2021)."""

    name = "adaptive"
    quantile: float = 0.5
    update: str = "geometric"
    rate: float = 0.2
    count_share: float = 0.05

    def centred_count(self, norms: Tensor, bound: Tensor) -> Tensor:
        """The sum of +1/2 for each unit within the bound, and -1/2 for each above it.

        A plain count of the unclipped units would have a sensitivity of 1. This one has 1/2.
        """
        return torch.where(norms.isfinite(), (norms <= bound).float() - 0.5, 0.0).sum()

    def next_bound(self, bound: Tensor, noised_mean: Tensor) -> Tensor:
        """The next step's bound. `noised_mean` is the noised count over the expected number of units."""
        unclipped_share = 0.5 + noised_mean
        change = -self.rate * (unclipped_share - self.quantile)
        moved = bound * change.exp() if self.update == "geometric" else bound + change
        return moved.clamp(_LOWEST_BOUND, _HIGHEST_BOUND)


@dataclass(frozen=True)
class Automatic(Rule):
    """C x g / (|g| + stability) (Bu et al. 2023)."""

    name = "automatic"
    stability: float = 0.01

    def clip(self, gradients: list[UnitGradients], masks: Masks, bound: Tensor, space: Space) -> Clipped:
        """Scale every unit to just under the bound."""
        norms = _norms(gradients, masks, space.order)
        return _weighted(gradients, bound / (norms + self.stability), norms)


@dataclass(frozen=True)
class PerLayer(Rule):
    """Tensor k is clipped to C_k (McMahan et al. 2018)."""

    name = "per_layer"
    bounds: dict[str, float] | None = None

    def bound(self, space: Space) -> float:
        """The norm of the vector of all the C_k, which a unit reaches if every tensor is clipped."""
        whole_bound, _ = self._bounds(space)
        return whole_bound

    def clip(self, gradients: list[UnitGradients], masks: Masks, bound: Tensor, space: Space) -> Clipped:
        """Scale down each tensor of each unit whose norm is above that tensor's bound."""
        _, shares = self._bounds(space)
        powers = _powers_of_norms(gradients, masks, space.order)
        tensor_norms = _root(powers, space.order)
        norms = _root(powers.sum(0), space.order)
        return _weighted(gradients, (bound * shares / tensor_norms).clamp(max=1), norms)

    def _bounds(self, space: Space) -> tuple[float, Tensor]:
        patterns = tuple((self.bounds or {}).items())  # a tuple, since the cache must hash it
        return _layer_bounds(self.norm, patterns, space)


@dataclass(frozen=True)
class Value(Rule):
    """Each of d coordinates is clamped to [-v, v]."""

    name = "value"
    writes_out = True
    value: float | None = None

    def bound(self, space: Space) -> float:
        """The norm of that box's corner: v sqrt(d), or v d in L1."""
        return self._limit(space) * space.coordinates ** (1 / space.order)

    def clip(self, gradients: list[UnitGradients], masks: Masks, bound: Tensor, space: Space) -> Clipped:
        """Clamp every coordinate."""
        written = [gradient.dense() for gradient in gradients]
        limit = self._limit(space)
        norms = _norms([Dense(values) for values in written], masks, space.order)
        clamped: list[UnitGradients] = [Dense(values.clamp_(-limit, limit)) for values in written]
        return _weighted(clamped, torch.ones_like(norms), norms)

    def _limit(self, space: Space) -> float:
        """v. Unless it is given, it is the value at which the box's corner has the norm `norm`."""
        if self.value:
            return self.value
        return self.norm / space.coordinates ** (1 / space.order)


@dataclass(frozen=True)
class Unclipped(Rule):
    """No bound, so no guarantee. The plan refuses to add noise to it."""

    name = "none"

    def bound(self, space: Space) -> float:
        """Infinity."""
        return math.inf

    def clip(self, gradients: list[UnitGradients], masks: Masks, bound: Tensor, space: Space) -> Clipped:
        """Leave every finite unit as it is."""
        norms = _norms(gradients, masks, order=2)
        return _weighted(gradients, torch.ones_like(norms), norms)


RULES: dict[str, type[Rule]] = {
    rule.name: rule for rule in (Global, Adaptive, Automatic, PerLayer, Value, Unclipped)
}


@lru_cache(maxsize=8)
def _layer_bounds(norm: float, patterns: tuple[tuple[str, float], ...], space: Space) -> tuple[float, Tensor]:
    """The whole gradient's bound, and each tensor's C_k over that bound as [parameters, 1]."""
    given = dict(patterns)
    names = space.names
    matches = [next((pattern for pattern in given if fnmatchcase(name, pattern)), None) for name in names]
    for pattern in given:
        if pattern not in matches:
            raise SettingError(
                f"clip.bounds: {pattern!r} is the first match of no trainable parameter; "
                f"their names are like {', '.join(names[:4])}"
            )
    even = norm / len(names) ** (1 / space.order)  # if every tensor has this bound, the whole has `norm`
    bounds = torch.tensor([even if match is None else given[match] for match in matches], dtype=torch.float64)
    whole_bound = float(torch.linalg.vector_norm(bounds, space.order))
    return whole_bound, (bounds / whole_bound).float()[:, None].to(space.device)


def _norms(gradients: list[UnitGradients], masks: Masks, order: int) -> Tensor:
    """[units]: the norm of each unit's whole gradient."""
    return _root(_powers_of_norms(gradients, masks, order).sum(0), order)


def _powers_of_norms(gradients: list[UnitGradients], masks: Masks, order: int) -> Tensor:
    """[parameters, units]: each parameter's norms to the power of `order`, in which they add up."""
    pairs = zip(gradients, masks, strict=True)
    if order == 2:
        return torch.stack([gradient.squared_norms(mask) for gradient, mask in pairs])
    return torch.stack([_l1_norms(gradient, mask) for gradient, mask in pairs])


def _root(powers: Tensor, order: int) -> Tensor:
    return powers.sqrt() if order == 2 else powers


def _l1_norms(gradient: UnitGradients, mask: Tensor | None) -> Tensor:
    values = gradient.dense() if mask is None else gradient.dense() * mask
    return row_norms(values, order=1)


def _weighted(gradients: list[UnitGradients], weights: Tensor, norms: Tensor) -> Clipped:
    """The contributions at these weights, which are [units] or [parameters, units].

    A unit whose norm is not finite gets a weight of 0 for every parameter. Its NaN would otherwise pass
    through the noise, and show that the unit was in the batch.
    """
    weights = torch.where(norms < math.inf, weights, 0.0)  # A NaN is not less than anything.
    return Clipped(gradients, weights.expand(len(gradients), -1), norms)
