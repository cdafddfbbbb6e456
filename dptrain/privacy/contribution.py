"""The per-unit gradients of one parameter, as the clipping rules see them."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class UnitGradients(Protocol):
    """One parameter's gradient for each unit of a chunk.

    They may be held in a factored form that gives norms and weighted sums without building the gradients.
    """

    @property
    def nbytes(self) -> int:
        """The memory that this form of the gradients takes, in bytes."""

    def dense(self) -> Tensor:
        """The gradients written out, [units, *parameter shape], in float32 or better."""

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: squared L2 norms over the coordinates where `mask` is 1, or over all.

        Never below the true value by more than a rounding of it, and not finite if the gradient is not.
        """

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the sum of the gradients, weighted by `weights` [units], to `total` [*parameter shape].

        A unit of weight 0 adds exactly 0, even if its gradient holds NaN. A unit whose norm is not finite
        must be given that weight.
        """


@dataclass
class Dense:
    """Gradients written out in full. Owns `values` [units, *parameter shape], and may overwrite them."""

    values: Tensor

    @property
    def nbytes(self) -> int:
        """The bytes of `values`."""
        return self.values.nbytes

    def dense(self) -> Tensor:
        """`values` itself, not a copy."""
        return self.values

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: the squared L2 norm of each unit's values, multiplied by `mask` if there is one."""
        values = self.values if mask is None else self.values * mask
        return row_norms(values, 2).square()

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`."""
        values = summable(self.values, weights)
        if values.ndim == 2 and values.dtype == total.dtype:
            total.addmv_(values.T, weights)
            return
        order = _memory_order(values)
        target = total.permute([axis - 1 for axis in order])
        # MKL may give one vector's product to one thread. So the coordinates are shared among the threads.
        shares = math.gcd(total.numel(), torch.get_num_threads()) if values.is_cpu else 1
        by_share = values.permute(0, *order).reshape(len(values), shares, -1).transpose(0, 1)
        target += torch.bmm(weights.expand(shares, 1, -1), by_share).view(target.shape)


def summable(values: Tensor, weights: Tensor) -> Tensor:
    """`values`, with NaN and infinities as zeros, since a weight of 0 times either would be NaN.

    A unit that has one has no finite norm, and so has a weight of 0. Without such a weight there is nothing
    to zero, which saves a CPU a pass over the values. A GPU would lose more by waiting for the answer.
    """
    if weights.is_cpu and weights.all():
        return values
    return values.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def row_norms(values: Tensor, order: int) -> Tensor:
    """[len(values)]: the L1 or L2 norm (`order`) of each values[i].

    It is summed in stages, because one float32 sum of a million terms can be 0.1% too low.
    """
    flat = values if values.ndim == 2 else values.permute(0, *_memory_order(values)).reshape(len(values), -1)
    while flat.shape[1] > 1024:
        # Each block of 512 values is replaced by its norm, which leaves the norm of the row as it is.
        whole = flat.shape[1] // 512 * 512
        blocks = torch.linalg.vector_norm(flat[:, :whole].unflatten(1, (-1, 512)), order, dim=2)
        flat = torch.cat([blocks, flat[:, whole:]], dim=1) if whole < flat.shape[1] else blocks
    return torch.linalg.vector_norm(flat, order, dim=1)


def _memory_order(values: Tensor) -> list[int]:
    """The axes after the first, as they lie in memory, so that flattening them needs no copy."""
    return sorted(range(1, values.ndim), key=lambda axis: -values.stride()[axis])
