"""A table's inputs as a Column."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dptrain.data.rows import Held
from dptrain.data.texts.ngrams import SparseRows
from dptrain.tables.features import OneHot


@dataclass(frozen=True)
class OneHotColumn:
    """Stores the parts of a OneHot for all the rows, and expands them a batch at a time."""

    scaled: Held
    slots: Held
    width: int  # of the OneHot
    words: tuple[SparseRows, ...] = ()  # the inputs that follow it, for each column of free text

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, rows: Tensor) -> Tensor:
        """float32 [len(rows), model inputs]."""
        return self.with_words(self.compact(rows).expanded(), rows)

    def compact(self, rows: Tensor) -> OneHot:
        """The inputs of these rows, up to those for their words."""
        return OneHot(self.scaled.take(rows), self.slots.take(rows), self.width)

    def with_words(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """The expanded `inputs` of these rows, followed by those for their words."""
        if not self.words:
            return inputs
        return torch.cat([inputs, *(words.take(rows).to(inputs.device) for words in self.words)], dim=1)

    def to(self, device: torch.device) -> "OneHotColumn":
        """The same column, with its compact tensors on `device` if they fit there."""
        words = tuple(words.to(device) for words in self.words)
        return replace(self, scaled=self.scaled.to(device), slots=self.slots.to(device), words=words)
