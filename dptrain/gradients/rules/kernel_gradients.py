"""Each unit's gradient of a convolution's kernel, in the form and by the operations that cost least.

With few positions and many channels the gradients stay factored. Otherwise they are written out. The choice
depends on one unit's shapes, the type and the device, and never on a value or on the number of units.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms.convolved import Convolved
from dptrain.gradients.forms.outer import (
    COST_OF_MEMORY,
    as_parameter,
    gram_is_cheaper,
    stays_factored_in_16_bits,
)
from dptrain.gradients.forms.windows import Windows
from dptrain.gradients.products import cpu_convolutions_may_round, has_fast_convolutions, is_16_bit
from dptrain.gradients.replay.recording import one_step
from dptrain.privacy.contribution import Dense, UnitGradients

CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}  # by the number of spatial axes

# A CPU takes a few units at a time, so that the copies that it makes of them stay in its cache.
_PIECE_BYTES = 1 << 20
_COST_OF_MEMORY_ON_A_GPU = 150  # as COST_OF_MEMORY
_PASSES_OVER_A_GRAM = 3  # in units of that cost
# With fewer, a grouped convolution spends more on reordering its result than it saves on the product.
_FEWEST_POSITIONS_FOR_GROUPS = 128
_NARROWEST_POINTWISE = 64  # channels; the windows of a 1x1 kernel need no copy, and groups do


def kernel_gradients(windows: Windows, inputs: Tensor, gradient: Tensor, units: int) -> UnitGradients:
    """The gradients [units, out, in of a group, kernel...].

    `inputs` are [rows, in, sizes...], and `gradient` is that of the output [rows, out, positions...].
    """
    windows, inputs = windows.fitted(inputs, gradient.shape[2:])
    shape = windows.kernel_shape(inputs, gradient)
    positions = len(gradient) // units * gradient.shape[2:].numel()
    width_in = shape[1:].numel()
    width_out = shape[0] // windows.groups
    suits_groups = inputs.is_cpu and has_fast_convolutions() and _groups_are_faster(windows, shape, positions)
    if shape[1] == width_out == 1:
        inputs = inputs.float()
        gradient = gradient.float()
        if suits_groups:
            return Dense(_with_units_as_groups(windows, inputs, gradient, units))
        return _depthwise(windows, inputs, gradient, units)
    if is_16_bit(gradient):
        if stays_factored_in_16_bits(positions, width_in, width_out):
            return windows.outer(inputs, gradient, units)
        return windows.outer(inputs, gradient, units).written_out()
    if _convolved_is_cheaper(windows, inputs, gradient, units):
        return Convolved(windows, inputs, gradient, units)
    copied = 0 if math.prod(windows.kernel) == 1 else positions * width_in
    if gram_is_cheaper(positions, width_in, width_out, copied):
        return windows.outer(inputs, gradient, units)
    if not inputs.is_cpu:
        return windows.outer(inputs, gradient, units).written_out()
    if suits_groups:
        return Dense(_with_units_as_groups(windows, inputs, gradient, units))
    return Dense(_from_copied_windows(windows, inputs, gradient, units))


def _convolved_is_cheaper(windows: Windows, inputs: Tensor, gradient: Tensor, units: int) -> bool:
    """Whether the windows overlap, and the Gram matrices of the pixels cost less than the full gradients."""
    rows = len(inputs) // units
    pixels = rows * inputs.shape[2:].numel()
    positions = rows * gradient.shape[2:].numel()
    if windows.groups > 1 or positions * math.prod(windows.kernel) <= pixels:
        return False
    if inputs.is_cpu and cpu_convolutions_may_round():  # the weighted sum could then pass the norm
        return False
    memory = COST_OF_MEMORY if inputs.is_cpu else _COST_OF_MEMORY_ON_A_GPU
    grams = pixels**2 * (inputs.shape[1] + _PASSES_OVER_A_GRAM * memory) + positions**2 * gradient.shape[1]
    return grams < memory * windows.kernel_shape(inputs, gradient).numel()


def _groups_are_faster(windows: Windows, shape: torch.Size, positions: int) -> bool:
    """Whether a CPU's grouped convolution is the fastest way to write out gradients of this shape."""
    if positions * min(windows.groups, 2) < _FEWEST_POSITIONS_FOR_GROUPS:
        return False
    if shape[1] == 1:  # it has a fast kernel only where each channel is filtered alone, in small windows
        return shape[0] == windows.groups > 1 and len(windows.kernel) < 3 and max(windows.kernel) <= 3
    return math.prod(windows.kernel) > 1 or min(shape[:2]) >= _NARROWEST_POINTWISE


