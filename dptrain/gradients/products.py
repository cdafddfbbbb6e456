"""Large matrix products, through oneDNN on the processors where that is twice as fast as torch's default.

The default is Intel's MKL, which leaves AVX-512 unused on AMD's processors. The results differ in rounding.
"""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.torch_private import onednn_linear, onednn_reordered_weight

# Below these, oneDNN's copies and calls cost more than it saves.
_FEWEST_MULTIPLICATIONS = 12_000_000
_NARROWEST = 32


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """F.linear for inputs [rows, in]. The result need not pass a gradient to the weight or the bias."""
    is_dense = weight.is_contiguous() or weight.T.is_contiguous()
    if is_dense and _suits(inputs, weight.T) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight.detach(), None if bias is None else bias.detach())
    return F.linear(inputs, weight, bias)


def add_product(total: Tensor, outputs: Tensor, inputs: Tensor) -> None:
    """Add to `total` [out, in] the sum of the outer products of the rows [rows, out] and [rows, in]."""
    if not _suits(outputs.T, inputs):
        total.addmm_(outputs.T, inputs)
    # The first factor is transposed by a slow copy. Exchanging the two costs such a copy of the result.
    elif outputs.numel() > inputs.numel() + 2 * total.numel():
        total += _onednn(_padded(inputs).T, _padded(outputs).T).T
    else:
        total += _onednn(_padded(outputs).T, _padded(inputs).T)


def multiplying_by(matrix: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """For a recurrence: the function inputs [rows, in] @ `matrix`, with the matrix prepared once."""
    if _suits(matrix.new_empty(rows, len(matrix)), matrix, fewest=_FEWEST_MULTIPLICATIONS // 8):
        return partial(_onednn, weight=onednn_reordered_weight(matrix.T.contiguous(), rows))
    return partial(torch.mm, mat2=matrix.contiguous())


@cache
def prefers_onednn() -> bool:
    """Whether the processor is AMD's with AVX-512, and no setting makes oneDNN round more than float32."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not torch.backends.mkldnn.is_available():
        return False
    if any(name.endswith("_DEFAULT_FPMATH_MODE") for name in os.environ):
        return False
    with suppress(OSError):
        return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return False


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _onednn(_padded(inputs), weight, bias).resize_(len(inputs), len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _Linear.apply(gradients[0], ctx.weight.T, None), None, None


def _suits(left: Tensor, right: Tensor, fewest: int | None = None) -> bool:
    """Whether oneDNN should compute left @ right."""
    sizes = (*left.shape, right.shape[1])
    if math.prod(sizes) < (fewest or _FEWEST_MULTIPLICATIONS) or min(sizes) < _NARROWEST:
        return False
    return left.is_cpu and left.dtype == right.dtype == torch.float32 and prefers_onednn()


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """inputs @ weight.T + bias."""
    bias = None if bias is None else bias.contiguous()
    return onednn_linear(inputs, weight, bias, "none", [], "")  # with no activation after it


def _padded(rows: Tensor) -> Tensor:
    """Contiguous, with up to a sixteenth more rows, of zeros: oneDNN compiles each new shape for 1 ms."""
    multiple = 2 ** (len(rows).bit_length() - 5)
    missing = -len(rows) % multiple
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows.contiguous()
