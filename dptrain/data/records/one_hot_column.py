"""A table's inputs as a Column."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dptrain.data.rows import Stored
from dptrain.tables.features import OneHot


@dataclass(frozen=True)
class OneHotColumn:
    """Stores the parts of a OneHot for all the rows, and expands them a batch at a time."""

    scaled: Stored
    slots: Stored
    width: int

    @staticmethod
    def of(inputs: OneHot) -> "OneHotColumn":
        """The column of what `features.encode` gives."""
        return OneHotColumn(Stored(inputs.scaled), Stored(inputs.slots), inputs.width)

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, rows: Tensor) -> Tensor:
        """float32 [len(rows), width]."""
        return OneHot(self.scaled.take(rows), self.slots.take(rows), self.width).expanded()

    def to(self, device: torch.device) -> "OneHotColumn":
        """The same column, with its compact tensors on `device` if they fit there."""
        return replace(self, scaled=self.scaled.to(device), slots=self.slots.to(device))
