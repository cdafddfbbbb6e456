"""The fast engine's rule for F.linear, with any leading axes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms import Outer
from dptrain.gradients.rules.rule import Rule, by_channel


class Linear(Rule):
    """The rule for a weight matrix [out, in] with an optional bias [out]."""

    axes = 1

    def __init__(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        self.input, self.weight, self.bias = input, weight, bias
        self.applies = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, out] for inputs [rows, in]."""
        assert weight is not None
        return F.linear(inputs, weight, bias)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Outer:
        """The gradients in factored form: each unit's inputs and output gradients, not multiplied out."""
        factors = by_channel(inputs.float().contiguous(), units), by_channel(gradient, units)
        return Outer(factors[0][:, None], factors[1][:, None], shape)
