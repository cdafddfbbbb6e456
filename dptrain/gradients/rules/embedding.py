"""The fast engine's rule for F.embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms import Lookup
from dptrain.gradients.rules.rule import Rule


class Embedding(Rule):
    """The rule for a table look-up. It does not apply with `max_norm` or `scale_grad_by_freq`."""

    axes = 0

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> None:
        self.input, self.weight = input, weight
        self._padding = None if padding_idx is None else padding_idx % len(weight)
        self.applies = max_norm is None and not scale_grad_by_freq

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The table's rows [ids, width] for flat ids."""
        assert weight is not None
        return F.embedding(inputs, weight)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Lookup:
        """The gradients of the table rows that each unit used. The padding row gets zero."""
        if self._padding is not None:
            gradient = torch.where((inputs == self._padding)[:, None], 0.0, gradient)
        return Lookup(inputs.long().reshape(units, -1), gradient.reshape(units, -1, shape[1]), shape)
