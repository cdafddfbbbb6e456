"""Gradients that are sums of outer products, as those of linear and convolution layers are.

As in the literature, `a` stands for a layer's inputs (activations) and `g` for the gradients of its outputs.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from dptrain.gradients.forms.rounded import Rounded
from dptrain.gradients.products import (
    LONGEST_16_BIT_SUM,
    TWO_PARTS_ERROR,
    add_product,
    gram,
    in_two_parts,
    is_16_bit,
    product,
)
from dptrain.privacy.contribution import Dense, row_norms, summable

# Writing out one coordinate of a unit's gradient and reading it back costs about this many multiply-adds.
COST_OF_MEMORY = 40


@dataclass
class Outer:
    """Gradients kept as a sum over positions of outer products of the output gradient and the input.

    Linear and convolution layers have this form. The factors have one type. If it has 16 bits, the norms and
    the sums are float32 all the same.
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
        if self._materialised is None:
            self._materialised = Dense(as_parameter(product(self.outputs.mT, self.inputs), self.shape))
        return self._materialised.values

    def written_out(self) -> Dense | Rounded:
        """The factors multiplied out, as a form of its own. Factors of bfloat16 give one of bfloat16."""
        if self.inputs.dtype != torch.bfloat16:  # float16 would overflow
            return Dense(as_parameter(product(self.outputs.mT, self.inputs), self.shape))
        return Rounded(as_parameter(self.outputs.mT @ self.inputs, self.shape).movedim(2, -1))

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms, computed from the factors.

        With a mask and more than one position or group, the gradients are written out instead.
        """
        if self.inputs.shape[1:3] == (1, 1):
            squares = self._norms_at_one_position(mask)
            return squares.mul_(1 + self.rounding) if is_16_bit(self.inputs) else squares
        if mask is not None:
            return Dense(self.dense()).squared_norms(mask)
        return self.gram_norms()

    def _norms_at_one_position(self, mask: Tensor | None) -> Tensor:
        """[units]: |g a'|^2 = |a|^2 |g|^2, or under a mask m, the sum over i and j of g_i^2 m_ij a_j^2."""
        a = widened(self.inputs)
        g = widened(self.outputs)
        if mask is None:
            squares_a = with_underflow_margin(row_norms(a.flatten(1), order=2).square_(), terms=a.shape[3])
            squares_g = with_underflow_margin(row_norms(g.flatten(1), order=2).square_(), terms=g.shape[3])
            return squares_a.mul_(squares_g)
        masked_g = with_underflow_margin(g[:, 0, 0].square()) @ mask.movedim(1, -1).flatten(1)
        return masked_g.mul_(with_underflow_margin(a[:, 0, 0].square())).sum(1)

    def gram_norms(self, pairs: Tensor | None = None) -> Tensor:
        """[units]: |sum_t g_t a_t'|^2 = sum_st (a_s . a_t)(g_s . g_t) (Li et al. 2022).

        `pairs` [units, 1, positions, positions] restricts the sum to some s and t.
        """
        a = self.inputs
        g = self.outputs
        gram_a = gram(a)
        gram_g = gram(g)
        squares_a = with_underflow_margin(gram_a.diagonal(0, 2, 3), terms=a.shape[3])
        squares_g = with_underflow_margin(gram_g.diagonal(0, 2, 3), terms=g.shape[3])
        largest_norms = squares_a.mul_(squares_g).sqrt_().sum(2)
        terms = gram_a.mul_(gram_g)
        if pairs is not None:
            terms.mul_(pairs)
        # Nearly opposite positions cancel and leave only rounding error, whose size is relative to the sum of
        # the positions' norms. Without this allowance such a unit would get a norm near 0 and go unclipped.
        by_group = terms.sum(3).sum(2).abs_().addcmul_(largest_norms, largest_norms, value=self.rounding)
        return by_group[:, 0] if by_group.shape[1] == 1 else by_group.sum(1)

    @property
    def rounding(self) -> float:
        """The error of an inner product of two positions' gradients, over the product of their norms."""
        return rounding_of(self.inputs.dtype, self.inputs.shape[3], self.outputs.shape[3])

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`, using the result of `dense` if there is one."""
        if self._materialised is not None:
            self._materialised.add_to(total, weights)
            return
        for sign, g, a in weighted_factors(self.outputs, self.inputs, weights):
            _add_outer_products(total, g, a, sign)


def weighted_factors(g: Tensor, a: Tensor, weights: Tensor) -> list[tuple[int, Tensor, Tensor]]:
    """Terms (sign, g, a) whose outer products add up to each unit's gradient times its weight.

    The factors are [units, ..., width]. Those of bfloat16 give two terms, since one would be off by up to
    0.4% of each position's gradient, which is far more of the unit's norm where the positions cancel.
    """
    g = summable(g, weights)
    a = summable(a, weights)
    if g.dtype == torch.float16:  # whose range is too narrow for a factor times its weight
        g = g.float()
        a = a.float()
    # Either factor can take the weights, and the narrower one costs less.
    if g.shape[-1] <= a.shape[-1]:
        return [(sign, part, a) for sign, part in _weighted(g, weights)]
    return [(sign, g, part) for sign, part in _weighted(a, weights)]


def _weighted(factor: Tensor, weights: Tensor) -> list[tuple[int, Tensor]]:
    weights = weights.view(-1, *[1] * (factor.ndim - 1))
    if factor.dtype != torch.bfloat16:
        return [(1, factor * weights)]
    rounded, error = in_two_parts(factor, weights)
    return [(1, rounded), (-1, error)]


def _add_outer_products(total: Tensor, g: Tensor, a: Tensor, sign: int) -> None:
    target = total.movedim(1, -1)
    if math.prod(total.shape[2:]) == 1:  # a matrix, which need not be contiguous
        target = total.view(total.shape[:2])
    if a.shape[1] == 1:
        add_product(target, g.flatten(0, 2), a.flatten(0, 2), sign)
    else:  # each factor as [groups, units x positions, width]
        a = a.transpose(0, 1).flatten(1, 2)
        g = g.transpose(0, 1).flatten(1, 2)
        target.add_(product(g.mT, a).view(target.shape), alpha=sign)


@dataclass
class Rewritten:
    """An Outer's gradients, written out anew for each use, so that only its smaller factors are kept."""

    factors: Outer

    @property
    def nbytes(self) -> int:
        """The bytes of the two factors."""
        return self.factors.nbytes

    def dense(self) -> Tensor:
        """[units, *parameter shape], with the same numbers at each call."""
        return self.factors.written_out().dense()

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms of the written-out gradients."""
        return self.factors.written_out().squared_norms(mask)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum of the written-out gradients to `total`."""
        self.factors.written_out().add_to(total, weights)


@dataclass
class InPieces:
    """The gradients of a matrix with very many rows, as an Outer for each range of rows.

    `pieces` makes them anew, one at a time, so that only one is ever in memory. It gives the same numbers
    at each call.
    """

    pieces: Callable[[], Iterable[tuple[slice, Outer]]]
    nbytes: int
    _written_out: bool = False  # then `add_to` writes each piece out again, to sum the numbers of the norm

    def dense(self) -> Tensor:
        """[units, rows, width]."""
        self._written_out = True
        return torch.cat([piece.dense() for _, piece in self.pieces()], 1)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the sum over the pieces, which share no coordinate."""
        if mask is not None:
            self._written_out = True
        by_piece = (
            piece.squared_norms(None if mask is None else mask[rows]) for rows, piece in self.pieces()
        )
        return reduce(torch.add, by_piece)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add each piece's weighted sum over the units to its rows of `total`."""
        for rows, piece in self.pieces():
            if self._written_out:
                Dense(piece.dense()).add_to(total[rows], weights)
            else:
                piece.add_to(total[rows], weights)


def gram_is_cheaper(positions: int, width_in: int, width_out: int, copied: int = 0) -> bool:
    """Whether an Outer's norms cost less from Gram matrices of its factors than from the full gradient.

    `copied` is how many numbers of a unit must be written to make the factors, if they are not at hand.
    """
    grams = positions**2 * (width_in + width_out)
    return positions == 1 or grams < COST_OF_MEMORY * (width_in * width_out - copied)


def stays_factored_in_16_bits(positions: int, width_in: int, width_out: int) -> bool:
    """Whether 16-bit factors should be kept. Tensor cores leave little cost but that of passing over memory.

    The factors are passed over about twice as often as written-out gradients.
    """
    return positions == 1 or 2 * positions * (width_in + width_out) < width_in * width_out


def rounding_of(dtype: torch.dtype, width_in: int, width_out: int) -> float:
    """`Outer.rounding` for factors of this type and these widths."""
    widths = math.sqrt(width_in) + math.sqrt(width_out)
    if dtype.itemsize > 2:
        return torch.finfo(dtype).eps * 2 * widths
    # The errors of a tensor core's sum all have one sign, so they add up in proportion to its length.
    lengths = min(width_in, LONGEST_16_BIT_SUM) + min(width_out, LONGEST_16_BIT_SUM)
    of_sums = torch.finfo(torch.float32).eps * (2 * widths + lengths / 8)
    of_weighting = (1 + TWO_PARTS_ERROR) ** 2 - 1
    return of_sums + of_weighting


def widened(factor: Tensor) -> Tensor:
    """The factor in float32 or better."""
    return factor.float() if is_16_bit(factor) else factor


def as_parameter(products: Tensor, shape: torch.Size) -> Tensor:
    """[units, groups, out, in] as [units, *shape], without a copy."""
    return products.view(len(products), shape[0], *shape[2:], shape[1]).movedim(-1, 2)


def with_underflow_margin(squares: Tensor, terms: int = 1) -> Tensor:
    """`squares` plus the most that underflow could have lost, which matters if the other factor is huge.

    If each of them is a sum of several `terms`, the margin is counted once for each term.
    """
    return squares + torch.finfo(squares.dtype).tiny * terms
