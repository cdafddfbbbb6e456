"""Where a convolution's kernel meets its input. A convolution is a linear layer on those windows."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms.outer import Outer
from dptrain.gradients.products import IDLE_DILATION

_KERNEL_GRADIENTS = {
    1: torch.nn.grad.conv1d_weight,
    2: torch.nn.grad.conv2d_weight,
    3: torch.nn.grad.conv3d_weight,
}
_SHORT_RUN = 16  # numbers that lie side by side; a CPU takes about as long to copy fewer
_WIDEST = torch.complex128  # a GPU copies scattered elements of 16 bytes almost as fast as those of 2


@dataclass(frozen=True)
class Windows:
    """Each tuple has an entry for each spatial axis.

    In the methods, `inputs` are [rows, in, sizes...], and `gradient` is that of the output
    [rows, out, positions...]. All but `fitted` need the windows and the inputs that `fitted` returns.
    """

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def positions(self, sizes: torch.Size) -> tuple[int, ...]:
        """How many windows there are along each axis of an input of these sizes."""
        axes = zip(sizes, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return tuple(
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in axes
        )

    def fitted(self, inputs: Tensor, positions: torch.Size) -> tuple["Windows", Tensor]:
        """Windows and inputs that give just these `positions`, where the two ends need different padding."""
        if self.positions(inputs.shape[2:]) == positions:
            return self, inputs
        sides: list[int] = []
        for axis, count in enumerate(positions):
            span = (count - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1
            before = self.padding[axis]
            sides = [before, span - before - inputs.shape[2 + axis], *sides]
        return replace(self, padding=(0,) * len(positions)), F.pad(inputs, sides)

    def kernel_shape(self, inputs: Tensor, gradient: Tensor) -> torch.Size:
        """[out, in of a group, kernel...]."""
        return torch.Size([gradient.shape[1], inputs.shape[1] // self.groups, *self.kernel])

    def summed_gradient(self, inputs: Tensor, gradient: Tensor) -> Tensor:
        """The kernel's gradient over all the rows, as ordinary training computes it."""
        shape = self.kernel_shape(inputs, gradient)
        compute = _KERNEL_GRADIENTS[len(self.kernel)]
        is_pointwise = inputs.is_cpu and math.prod(self.kernel) == 1
        dilation = (IDLE_DILATION,) * len(self.kernel) if is_pointwise else self.dilation
        return compute(inputs, shape, gradient, self.stride, self.padding, dilation, self.groups)

    def outer(self, inputs: Tensor, gradient: Tensor, units: int) -> Outer:
        """The kernel's gradients as a linear layer's, whose inputs are copies of the windows."""
        shape = self.kernel_shape(inputs, gradient)
        patches = _contiguous(self.unfolded(inputs, units)).view(units, self.groups, -1, shape[1:].numel())
        return Outer(patches, self.by_group(gradient, units), shape)

    def by_group(self, gradient: Tensor, units: int) -> Tensor:
        """The gradient as [units, groups, positions, out of a group]."""
        width = gradient.shape[1] // self.groups
        return gradient.movedim(1, -1).reshape(units, -1, self.groups, width).transpose(1, 2)

    def gram(self, inputs: Tensor, units: int) -> Tensor:
        """[units, windows, windows]: the inner products of a unit's windows, which are never copied.

        That of two windows is the sum, over the kernel's taps, of that of the two pixels under the tap.
        """
        rows = len(inputs) // units
        sizes = inputs.shape[2:]
        pixels = inputs.movedim(1, -1).reshape(units, -1, inputs.shape[1])
        gram = (pixels @ pixels.mT).view(units, rows, *sizes, rows, *sizes)
        for axis, count in enumerate(self.positions(sizes)):
            gram = self._summed_over_taps(gram, axis, count)
        return gram.flatten(1, 1 + len(sizes)).flatten(2)

    def _summed_over_taps(self, gram: Tensor, axis: int, count: int) -> Tensor:
        """`gram` [units, rows, sizes..., rows, sizes...], with `count` windows for one axis's pixels."""
        first = 2 + axis
        second = first + 1 + len(self.kernel)
        size = gram.shape[first]
        stride = self.stride[axis]

        def both(part: slice) -> tuple[slice, ...]:
            return tuple(part if at in (first, second) else slice(None) for at in range(gram.ndim))

        sums = gram.new_zeros([count if at in (first, second) else n for at, n in enumerate(gram.shape)])
        for tap in range(self.kernel[axis]):
            offset = tap * self.dilation[axis] - self.padding[axis]  # of the pixel under the first window
            start = max(0, math.ceil(-offset / stride))
            stop = min(count, math.ceil((size - offset) / stride))
            if start < stop:
                pixels = slice(offset + start * stride, offset + (stop - 1) * stride + 1, stride)
                sums[both(slice(start, stop))].add_(gram[both(pixels)])
        return sums

    def unfolded(self, inputs: Tensor, units: int) -> Tensor:
        """A view [units, groups, rows, positions..., kernel..., channels of a group] of the padded input."""
        windows = inputs.movedim(1, -1)
        if any(self.padding):
            windows = F.pad(windows, [0, 0, *(side for side in reversed(self.padding) for _ in range(2))])
        windows = windows.contiguous().unflatten(-1, (self.groups, -1)).movedim(-2, 1)
        axes = len(self.kernel)
        for axis in reversed(range(axes)):
            span = (self.kernel[axis] - 1) * self.dilation[axis] + 1
            windows = windows.unfold(2 + axis, span, self.stride[axis])[..., :: self.dilation[axis]]
            windows = windows.movedim(-1, 2 + axes)
            if axis == axes - 1 and self._has_short_runs(inputs):
                # With the last axis unfolded first, and its windows outermost, each whole window is one run.
                windows = windows.movedim(2 + axis, 2).contiguous().movedim(2, 2 + axis)
        return windows.unflatten(0, (units, -1)).transpose(1, 2)

    def _has_short_runs(self, inputs: Tensor) -> bool:
        """Whether a window is many short pieces of memory, which other windows share."""
        run = self.kernel[-1] * inputs.shape[1] // self.groups
        overlaps = len(self.kernel) > 1 and self.kernel[-2] > 2 * self.stride[-2]
        return inputs.is_cpu and overlaps and run <= _SHORT_RUN


def _contiguous(values: Tensor) -> Tensor:
    """`values.contiguous()`. A GPU copies them in wider elements where they line up."""
    together = _WIDEST.itemsize // values.element_size()
    steps = (values.shape[-1], values.storage_offset(), *values.stride()[:-1])
    if values.is_cuda and values.stride(-1) == 1 and all(step % together == 0 for step in steps):
        return values.view(_WIDEST).contiguous().view(values.dtype)
    return values.contiguous()
