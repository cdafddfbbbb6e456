"""F.conv1d, F.conv2d and F.conv3d. Layers with another padding mode pad first, then call these."""

import math
from collections.abc import Sequence
from types import EllipsisType

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms import Outer, Sliced, as_parameter, gram_is_cheaper
from dptrain.gradients.rules.rule import Rule, by_channel
from dptrain.privacy.contribution import Dense, UnitGradients

Sizes = int | Sequence[int]

# The unfolded patches are many times larger than the input. On a CPU they are made a few units at a time, so
# that they stay in its cache.
_PATCH_BYTES = 4 << 20


class Convolution(Rule):
    """The rule for convolutions, treated as a linear layer on the unfolded patches of the input."""

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> None:
        self.input, self.weight, self.bias = input, weight, bias
        self.axes = weight.ndim - 1
        self._kernel = weight.shape[2:]
        self._stride, self._dilation = self._per_axis(stride), self._per_axis(dilation)
        self._padding, self._groups = padding, groups
        self._taps = self._taps_inside(input.shape[-len(self._kernel) :])
        if self._taps:
            self._kernel, self._padding = weight[self._taps].shape[2:], 0

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, output channels, positions...], skipping any kernel taps that only ever meet padding."""
        assert weight is not None
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(self._kernel) - 1]
        weight = weight[self._taps] if self._taps else weight
        return convolve(inputs, weight, bias, self._stride, self._padding, self._dilation, self._groups)

    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """The kernel's gradients [units, *shape], factored or written out, whichever is cheaper."""
        found = self._kernel_gradients(inputs, gradient, units, shape[:2] + self._kernel)
        return Sliced(found, self._taps, shape) if self._taps else found

    def _taps_inside(self, sizes: torch.Size) -> tuple[EllipsisType | slice, ...]:
        """The index of the kernel taps that meet the input rather than its padding, or () to use all taps.

        This applies when there is a single output position, as in the last stage of an ImageNet model on
        small images, where it saves eight ninths of the work.
        """
        if isinstance(self._padding, str) or set(self._dilation) != {1}:
            return ()
        axes = list(zip(sizes, self._kernel, self._per_axis(self._padding), self._stride, strict=True))
        if all(0 < pad < kernel and 0 <= size + 2 * pad - kernel < step for size, kernel, pad, step in axes):
            return (..., *(slice(pad, pad + size) for size, _, pad, _ in axes))
        return ()

    def _kernel_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        windows = self._windows(inputs.float()).unflatten(0, (units, -1))
        outputs = by_channel(gradient, units).unflatten(2, (self._groups, -1)).transpose(1, 2)
        _, groups, positions, width_out = outputs.shape
        width_in = math.prod(shape[1:])
        if gram_is_cheaper(positions, width_in, width_out):
            return Outer(self._patches(windows), outputs, shape)
        products = outputs.new_empty(units, groups, width_out, width_in)
        block = max(2, _PATCH_BYTES // (4 * groups * positions * width_in)) if inputs.is_cpu else units
        for part, output, product in zip(
            windows.split(block), outputs.split(block), products.split(block), strict=True
        ):
            torch.matmul(output.mT, self._patches(part), out=product)
        return Dense(as_parameter(products, shape))

    def _windows(self, inputs: Tensor) -> Tensor:
        """A view [rows, groups, positions..., kernel..., channels of a group] of the padded input."""
        spans = [
            dilation * (size - 1) + 1 for size, dilation in zip(self._kernel, self._dilation, strict=True)
        ]
        if self._padding == "same":  # an odd total puts the extra at the end
            pads = [((span - 1) // 2, span // 2) for span in spans]
        else:
            pads = [
                (pad, pad) for pad in self._per_axis(0 if isinstance(self._padding, str) else self._padding)
            ]
        windows = inputs.movedim(1, -1).contiguous()
        if any(map(any, pads)):
            windows = F.pad(windows, [0, 0, *(side for pad in reversed(pads) for side in pad)])
        for axis, (span, stride, dilation) in enumerate(
            zip(spans, self._stride, self._dilation, strict=True), 1
        ):
            windows = windows.unfold(axis, span, stride)[..., ::dilation]
        return windows.movedim(len(spans) + 1, -1).unflatten(-1, (self._groups, -1)).movedim(-2, 1)

    def _patches(self, windows: Tensor) -> Tensor:
        """[units, groups, positions, kernel x channels], in one copy."""
        width = math.prod(self._kernel) * windows.shape[-1]
        return windows.transpose(1, 2).contiguous().view(len(windows), self._groups, -1, width)

    def _per_axis(self, sizes: Sizes) -> list[int]:
        listed = [sizes] if isinstance(sizes, int) else list(sizes)
        return listed * len(self._kernel) if len(listed) == 1 else listed
