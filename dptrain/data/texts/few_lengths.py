"""A language model's rows, padded further to a dozen lengths, so that a step makes few calls.

A row's length still depends on that row alone, and a causal model computes the same with any padding.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dptrain.data.rows import INPUT, TARGET, Ragged, Rows
from dptrain.data.texts.sequences import NO_TARGET
from dptrain.privacy.transfer import send

_SHORTEST_STEP = 16


def at_few_lengths(rows: Rows, most: int) -> Rows:
    """The rows at the next of the lengths 16, 32, 48, 64, 96, 128, 192 and so on, or at `most`."""
    inputs = rows.columns[INPUT]
    targets = rows.columns[TARGET]
    assert isinstance(inputs, Ragged) and isinstance(targets, Ragged)
    steps = (2 ** (inputs.lengths.double().log2().long() - 1).clamp(min=0)).clamp(min=_SHORTEST_STEP)
    lengths = ((inputs.lengths + steps - 1) // steps * steps).clamp(max=most)
    columns = {INPUT: _Padded(inputs, lengths, fill=0), TARGET: _Padded(targets, lengths, fill=NO_TARGET)}
    return replace(rows, columns=rows.columns | columns, lengths=lengths[:, None])


@dataclass(frozen=True)
class _Padded:
    """A Column of the `shorter` one's rows, filled up to these `lengths`."""

    shorter: Ragged
    lengths: Tensor
    fill: int

    def __len__(self) -> int:
        return len(self.shorter)

    def take(self, rows: Tensor) -> Tensor:
        (length,) = self.lengths[rows].unique().tolist()
        own_lengths = self.shorter.lengths[rows, None]
        positions = torch.arange(length)
        places = self.shorter.starts[rows, None] + positions.minimum(own_lengths - 1)
        values = self.shorter.positions.take(places.flatten()).view(places.shape)
        return values.masked_fill_(send(positions >= own_lengths, values.device), self.fill)

    def to(self, device: torch.device) -> "_Padded":
        return replace(self, shorter=self.shorter.to(device))
