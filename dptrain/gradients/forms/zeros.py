"""Gradients that are zero, wholly or in part."""

from dataclasses import dataclass
from types import EllipsisType

import torch
from torch import Tensor

from dptrain.privacy.contribution import UnitGradients


@dataclass
class Zero:
    """The gradients of a parameter that the model did not use."""

    units: int
    parameter: Tensor
    nbytes = 0

    def dense(self) -> Tensor:
        """Zeros [units, *parameter shape]."""
        return self.parameter.new_zeros(self.units, *self.parameter.shape)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """Zeros [units], whatever the mask."""
        return self.parameter.new_zeros(self.units)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add nothing. The parameter still gets its noise."""


@dataclass
class Sliced:
    """Gradients that are zero outside some slices of the parameter's last axes."""

    inside: UnitGradients
    index: tuple[EllipsisType | slice, ...]  # (..., a slice for each of those axes)
    shape: torch.Size

    @property
    def nbytes(self) -> int:
        """The bytes held for the slices; the zeros around them take none."""
        return self.inside.nbytes

    def dense(self) -> Tensor:
        """[units, *shape], with zeros outside the slices."""
        inside = self.inside.dense()
        whole = inside.new_zeros(len(inside), *self.shape)
        whole[self.index] = inside
        return whole

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms within the slices, under the same slices of `mask`."""
        return self.inside.squared_norms(None if mask is None else mask[self.index])

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to the slices of `total`."""
        self.inside.add_to(total[self.index], weights)
