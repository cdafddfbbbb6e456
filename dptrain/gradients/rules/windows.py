"""The gradients of a convolution's kernel: the products of the input's windows and the output's gradient."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms.outer import Outer, as_parameter, gram_is_cheaper
from dptrain.privacy.contribution import Dense, UnitGradients

# The unfolded patches are many times larger than the input. On a CPU they are made a few units at a time, so
# that they stay in its cache.
_PATCH_BYTES = 4 << 20

CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}  # by the number of spatial axes


@dataclass(frozen=True)
class Windows:
    """Where a kernel meets its input. Each tuple has an entry for each spatial axis."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # before the input; as much follows it as the last window needs
    dilation: tuple[int, ...]
    groups: int

    def gradients(self, inputs: Tensor, gradient: Tensor, units: int) -> UnitGradients:
        """The kernel's gradients [units, out, in of a group, kernel...], in the form that costs least.

        `inputs` are [rows, in, sizes...], and `gradient` is that of the output [rows, out, positions...].
        """
        channels = gradient.shape[1]
        width = inputs.shape[1] // self.groups
        shape = torch.Size([channels, width, *self.kernel])
        padded = self._padded(inputs.float(), gradient.shape[2:])
        gradient = gradient.movedim(1, -1)
        windows = self._windows(padded, gradient.shape[1:-1]).unflatten(0, (units, -1))
        outputs = gradient.reshape(units, -1, self.groups, channels // self.groups)
        positions = outputs.shape[1]
        width_in = math.prod(shape[1:])
        width_out = outputs.shape[3]
        is_depthwise = width == width_out == 1
        copied = 0 if math.prod(self.kernel) == 1 else positions * width_in
        if not is_depthwise and gram_is_cheaper(positions, width_in, width_out, copied):
            return Outer(self._patches(windows), outputs.transpose(1, 2), shape)
        if is_depthwise:
            return Dense(self._depthwise_products(padded, gradient).view(units, -1, *shape).sum(1))
        products = outputs.new_empty(units, self.groups, width_out, width_in)
        block = max(2, _PATCH_BYTES // (4 * self.groups * positions * width_in)) if inputs.is_cpu else units
        for part, output, product in zip(
            windows.split(block), outputs.split(block), products.split(block), strict=True
        ):
            torch.matmul(output.permute(0, 2, 3, 1), self._patches(part), out=product)
        return Dense(as_parameter(products, shape))

    def _padded(self, inputs: Tensor, positions: torch.Size) -> Tensor:
        """Contiguous [rows, sizes..., in], with zeros wherever a window passes the edge."""
        axes = zip(positions, self.stride, self.kernel, self.dilation, strict=True)
        spans = [
            (count - 1) * stride + (kernel - 1) * dilation + 1 for count, stride, kernel, dilation in axes
        ]
        sides = [
            (before, max(0, span - before - size))
            for span, before, size in zip(spans, self.padding, inputs.shape[2:], strict=True)
        ]
        inputs = inputs.movedim(1, -1)
        if any(map(any, sides)):
            inputs = F.pad(inputs, [0, 0, *(side for pair in reversed(sides) for side in pair)])
        return inputs.contiguous()

    def _windows(self, padded: Tensor, positions: torch.Size) -> Tensor:
        """A view [rows, groups, positions..., kernel..., channels of a group] of the padded input."""
        width = padded.shape[-1] // self.groups
        row, *steps = (math.prod(padded.shape[axis:]) for axis in range(1, padded.ndim))
        between_windows = [step * stride for step, stride in zip(steps, self.stride, strict=True)]
        between_taps = [step * dilation for step, dilation in zip(steps, self.dilation, strict=True)]
        return padded.as_strided(
            (len(padded), self.groups, *positions, *self.kernel, width),
            (row, width, *between_windows, *between_taps, 1),
        )

    def _patches(self, windows: Tensor) -> Tensor:
        """[units, groups, positions, kernel x channels], in at most one copy."""
        width = math.prod(self.kernel) * windows.shape[-1]
        return windows.transpose(1, 2).contiguous().view(len(windows), self.groups, -1, width)

    def _depthwise_products(self, padded: Tensor, gradient: Tensor) -> Tensor:
        """[rows, channels, kernel...]: each channel of each row, convolved with its own output gradient."""
        convolve = CONVOLUTIONS[len(self.kernel)]
        images = padded.movedim(-1, 1).flatten(0, 1)
        kernels = gradient.movedim(-1, 1).flatten(0, 1)
        # The output gradient is the kernel here, so the stride and the dilation change places.
        products = convolve(
            images[None], kernels[:, None], stride=self.dilation, dilation=self.stride, groups=len(images)
        )
        return products[0][(slice(None), *(slice(size) for size in self.kernel))].contiguous()
