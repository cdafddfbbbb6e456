"""F.conv1d, F.conv2d, F.conv3d and their transposes. Layers with other padding modes pad, then call these."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms.windows import Windows
from dptrain.gradients.forms.zeros import Sliced
from dptrain.gradients.products import as_factors, linear
from dptrain.gradients.rules.kernel_gradients import CONVOLUTIONS, kernel_gradients
from dptrain.gradients.rules.rule import Rule
from dptrain.privacy.contribution import UnitGradients

Sizes = int | Sequence[int]
Index = tuple[EllipsisType | slice, ...]

_POINTWISE = Windows(kernel=(1, 1), stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1)
_TRANSPOSED_CONVOLUTIONS = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


class Convolution(Rule):
    """The rule for convolutions, treated as a linear layer on the windows of the input."""

    takes_16_bits = True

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
        self.input = input
        self.weight = weight
        self.bias = bias
        self.axes = weight.ndim - 1
        kernel = tuple(weight.shape[2:])
        stride = _per_axis(stride, kernel)
        dilation = _per_axis(dilation, kernel)
        self._taps: Index = ()  # the part of the kernel that is used, or () for all of it
        if isinstance(padding, str):
            before = (0,) * len(kernel)
            if padding == "same":  # an odd total puts the extra at the end
                before = tuple(step * (size - 1) // 2 for size, step in zip(kernel, dilation, strict=True))
            self._windows = Windows(kernel, stride, before, dilation, groups)
        else:
            whole = Windows(kernel, stride, _per_axis(padding, kernel), dilation, groups)
            self._windows, self._taps = _without_idle_taps(whole, input.shape[-len(kernel) :])
        self._padding = padding if isinstance(padding, str) else self._windows.padding

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, output channels, positions...], skipping any kernel taps that only ever meet padding."""
        assert weight is not None
        windows = self._windows
        convolve = CONVOLUTIONS[len(windows.kernel)]
        if self._taps:
            weight = weight.detach()[self._taps]
        if self._is_product(inputs):
            pixels = inputs.permute(0, 2, 3, 1)
            outputs = linear(pixels.flatten(0, 2), weight[:, :, 0, 0], bias)
            return outputs.unflatten(0, pixels.shape[:3]).permute(0, 3, 1, 2)
        return convolve(inputs, weight, bias, windows.stride, self._padding, windows.dilation, windows.groups)

    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """The kernel's gradients [units, *shape]."""
        gradients = kernel_gradients(self._windows, *as_factors(inputs, gradient), units)
        return Sliced(gradients, self._taps, shape) if self._taps else gradients

    def _is_product(self, inputs: Tensor) -> bool:
        """Whether this is a 1x1 convolution that a CPU does sooner as a matrix product, in the same order.

        oneDNN compiles a kernel for each shape, and with Poisson sampling most steps bring a new one.
        It keeps them all, so the first tens of steps are slower, and memory grows by up to about 200 MB.
        """
        if self._windows != _POINTWISE or not inputs.is_cpu:
            return False
        is_one_pixel = inputs.shape[2:] == (1, 1)
        return is_one_pixel or _is_channels_last(inputs)


class TransposedConvolution(Rule):
    """The rule for transposed convolutions: convolutions with the input and the output exchanged."""

    takes_16_bits = True

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> None:
        self.input = input
        self.weight = weight
        self.bias = bias
        self.axes = weight.ndim - 1
        kernel = tuple(weight.shape[2:])
        self._windows = Windows(
            kernel, _per_axis(stride, kernel), _per_axis(padding, kernel), _per_axis(dilation, kernel), groups
        )
        self._output_padding = output_padding

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, output channels, positions...]."""
        assert weight is not None
        windows = self._windows
        convolve = _TRANSPOSED_CONVOLUTIONS[len(windows.kernel)]
        return convolve(
            inputs,
            weight,
            bias,
            windows.stride,
            windows.padding,
            self._output_padding,
            windows.groups,
            windows.dilation,
        )

    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """The kernel's gradients [units, *shape]."""
        inputs, gradient = as_factors(inputs, gradient)
        return kernel_gradients(self._windows, gradient, inputs, units)


def joined_images(recorder: Any, func: Callable[..., Tensor], types: Any, args: Any, kwargs: Any) -> Tensor:
    """torch.cat of images along their channels. vmap's own would lose their channels-last order."""
    given = dict(zip(("tensors", "dim"), args, strict=False)) | kwargs
    images = given.get("tensors", ())
    if len(given) != 2 or given.get("dim") != 1 or {image.ndim for image in images} != {4}:
        return func(*args, **kwargs)
    if not all(_is_channels_last(image) for image in images):
        return func(*args, **kwargs)
    return torch.cat([image.permute(0, 2, 3, 1) for image in images], 3).permute(0, 3, 1, 2)


def _is_channels_last(images: Tensor) -> bool:
    return images.stride(1) == 1 and not images.is_contiguous()


@lru_cache(maxsize=256)
def _without_idle_taps(whole: Windows, sizes: torch.Size) -> tuple[Windows, Index]:
    """The windows of the taps that meet the input rather than its padding, and their index; () for all taps.

    In the last stage of an ImageNet model on small images, that saves eight ninths of the work or more.
    """
    taps = []
    padding = []
    for size, kernel, pad, stride in zip(sizes, whole.kernel, whole.padding, whole.stride, strict=True):
        moves = (size + 2 * pad - kernel) // stride  # from the first window to the last
        first = max(0, pad - moves * stride)
        stop = min(kernel, pad + size)
        moves_once_trimmed = (size + 2 * (pad - first) - (stop - first)) // stride
        if moves < 0 or first >= stop or moves_once_trimmed != moves:
            first = 0
            stop = kernel
        taps.append(slice(first, stop))
        padding.append(pad - first)
    kernels = tuple(used.stop - used.start for used in taps)
    if kernels == whole.kernel or set(whole.dilation) != {1}:
        return whole, ()
    return Windows(kernels, whole.stride, tuple(padding), whole.dilation, whole.groups), (..., *taps)


def _per_axis(sizes: Sizes, kernel: tuple[int, ...]) -> tuple[int, ...]:
    listed = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return listed * len(kernel) if len(listed) == 1 else listed
