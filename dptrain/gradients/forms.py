"""Per-unit gradients in factored forms, whose norms and weighted sums cost less than the full tensors."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from types import EllipsisType

import torch
from torch import Tensor

from dptrain.gradients.products import add_product
from dptrain.privacy.contribution import Dense, UnitGradients, row_norms, summable

# Writing out one coordinate of a unit's gradient and reading it back costs about this many multiply-adds.
_COST_OF_MEMORY = 40
# The share by which the allowance for rounding may raise a squared norm, where another form would avoid it.
_MOST_ALLOWANCE = 0.01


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
                squares = (_with_underflow_margin(row_norms(f.flatten(1), 2).square_(), f) for f in (a, g))
                return next(squares).mul_(next(squares))
            squares = (_with_underflow_margin(factor[:, 0, 0].square()) for factor in (g, a))
            return (next(squares) @ mask.movedim(1, -1).flatten(1)).mul_(next(squares)).sum(1)
        if mask is not None:
            return Dense(self.dense()).squared_norms(mask)
        return self.gram_norms()

    def gram_norms(self, pairs: Tensor | None = None) -> Tensor:
        """[units]: |sum_t g_t a_t'|^2 = sum_st (a_s . a_t)(g_s . g_t) (Li et al. 2022).

        `pairs` [units, 1, positions, positions] restricts the sum to some s and t.
        """
        a, g = self.inputs, self.outputs
        gram_a, gram_g = a @ a.mT, g @ g.mT
        lengths = (
            _with_underflow_margin(gram_a.diagonal(0, 2, 3), a)
            * _with_underflow_margin(gram_g.diagonal(0, 2, 3), g)
        ).sqrt()
        # Nearly opposite positions cancel and leave only rounding error, whose size is relative to the sum of
        # the positions' norms. Without this allowance such a unit would get a norm near 0 and go unclipped.
        allowance = self.rounding * lengths.sum(2).square()
        terms = gram_a.mul_(gram_g) if pairs is None else gram_a.mul_(gram_g).mul_(pairs)
        return (terms.sum(3).sum(2).abs() + allowance).sum(1)

    @property
    def rounding(self) -> float:
        """The error of an inner product of two positions' gradients, over the product of their norms."""
        widths = math.sqrt(self.inputs.shape[3]) + math.sqrt(self.outputs.shape[3])
        return torch.finfo(self.inputs.dtype).eps * 2 * widths

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`, using the result of `dense` if there is one."""
        if self._materialised:
            self._materialised.add_to(total, weights)
            return
        factors = [summable(self.inputs, weights), summable(self.outputs, weights)]
        narrower = int(self.outputs.shape[3] <= self.inputs.shape[3])
        factors[narrower] = factors[narrower] * weights.view(-1, 1, 1, 1)
        target = total.movedim(1, -1)
        if math.prod(total.shape[2:]) == 1:  # a matrix, which need not be contiguous
            target = total.view(total.shape[:2])
        if self.inputs.shape[1] == 1 and (target.ndim == 2 or target.is_contiguous()):
            a, g = (factor.flatten(0, 2) for factor in factors)
            add_product(target.flatten(1), g, a)
        else:  # each factor as [groups, units x positions, width]
            a, g = (factor.transpose(0, 1).flatten(1, 2) for factor in factors)
            target += (g.mT @ a).view(target.shape)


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
        return replace(self.factors).dense()

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms of the written-out gradients."""
        return Dense(self.dense()).squared_norms(mask)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum of the written-out gradients to `total`."""
        Dense(self.dense()).add_to(total, weights)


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
        self._written_out |= mask is not None
        each = (piece.squared_norms(None if mask is None else mask[rows]) for rows, piece in self.pieces())
        return reduce(torch.add, each)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add each piece's weighted sum over the units to its rows of `total`."""
        for rows, piece in self.pieces():
            (Dense(piece.dense()) if self._written_out else piece).add_to(total[rows], weights)


@dataclass
class Routed:
    """The gradients of a stack of experts' matrices [experts, out, in], of which each position used one."""

    inputs: Tensor  # [units, positions, in]
    outputs: Tensor  # [units, positions, out]
    experts: Tensor  # [units, positions]
    shape: torch.Size
    _materialised: Dense | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of the two factors."""
        return self.inputs.nbytes + self.outputs.nbytes

    def dense(self) -> Tensor:
        """[units, experts, out, in]."""
        if self._materialised is None:
            chosen = (self.experts[..., None] == expert for expert in range(self.shape[0]))
            each = [(self.outputs * own).mT @ self.inputs for own in chosen]
            self._materialised = Dense(torch.stack(each, 1))
        return self._materialised.values

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: as an Outer's, where the gradients of positions with different experts are orthogonal."""
        if mask is not None:
            return Dense(self.dense()).squared_norms(mask)
        together = self.experts[:, None, :, None] == self.experts[:, None, None, :]
        return Outer(self.inputs[:, None], self.outputs[:, None], self.shape[1:]).gram_norms(together)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add to each expert's matrix the weighted sum over the positions that used it."""
        if self._materialised:
            self._materialised.add_to(total, weights)
            return
        if not total.is_cpu:  # the host would have to wait for the number of each expert's positions
            a, g = summable(self.inputs, weights), summable(self.outputs, weights) * weights.view(-1, 1, 1)
            for expert, matrix in enumerate(total):
                matrix.addmm_((g * (self.experts[..., None] == expert)).flatten(0, 1).T, a.flatten(0, 1))
            return
        experts, order = self.experts.flatten().sort(stable=True)
        counts = experts.bincount(minlength=len(total)).tolist()
        a, g = (summable(factor.flatten(0, 1)[order], weights) for factor in (self.inputs, self.outputs))
        g = g.mul_(weights[order // self.experts.shape[1], None])
        for matrix, own_a, own_g in zip(total, a.split(counts), g.split(counts), strict=True):
            matrix.addmm_(own_g.T, own_a)


class Lookup:
    """An embedding table's gradients, kept as only the rows of the table that each unit used."""

    def __init__(self, ids: Tensor, gradients: Tensor, shape: torch.Size) -> None:
        """`ids` are [units, positions] and `gradients` [units, positions, width]. Repeated ids are summed."""
        ordered, order = ids.sort(1)
        ranks = (ordered != ordered.roll(1, 1)).cumsum(1)
        slots = torch.empty_like(ids).scatter_(1, order, ranks - ranks[:, :1])
        self._ids = torch.zeros_like(ids).scatter_(1, slots, ids)
        self._rows = summed_by_id(slots, gradients, ids.shape[1])
        self._shape = shape
        self.nbytes = self._rows.nbytes

    def dense(self) -> Tensor:
        """[units, table rows, width], with zeros in the rows that a unit did not use."""
        return summed_by_id(self._ids, self._rows, self._shape[0])

    @staticmethod
    def sum_of(uses: list["Lookup"]) -> "Lookup":
        """The gradients of a table that is looked up several times, as by an encoder and a decoder."""
        ids, rows = torch.cat([use._ids for use in uses], 1), torch.cat([use._rows for use in uses], 1)
        return Lookup(ids, rows, uses[0]._shape)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms over the rows that each unit used."""
        return row_norms(self._rows if mask is None else self._rows * mask[self._ids], 2).square()

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add each unit's weighted rows to the same rows of `total`."""
        weighted = summable(self._rows * weights.view(-1, 1, 1), weights)
        total.index_add_(0, self._ids.flatten(), weighted.flatten(0, 1))

    def within(self, rows: slice, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The ids [units, positions], counted from the start of `rows`, and their masked gradients.

        An id outside `rows` is moved into them, and has a gradient of zero.
        """
        ids = self._ids.clamp(rows.start, rows.stop - 1)
        gradients = self._rows if mask is None else self._rows * mask[self._ids]
        return ids - rows.start, torch.where((ids == self._ids)[..., None], gradients, 0.0)


@dataclass
class Tied:
    """The gradients of a table that is both an embedding and the output layer. Neither is written out."""

    lookup: Lookup
    head: InPieces
    _materialised: Dense | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of the two uses."""
        return self.lookup.nbytes + self.head.nbytes

    def dense(self) -> Tensor:
        """[units, table rows, width]."""
        self._materialised = self._materialised or Dense(self.lookup.dense() + self.head.dense())
        return self._materialised.values

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: |lookup + head|^2 = |lookup|^2 + |head|^2 + 2 lookup . head."""
        squares = self.lookup.squared_norms(mask)
        allowance = torch.zeros_like(squares)
        for rows, piece in self.head.pieces():
            ids, gradients = self.lookup.within(rows, mask)
            squares = squares + piece.squared_norms(None if mask is None else mask[rows])
            squares = squares + 2 * cross_term(ids, gradients, piece)
            # The two uses can cancel, as an Outer's positions can, and get the same kind of allowance.
            lengths = (factor.norm(dim=3)[:, 0] for factor in (piece.inputs, piece.outputs))
            longest = row_norms(gradients, 2) + (next(lengths) * next(lengths)).sum(1)
            allowance += piece.rounding * longest.square()
        return squares.abs() + allowance

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`, using the result of `dense` if there is one."""
        if self._materialised:
            self._materialised.add_to(total, weights)
            return
        self.lookup.add_to(total, weights)
        self.head.add_to(total, weights)


def summed_by_id(ids: Tensor, rows: Tensor, size: int) -> Tensor:
    """[units, size, width]: the sums of each unit's `rows` [units, positions, width] that share an id.

    The `ids` [units, positions] must be from 0 to below `size`.
    """
    units, _, width = rows.shape
    if width < 32:  # too narrow to add a row at a time
        return rows.new_zeros(units, width, size).scatter_add_(2, ids[:, None].expand_as(rows.mT), rows.mT).mT
    places = ids + size * torch.arange(units, device=ids.device)[:, None]
    sums = rows.new_zeros(units * size, width).index_add_(0, places.flatten(), rows.flatten(0, 1))
    return sums.view(units, size, width)


def cross_term(ids: Tensor, gradients: Tensor, head: Outer) -> Tensor:
    """[units]: the inner product of an embedding's gradient with that of the output layer tied to it.

    With tokens x (`ids`), their embeddings' `gradients` e, and the head's inputs h and output gradients g, it
    is the sum over positions s and t of g_s[x_t] (h_s . e_t).
    """
    h, g = head.inputs[:, 0], head.outputs[:, 0]
    at_tokens = g.gather(2, ids[:, None].expand(-1, g.shape[1], -1))
    return (at_tokens * (h @ gradients.mT)).sum(2).sum(1)


def gram_is_cheaper(positions: int, width_in: int, width_out: int, copied: int = 0) -> bool:
    """Whether an Outer's norms cost less from Gram matrices of its factors than from the full gradient.

    `copied` is how many numbers of a unit must be written to make the factors, if they are not at hand.
    """
    grams = positions**2 * (width_in + width_out)
    return positions == 1 or grams < _COST_OF_MEMORY * (width_in * width_out - copied)


def as_parameter(products: Tensor, shape: torch.Size) -> Tensor:
    """[units, groups, out, in] as [units, *shape], without a copy."""
    return products.view(len(products), shape[0], *shape[2:], shape[1]).movedim(-1, 2)


def combine(uses: list[UnitGradients], sharded: bool = False) -> UnitGradients:
    """The total gradient of a parameter over all its uses, in the cheapest form. It is clipped as one.

    For a `sharded` model, a form that takes less memory is preferred to a faster one.
    """
    if len(uses) == 1 and not isinstance(uses[0], Outer):
        return uses[0]
    outers = [use for use in uses if isinstance(use, Outer) and use.inputs.shape[1] == 1]
    if len(uses) > 1 and len(outers) == len(uses):
        inputs, outputs = torch.cat([o.inputs for o in outers], 2), torch.cat([o.outputs for o in outers], 2)
        uses = [Outer(inputs, outputs, outers[0].shape)]
    if len(lookups := [use for use in uses if isinstance(use, Lookup)]) > 1:
        uses = [Lookup.sum_of(lookups), *(use for use in uses if not isinstance(use, Lookup))]
    if tied := _as_tied(uses):
        return tied
    if len(uses) > 1:
        return Dense(reduce(torch.add, (use.dense() for use in uses)))
    return _cheapest_form(uses[0], sharded) if isinstance(uses[0], Outer) else uses[0]


def _cheapest_form(outer: Outer, sharded: bool) -> UnitGradients:
    positions, width_in, width_out = *outer.inputs.shape[2:], outer.outputs.shape[3]
    if gram_is_cheaper(positions, width_in, width_out):
        return outer
    if positions * (width_in + width_out) < width_in * width_out:  # the factors are the smaller
        on_gpu = not outer.inputs.is_cpu  # which is short of memory, and not of multiplications
        if on_gpu and outer.rounding * positions < _MOST_ALLOWANCE:
            return outer
        if on_gpu or sharded:
            return Rewritten(outer)
    return Dense(outer.dense())


def _as_tied(uses: list[UnitGradients]) -> Tied | None:
    """The uses as one, if they are an embedding and an output layer that is cheaper in factored form."""
    for lookup, head in (uses, uses[::-1]) if len(uses) == 2 else ():
        if isinstance(lookup, Lookup) and isinstance(head, InPieces):
            return Tied(lookup, head)
        if isinstance(lookup, Lookup) and isinstance(head, Outer):
            whole = [(slice(0, head.shape[0]), head)]
            cheaper = gram_is_cheaper(head.inputs.shape[2], head.shape[1], head.shape[0])
            return Tied(lookup, InPieces(whole.copy, head.nbytes)) if cheaper else None
    return None


def _with_underflow_margin(squares: Tensor, summed: Tensor | None = None) -> Tensor:
    """`squares` plus the most that underflow could have lost, which matters if the other factor is huge.

    If each of them is a sum over the last axis of `summed`, the margin is counted once for each term.
    """
    return squares + torch.finfo(squares.dtype).tiny * (1 if summed is None else summed.shape[-1])
