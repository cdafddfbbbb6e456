"""The gradients of an embedding table, alone or tied to the output layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.gradients.forms.outer import InPieces, Outer, widened
from dptrain.privacy.contribution import Dense, row_norms, summable

_NARROWEST_BY_ROWS = 32  # a narrower table's gradients are summed sooner by columns than by rows


class Lookup:
    """An embedding table's gradients, kept as only the rows of the table that each unit used."""

    def __init__(self, ids: Tensor, gradients: Tensor, shape: torch.Size) -> None:
        """`ids` are [units, positions] and `gradients` [units, positions, width]. Repeated ids are summed."""
        # Each of a unit's distinct ids gets a slot, from 0 up. Spare slots have id 0 and a gradient of 0.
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
        ids = torch.cat([use._ids for use in uses], 1)
        rows = torch.cat([use._rows for use in uses], 1)
        return Lookup(ids, rows, uses[0]._shape)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared norms over the rows that each unit used."""
        return row_norms(self._masked_rows(mask), order=2).square()

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add each unit's weighted rows to the same rows of `total`."""
        weighted = summable(self._rows * weights.view(-1, 1, 1), weights)
        total.index_add_(0, self._ids.flatten(), weighted.flatten(0, 1))

    def within(self, rows: slice, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The ids [units, positions], counted from the start of `rows`, and their masked gradients.

        An id outside `rows` is moved into them, and has a gradient of zero.
        """
        ids = self._ids.clamp(rows.start, rows.stop - 1)
        gradients = self._masked_rows(mask)
        return ids - rows.start, torch.where((ids == self._ids)[..., None], gradients, 0.0)

    def _masked_rows(self, mask: Tensor | None) -> Tensor:
        return self._rows if mask is None else self._rows * mask[self._ids]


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
        if self._materialised is None:
            self._materialised = Dense(self.lookup.dense() + self.head.dense())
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
            input_norms = torch.linalg.vector_norm(piece.inputs, dim=3, dtype=squares.dtype)[:, 0]
            output_norms = torch.linalg.vector_norm(piece.outputs, dim=3, dtype=squares.dtype)[:, 0]
            of_head = (input_norms * output_norms).sum(1)
            of_lookup = row_norms(gradients, order=2)
            # It is for (of_lookup + of_head)^2, of which the piece's own norm has allowed for of_head^2.
            allowance += piece.rounding * of_lookup * (of_lookup + 2 * of_head)
            if mask is not None:  # It has not then, as it took the norm of its written-out gradient.
                allowance += piece.rounding * of_head.square()
        return squares.abs() + allowance

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`, using the result of `dense` if there is one."""
        if self._materialised is not None:
            self._materialised.add_to(total, weights)
            return
        self.lookup.add_to(total, weights)
        self.head.add_to(total, weights)


def summed_by_id(ids: Tensor, rows: Tensor, size: int) -> Tensor:
    """[units, size, width]: the sums of each unit's `rows` [units, positions, width] that share an id.

    The `ids` [units, positions] must be from 0 to below `size`.
    """
    units, _, width = rows.shape
    if width < _NARROWEST_BY_ROWS:
        columns = rows.new_zeros(units, width, size)
        return columns.scatter_add_(2, ids[:, None].expand_as(rows.mT), rows.mT).mT
    places = ids + size * torch.arange(units, device=ids.device)[:, None]
    sums = rows.new_zeros(units * size, width).index_add_(0, places.flatten(), rows.flatten(0, 1))
    return sums.view(units, size, width)


def cross_term(ids: Tensor, gradients: Tensor, head: Outer) -> Tensor:
    """[units]: the inner product of an embedding's gradient with that of the output layer tied to it.

    With tokens x (`ids`), their embeddings' `gradients` e, and the head's inputs h and output gradients g, it
    is the sum over positions s and t of g_s[x_t] (h_s . e_t).
    """
    h = widened(head.inputs[:, 0])
    g = head.outputs[:, 0]
    at_tokens = g.gather(2, ids[:, None].expand(-1, g.shape[1], -1))
    return (at_tokens * (h @ gradients.mT)).sum(2).sum(1)
