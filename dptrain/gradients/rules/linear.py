"""The fast engine's rules for multiplying by a weight matrix: F.linear, torch.addmm and `@`."""

import torch
from torch import Tensor

from dptrain.gradients.forms.outer import Outer
from dptrain.gradients.products import as_factors, linear
from dptrain.gradients.rules.rule import Rule


class Linear(Rule):
    """The rule for a weight matrix [out, in] with an optional bias [out], on inputs with any leading axes."""

    axes = 1
    takes_16_bits = True
    _transposed = False  # whether the parameter is [in, out]

    def __init__(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        self.input = input
        self.weight = weight
        self.bias = bias
        self.applies = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])

    def use_transpose(self, parameter: Tensor) -> None:
        """Take the parameter, and transpose it here."""
        self.weight = parameter
        self._transposed = not self._transposed

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, out] for inputs [rows, in]."""
        assert weight is not None
        return linear(inputs, weight.T if self._transposed else weight, bias)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Outer:
        """The gradients in factored form: each unit's inputs and output gradients, not multiplied out."""
        inputs, gradient = as_factors(inputs, gradient)
        a = inputs.contiguous().reshape(units, 1, -1, inputs.shape[1])
        g = gradient.reshape(units, 1, -1, gradient.shape[1])
        return Outer(g, a, shape) if self._transposed else Outer(a, g, shape)


class TransposedLinear(Linear):
    """The rule for torch.addmm(bias, inputs, weight), with a weight matrix [in, out], as GPT-2 has it."""

    _transposed = True

    def __init__(self, input: Tensor, mat1: Tensor, mat2: Tensor, **options: object) -> None:
        self.input = mat1
        self.weight = mat2
        self.bias = input
        self.applies = not options and not mat1.is_sparse and input.shape == mat2.shape[1:]


class Product(Linear):
    """The rule for inputs @ weight, with a weight matrix [in, out]."""

    _transposed = True

    def __init__(self, input: Tensor, other: object = None, *more: object, **options: object) -> None:
        self.input = input
        self.weight = other if isinstance(other, Tensor) else None
        plain = not more and not options and input.layout == torch.strided
        self.applies = plain and self.weight is not None and self.weight.ndim == 2
