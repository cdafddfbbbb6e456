"""The fast engine's rules for F.linear, with any leading axes, and for GPT-2's transposed form of it."""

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


class TransposedLinear(Linear):
    """The rule for torch.addmm(bias, inputs, weight), with a weight matrix [in, out] and a bias [out]."""

    def __init__(self, input: Tensor, mat1: Tensor, mat2: Tensor, **options: object) -> None:
        self.input, self.weight, self.bias = mat1, mat2, input
        self.applies = not options and not mat1.is_sparse and input.shape == mat2.shape[1:]

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, out] for inputs [rows, in]."""
        assert weight is not None and bias is not None
        return torch.addmm(bias, inputs, weight)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Outer:
        """As Linear's, with the two factors exchanged."""
        plain = super().weight_gradients(inputs, gradient, units, shape)
        return Outer(plain.outputs, plain.inputs, shape)
