"""What the fast engine needs to know about one call to a torch function."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from dptrain.privacy.contribution import Dense, UnitGradients


class Rule(ABC):
    """How to run one call to a torch function on all units at once, and get each unit's gradients from it.

    A subclass is built inside vmap, from the arguments of the function that it stands for, so its attributes
    are tensors as one unit sees them. Its methods are called outside vmap. They get the real parameters, and
    tensors whose first axis runs over all the units' rows, with the first unit's rows first.
    """

    input: Tensor
    weight: Tensor | None
    bias: Tensor | None = None
    # Further tensors with an entry for each of the input's rows. The engine replaces them by all the units'.
    by_row: Sequence[Tensor] = ()
    axes: int  # how many of the input's last axes the function acts on; it treats the others as a batch
    applies = True  # false for options that the rule does not cover
    takes_16_bits = False  # whether the output's gradient may come as it is, and not as float32

    def use_transpose(self, parameter: Tensor) -> None:
        """The weight is this parameter with its last two axes swapped. Some rules can take that instead."""
        self.applies = False

    @abstractmethod
    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The function's output [rows, ...] for `inputs` [rows, ...], with this weight and bias."""

    @abstractmethod
    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """Each unit's gradient [units, *shape] of the weight, in any form.

        `inputs` [rows, ...] are those of `forward`, and `gradient` [rows, ...] is that of its output, times
        the loss scale. Each of the `units` has equally many rows.
        """

    def bias_gradients(self, gradient: Tensor, units: int) -> Dense:
        """Each unit's gradient of the bias, [units, channels], where the channels are the second axis."""
        if gradient.ndim == 2:
            return Dense(summed_by_unit(gradient, units))
        return Dense(
            summed_by_unit(gradient.sum(list(range(2, gradient.ndim)), dtype=_wide(gradient)), units)
        )


def summed_by_unit(rows: Tensor, units: int) -> Tensor:
    """A new tensor [units, ...]: the sum of each unit's `rows` [rows, ...]."""
    if len(rows) == units:
        return rows.to(_wide(rows), copy=True)
    return rows.unflatten(0, (units, -1)).sum(1, dtype=_wide(rows))


def _wide(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)