@one_step
def _from_copied_windows(windows: Windows, inputs: Tensor, gradient: Tensor, units: int) -> Tensor:
    """Written out on a CPU, as one matrix product for each unit."""
    shape = windows.kernel_shape(inputs, gradient)
    width = shape[1:].numel()
    unfolded = windows.unfolded(inputs, units)
    outputs = windows.by_group(gradient, units).mT
    values = inputs.new_empty(*outputs.shape[:3], width)
    at_once = _units_at_once(unfolded[0].nbytes)
    for a, g, piece in zip(
        unfolded.split(at_once), outputs.split(at_once), values.split(at_once), strict=True
    ):
        torch.matmul(g, a.contiguous().view(len(a), windows.groups, -1, width), out=piece)
    return as_parameter(values, shape)


@one_step
def _with_units_as_groups(windows: Windows, inputs: Tensor, gradient: Tensor, units: int) -> Tensor:
    """Written out on a CPU, as the ordinary gradient of a convolution with groups for each unit."""
    shape = windows.kernel_shape(inputs, gradient)
    values = as_parameter(inputs.new_empty(units, shape.numel()), shape)
    at_once = _units_at_once((inputs.nbytes + gradient.nbytes) // units)
    rows = at_once * len(inputs) // units
    for a, g, piece in zip(inputs.split(rows), gradient.split(rows), values.split(at_once), strict=True):
        count = len(piece)
        grouped = replace(windows, groups=count * windows.groups)
        kernels = grouped.summed_gradient(_side_by_side(a, count), _side_by_side(g, count))
        piece.copy_(kernels.unflatten(0, (count, -1)))
    return values


def _units_at_once(copied_bytes: int) -> int:
    """How many units a CPU takes at once, if it copies this many bytes of each."""
    return torch.get_num_threads() * max(1, _PIECE_BYTES // copied_bytes)


def _depthwise(windows: Windows, inputs: Tensor, gradient: Tensor, units: int) -> Dense:
    """For one channel in each group: each channel of each row, convolved with its own output gradient."""
    if gradient.shape[2:].numel() == 1:  # torch would run such a convolution one group at a time
        return Dense(windows.outer(inputs, gradient, units).dense())
    kernels = gradient.flatten(0, 1)[:, None]
    # In channels-last order cuDNN may run several groups as one, with zeros between them, which pass on NaN.
    images = _side_by_side(inputs, len(inputs)) if inputs.is_cpu else inputs.flatten(0, 1)[None].contiguous()
    convolve = CONVOLUTIONS[len(windows.kernel)]
    # The output gradient is the kernel here, so the stride and the dilation change places.
    products = convolve(
        images, kernels, None, windows.dilation, windows.padding, windows.stride, len(kernels)
    )
    by_row = products[0][(slice(None), *(slice(size) for size in windows.kernel))]
    return Dense(by_row.reshape(units, -1, inputs.shape[1], 1, *windows.kernel).sum(1))


def _side_by_side(images: Tensor, units: int) -> Tensor:
    """[rows of a unit, units x channels, sizes...] in channels-last order."""
    by_unit = images.movedim(1, -1).unflatten(0, (units, -1))
    return by_unit.movedim(0, -2).contiguous().flatten(-2).movedim(-1, 1)
