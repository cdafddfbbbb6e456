"""Adding up the gradients from all the uses of a parameter, since clipping needs the norm of their sum."""

from dataclasses import dataclass
from functools import reduce

import torch

from dptrain.gradients.forms.convolved import Convolved
from dptrain.gradients.forms.embedding_tables import Lookup, Tied
from dptrain.gradients.forms.outer import (
    InPieces,
    Outer,
    Rewritten,
    gram_is_cheaper,
    stays_factored_in_16_bits,
)
from dptrain.gradients.products import is_16_bit
from dptrain.privacy.contribution import Dense, UnitGradients

# The share by which the allowance for rounding may raise a squared norm, where another form would avoid it.
_MOST_ALLOWANCE = 0.01
_MOST_ALLOWANCE_IN_16_BITS = 0.02


def combine(uses: list[UnitGradients], sharded: bool = False) -> UnitGradients:
    """The total gradient of a parameter over all its uses, in the cheapest form. It is clipped as one.

    For a `sharded` model, a form that takes less memory is preferred to a faster one.
    """
    if len(uses) > 1:
        uses = _joined(uses)
    if len(uses) == 1:
        return _cheapest_form(uses[0], sharded) if isinstance(uses[0], Outer) else uses[0]
    tied = _as_tied(uses)
    if tied is not None:
        return tied
    return Dense(reduce(torch.add, (use.dense() for use in uses)))


def _joined(uses: list[UnitGradients]) -> list[UnitGradients]:
    """Fewer uses with the same sum: several of one kind are one use with all their positions."""
    uses = [use.outer() if isinstance(use, Convolved) else use for use in uses]
    outers = [use for use in uses if isinstance(use, Outer) and use.inputs.shape[1] == 1]
    if len(outers) == len(uses):
        inputs = torch.cat([outer.inputs for outer in outers], 2)  # of float32, if their types differ
        outputs = torch.cat([outer.outputs for outer in outers], 2)
        return [Outer(inputs, outputs, outers[0].shape)]
    lookups = [use for use in uses if isinstance(use, Lookup)]
    if len(lookups) > 1:
        return [Lookup.sum_of(lookups), *(use for use in uses if not isinstance(use, Lookup))]
    return uses


def _cheapest_form(outer: Outer, sharded: bool) -> UnitGradients:
    positions, width_in = outer.inputs.shape[2:]
    width_out = outer.outputs.shape[3]
    if is_16_bit(outer.inputs):
        if not stays_factored_in_16_bits(positions, width_in, width_out):
            return outer.written_out()
        return outer if outer.rounding * positions < _MOST_ALLOWANCE_IN_16_BITS else Rewritten(outer)
    if gram_is_cheaper(positions, width_in, width_out):
        return outer
    factors_are_smaller = positions * (width_in + width_out) < width_in * width_out
    if factors_are_smaller:
        on_gpu = not outer.inputs.is_cpu  # which is short of memory, and not of multiplications
        if on_gpu and outer.rounding * positions < _MOST_ALLOWANCE:
            return outer
        if on_gpu or sharded:
            return Rewritten(outer)
    return outer.written_out()


def _as_tied(uses: list[UnitGradients]) -> Tied | None:
    """The uses as one, if they are an embedding and an output layer that is cheaper in factored form."""
    if len(uses) != 2:
        return None
    lookup, head = uses
    if isinstance(head, Lookup):
        lookup, head = head, lookup
    if not isinstance(lookup, Lookup):
        return None
    if isinstance(head, InPieces):
        return Tied(lookup, head)
    if isinstance(head, Outer) and gram_is_cheaper(head.inputs.shape[2], head.shape[1], head.shape[0]):
        return Tied(lookup, InPieces(_OnePiece(head), head.nbytes))
    return None


@dataclass
class _OnePiece:
    """An Outer as the only piece of an InPieces. A replay can make this anew, which it cannot a closure."""

    whole: Outer

    def __call__(self) -> list[tuple[slice, Outer]]:
        return [(slice(0, self.whole.shape[0]), self.whole)]
