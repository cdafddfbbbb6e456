"""Matrix products with float32 results, each by the torch operation that is fastest on the device.

- A GPU's tensor cores multiply 16-bit factors exactly, and add the products up in float32.
- On x86 torch takes its matrix products from Intel's MKL, which leaves AVX-512 unused on AMD's processors.
  Its convolutions use all of it, so there a large product is twice as fast as a convolution of size 1x1.
"""

import os
import platform
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from dptrain.gradients.replay.recording import one_step
from dptrain.torch_private import unsafe_view

# The most by which the two parts from `in_two_parts` miss a value, as a share of it. Each keeps 8 bits.
TWO_PARTS_ERROR = 2.0**-16 + 2.0**-22
# Tensor cores cut their sums off where other processors round them, so their error grows with the length.
LONGEST_16_BIT_SUM = 2048

# Below these, a convolution's copies and calls cost more than it saves.
_FEWEST_MULTIPLICATIONS = 8_000_000
_FEWEST_ROWS = 48
_NARROWEST = 16
# It means nothing to a kernel of size 1x1, but without it torch hands some of those back to MKL.
IDLE_DILATION = 2


def is_16_bit(tensor: Tensor) -> bool:
    """Whether the tensor is bfloat16 or float16."""
    return tensor.dtype in (torch.bfloat16, torch.float16)


def as_factors(inputs: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A layer's inputs and output gradient in one type: the layer's 16 bits on tensor cores, or float32."""
    if is_16_bit(gradient) and has_tensor_cores(gradient.device, gradient.dtype):
        return inputs.to(gradient.dtype), gradient
    return inputs.float(), gradient.float()


@cache
def has_tensor_cores(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the device multiplies matrices of this 16-bit type into a float32 result."""
    if device.type != "cuda" or torch.version.hip:
        return False
    generation, _ = torch.cuda.get_device_capability(device)
    return generation >= (8 if dtype == torch.bfloat16 else 7)


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right in float32 or better, for factors of one type and with the same leading axes."""
    if not is_16_bit(left):
        return left @ right
    if not left.is_cuda:
        return left.float() @ right.float()
    if left.ndim == 2:
        return torch.mm(left, right, out_dtype=torch.float32)
    products = torch.bmm(left.flatten(0, -3), right.flatten(0, -3), out_dtype=torch.float32)
    return products.unflatten(0, left.shape[:-2])


def gram(factor: Tensor) -> Tensor:
    """[..., rows, rows] in float32 or better: the inner products of the rows of [..., rows, width]."""
    blocks = factor.split(LONGEST_16_BIT_SUM, -1) if is_16_bit(factor) else [factor]
    return reduce(Tensor.add_, (product(block, block.mT) for block in blocks))


def in_two_parts(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """`values` x `weights` as the first bfloat16 part less the second: its rounding, and that one's error."""
    rounded = torch.mul(values, weights, out=torch.empty_like(values, dtype=torch.bfloat16))
    error = torch.addcmul(rounded, values, weights, value=-1, out=torch.empty_like(rounded))
    return rounded, error


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """F.linear for inputs [rows, in]. The result need not pass a gradient to the weight or the bias."""
    if _may_be_a_convolution(inputs, len(weight)) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight.detach(), None if bias is None else bias.detach())
    return F.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _linear_by_size(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _Linear.apply(gradients[0], ctx.weight.T, None), None, None


@one_step
def _linear_by_size(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _is_large(inputs, len(weight)):
        return F.linear(inputs, weight, bias)
    if weight.T.is_contiguous():
        outputs = F.conv_transpose2d(_as_image(inputs), _as_kernel(weight.T), bias, dilation=IDLE_DILATION)
    else:
        outputs = F.conv2d(_as_image(inputs), _as_kernel(weight), bias, dilation=IDLE_DILATION)
    return unsafe_view(outputs.permute(0, 2, 3, 1)[0, : len(inputs)].contiguous(), [len(inputs), len(weight)])


def add_product(total: Tensor, outputs: Tensor, inputs: Tensor, sign: int = 1) -> None:
    """Add to `total` [out, in...] the outer products of the rows [rows, out] and [rows, in], times `sign`."""
    if _may_be_a_convolution(inputs, len(total)) and _is_large(inputs, len(total)):
        shape = (len(total), inputs.shape[1], 1, 1)
        sums = conv2d_weight(_as_image(inputs), shape, _as_image(outputs), dilation=IDLE_DILATION)
        total.add_(sums.reshape(total.shape), alpha=sign)
    elif (total.ndim == 2 or total.is_contiguous()) and not is_16_bit(inputs):
        total.flatten(1).addmm_(outputs.T, inputs, alpha=sign)
    else:
        total.add_(product(outputs.T, inputs).view(total.shape), alpha=sign)


def with_common_length(rows: Tensor) -> Tensor:
    """On a CPU, `rows` and up to a sixteenth more, of zeros.

    There a convolution is compiled for each new shape, which takes a millisecond or two and up to a megabyte.
    """
    multiple = 2 ** max(0, len(rows).bit_length() - 5)
    missing = -len(rows) % multiple
    if missing == 0 or not rows.is_cpu:
        return rows
    last_axis = rows.movedim(1, -1)  # so that images stay in channels-last order
    return torch.cat([last_axis, last_axis.new_zeros(missing, *last_axis.shape[1:])]).movedim(-1, 1)


def has_fast_convolutions() -> bool:
    """Whether torch has kernels for this processor's convolutions, and does not make them of products."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.backends.mkldnn.is_available()


def cpu_convolutions_may_round() -> bool:
    """Whether the environment lets a CPU's float32 convolutions use fewer bits, which torch cannot undo."""
    return "ONEDNN_DEFAULT_FPMATH_MODE" in os.environ or "DNNL_DEFAULT_FPMATH_MODE" in os.environ


@cache
def prefers_convolutions() -> bool:
    """Whether the processor is AMD's with AVX-512, and no setting makes convolutions round to 16 bits."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not has_fast_convolutions():
        return False
    if cpu_convolutions_may_round():
        return False
    with suppress(OSError):
        return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return "AuthenticAMD" in platform.processor()  # as Windows has it


def _may_be_a_convolution(inputs: Tensor, width_out: int) -> bool:
    if min(inputs.shape[1], width_out) < _NARROWEST:
        return False
    return inputs.is_cpu and inputs.dtype == torch.float32 and prefers_convolutions()


def _is_large(inputs: Tensor, width_out: int) -> bool:
    return len(inputs) >= _FEWEST_ROWS and inputs.numel() * width_out >= _FEWEST_MULTIPLICATIONS


def _as_image(rows: Tensor) -> Tensor:
    """[1, width, rows, 1] in channels-last order, from `rows` [rows, width] in one of a few numbers."""
    return with_common_length(rows).contiguous().view(1, -1, 1, rows.shape[1]).permute(0, 3, 1, 2)


def _as_kernel(matrix: Tensor) -> Tensor:
    return matrix.contiguous().view(len(matrix), 1, 1, -1).permute(0, 3, 1, 2)
