"""Per-unit gradients in factored forms, whose norms and weighted sums cost less than the full tensors."""

import math
from dataclasses import dataclass
from functools import reduce
from types import EllipsisType

import torch
from torch import Tensor

from dptrain.privacy.contribution import Dense, UnitGradients, row_norms

# Writing out one coordinate of a unit's gradient and reading it back costs about this many multiply-adds.
_COST_OF_MEMORY = 40


@dataclass
class Zero:
    """The gradients of a parameter that the model did not use."""

    units: int
    like: Tensor
    nbytes = 0

    def dense(self) -> Tensor:
        """Zeros [units, *parameter shape]."""
        return self.like.new_zeros(self.units, *self.like.shape)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """Zeros [units], whatever the mask."""
        return self.like.new_zeros(self.units)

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


@dataclass
class Outer:
    """Gradients kept as a sum over positions of outer products of the output gradient and the input.

    Linear and convolution layers have this form.
    """

    inputs: Tensor  # [units, groups, positions, in]; the in axis is the parameter's (kernel..., channel)
    outputs: Tensor  # [units, groups, positions, out]
    shape: torch.Size  # the parameter's: [groups x out, channels, kernel...]
    _materialised: Dense | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of the two factors."""
        return self.inputs.nbytes + self.outputs.nbytes

    def dense(self) -> Tensor:
        """[units, *shape]: the factors multiplied out."""
        # Cached, so that `add_to` sums exactly the numbers whose norm was taken.
        self._materialised = self._materialised or Dense(
            as_parameter(self.outputs.mT @ self.inputs, self.shape)
        )
        return self._materialised.values

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms, computed from the factors.

        With a mask and more than one position or group, the gradients are written out instead.
        """
        a, g = self.inputs, self.outputs
        if a.shape[1:3] == (1, 1):
            if mask is None:
                return _with_underflow_margin(row_norms(a, 2).square(), a) * _with_underflow_margin(
                    row_norms(g, 2).square(), g
                )
            squares = (_with_underflow_margin(factor[:, 0, 0].square()) for factor in (g, a))
            return (next(squares) @ mask.movedim(1, -1).flatten(1)).mul_(next(squares)).sum(1)
        if mask is not None:
            return Dense(self.dense()).squared_norms(mask)
        # |sum_t g_t a_t'|^2 = sum_st (a_s . a_t)(g_s . g_t) (Li et al. 2022).
        gram_a, gram_g = a @ a.mT, g @ g.mT
        lengths = (
            _with_underflow_margin(gram_a.diagonal(0, 2, 3), a)
            * _with_underflow_margin(gram_g.diagonal(0, 2, 3), g)
        ).sqrt()
        # Nearly opposite positions cancel and leave only rounding error, whose size is relative to the sum of
        # the positions' norms. Without this allowance such a unit would get a norm near 0 and go unclipped.
        rounding = torch.finfo(a.dtype).eps * 2 * (math.sqrt(a.shape[3]) + math.sqrt(g.shape[3]))
        allowance = rounding * lengths.sum(2).square()
        return ((gram_a * gram_g).sum(3).sum(2).abs() + allowance).sum(1)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`, using the result of `dense` if there is one."""
        if self._materialised:
            self._materialised.add_to(total, weights)
            return
        factors = [self.inputs, self.outputs]
        narrower = int(self.outputs.shape[3] <= self.inputs.shape[3])
        factors[narrower] = factors[narrower] * weights.view(-1, 1, 1, 1)
        # Each factor becomes [groups, units x positions, width]. Values that are not finite are zeroed,
        # because a weight of 0 times NaN would be NaN.
        a, g = (factor.nan_to_num_(0.0, 0.0, 0.0).transpose(0, 1).flatten(1, 2) for factor in factors)
        target = total.movedim(1, -1)
        if target.is_contiguous() and len(a) == 1:
            target.view(len(target), -1).addmm_(g[0].T, a[0])
        else:
            target += (g.mT @ a).view(target.shape)


class Lookup:
    """An embedding table's gradients, kept as only the rows of the table that each unit used."""

    def __init__(self, ids: Tensor, gradients: Tensor, shape: torch.Size) -> None:
        """`ids` are [units, positions] and `gradients` [units, positions, width]. Repeated ids are summed."""
        ordered, order = ids.sort(1)
        ranks = (ordered != ordered.roll(1, 1)).cumsum(1)
        slots = torch.empty_like(ids).scatter_(1, order, ranks - ranks[:, :1])
        self._ids = torch.zeros_like(ids).scatter_(1, slots, ids)
        self._rows = torch.zeros_like(gradients).scatter_add_(
            1, slots[..., None].expand_as(gradients), gradients
        )
        self._shape = shape
        self.nbytes = self._rows.nbytes

    def dense(self) -> Tensor:
        """[units, table rows, width], with zeros in the rows that a unit did not use."""
        zeros = self._rows.new_zeros(len(self._ids), *self._shape)
        return zeros.scatter_add_(1, self._ids[..., None].expand_as(self._rows), self._rows)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms over the rows that each unit used."""
        return row_norms(self._rows if mask is None else self._rows * mask[self._ids], 2).square()

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add each unit's weighted rows to the same rows of `total`."""
        weighted = (self._rows * weights.view(-1, 1, 1)).nan_to_num_(0.0, 0.0, 0.0)
        total.index_add_(0, self._ids.flatten(), weighted.flatten(0, 1))


def gram_is_cheaper(positions: int, width_in: int, width_out: int) -> bool:
    """Whether an Outer's norms cost less from Gram matrices of its factors than from the full gradient."""
    return positions == 1 or positions**2 * (width_in + width_out) < _COST_OF_MEMORY * width_in * width_out


def as_parameter(products: Tensor, shape: torch.Size) -> Tensor:
    """[units, groups, out, in] as [units, *shape], without a copy."""
    return products.view(len(products), shape[0], *shape[2:], shape[1]).movedim(-1, 2)


def combine(uses: list[UnitGradients]) -> UnitGradients:
    """The total gradient of a parameter over all its uses, in the cheapest form. It is clipped as one."""
    outers = [use for use in uses if isinstance(use, Outer) and use.inputs.shape[1] == 1]
    if len(uses) > 1 and len(outers) == len(uses):
        inputs, outputs = torch.cat([o.inputs for o in outers], 2), torch.cat([o.outputs for o in outers], 2)
        uses = [Outer(inputs, outputs, outers[0].shape)]
    if len(uses) > 1:
        return Dense(reduce(torch.add, (use.dense() for use in uses)))
    only = uses[0]
    if isinstance(only, Outer) and not gram_is_cheaper(
        only.inputs.shape[2], only.inputs.shape[3], only.outputs.shape[3]
    ):
        return Dense(only.dense())
    return only


def _with_underflow_margin(squares: Tensor, summed: Tensor | None = None) -> Tensor:
    """`squares` plus the most that underflow could have lost, which matters if the other factor is huge.

    If each of them is a sum over the last axis of `summed`, the margin is counted once for each term.
    """
    return squares + torch.finfo(squares.dtype).tiny * (1 if summed is None else summed.shape[-1])
