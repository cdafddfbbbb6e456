"""What the fast engine needs to know about one call to a torch function."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from dptrain.privacy.contribution import Dense, UnitGradients


class Rule(ABC):
    """How to run one call to a torch function on all units at once, and get each unit's gradients from it.

    A subclass is built from the arguments of the function that it stands for. Its methods get tensors whose
    first axis runs over all the units' rows, unit by unit.
    """

    input: Tensor
    weight: Tensor | None
    bias: Tensor | None = None
    # Further tensors with an entry for each of the input's rows. The engine replaces them by all the units'.
    by_row: Sequence[Tensor] = ()
    axes: int  # how many of the input's last axes the function acts on; it treats the others as a batch
    applies = True  # false for options that the rule does not cover

    @abstractmethod
    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The function's output [rows, ...] for `inputs` [rows, ...], with this weight and bias."""

    @abstractmethod
    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """Each unit's gradient of the weight, which has `shape`. `gradient` is that of the output."""

    def bias_gradients(self, gradient: Tensor, units: int) -> UnitGradients:
        """Each unit's gradient of the bias, [units, channels], where the channels are the second axis."""
        return Dense(by_channel(gradient, units).sum(1))


def by_channel(tensor: Tensor, units: int) -> Tensor:
    """[rows, channels, ...] as [units, positions, channels]. No copy is made of a channels-last tensor."""
    return tensor.movedim(1, -1).reshape(units, -1, tensor.shape[1])
