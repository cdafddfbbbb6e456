"""A convolution's gradients, kept as the layer's own inputs and output gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.gradients.forms.outer import Outer, rounding_of, with_underflow_margin
from dptrain.gradients.forms.windows import Windows
from dptrain.gradients.products import with_common_length
from dptrain.privacy.contribution import Dense, summable


@dataclass
class Convolved:
    """An Outer whose windows are not copied. It has one group, and is float32.

    Its norms come from Gram matrices, and its weighted sum is one ordinary gradient of the kernel.
    """

    windows: Windows
    inputs: Tensor  # [rows, in, sizes...]
    gradient: Tensor  # [rows, out, positions...]
    units: int
    _materialised: Dense | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of the inputs and the output gradients."""
        return self.inputs.nbytes + self.gradient.nbytes

    def outer(self) -> Outer:
        """The same gradients with the windows copied, to be joined with the kernel's other uses."""
        return self.windows.outer(self.inputs, self.gradient, self.units)

    def dense(self) -> Tensor:
        """[units, *kernel's shape]."""
        if self._materialised is None:  # cached, so that `add_to` sums the numbers whose norm was taken
            self._materialised = Dense(self.outer().dense())
        return self._materialised.values

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: as `Outer.gram_norms`. With a mask, the gradients are written out instead."""
        if mask is not None:
            return Dense(self.dense()).squared_norms(mask)
        shape = self.windows.kernel_shape(self.inputs, self.gradient)
        width_in = shape[1:].numel()
        width_out = shape[0]
        g = self.gradient.movedim(1, -1).reshape(self.units, -1, width_out)
        gram_a = self.windows.gram(self.inputs, self.units)
        gram_g = g @ g.mT
        positions = g.shape[1]
        squares_a = with_underflow_margin(gram_a.diagonal(0, 1, 2).sum(1), terms=positions * width_in)
        squares_g = with_underflow_margin(gram_g.diagonal(0, 1, 2).sum(1), terms=positions * width_out)
        # A library may convolve by Winograd's or Fourier's transform, whose rounding mixes the positions. So
        # this allowance is relative to all the inputs times all the gradients, which is above an Outer's.
        rounding = rounding_of(g.dtype, width_in, width_out)
        return gram_a.mul_(gram_g).sum(2).sum(1).abs_().addcmul_(squares_a, squares_g, value=rounding)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`, using the result of `dense` if there is one."""
        if self._materialised is not None:
            self._materialised.add_to(total, weights)
            return
        by_row = weights[:, None].expand(-1, len(self.inputs) // self.units)
        by_row = by_row.reshape(-1, *[1] * (self.gradient.ndim - 1))
        gradient = summable(self.gradient, weights) * by_row
        inputs = self.inputs
        # Even the finite inputs of a dropped unit must go, since a transform could make them overflow.
        if not (weights.is_cpu and weights.all()):
            inputs = torch.where(by_row != 0, inputs, 0.0)
        total += self.windows.summed_gradient(with_common_length(inputs), with_common_length(gradient))
