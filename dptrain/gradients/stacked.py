"""Stepping out of torch.vmap for one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def on_all_units(function: Callable[..., Tensor], any_unit: Tensor, *tensors: Tensor) -> Tensor:
    """Inside vmap, call `function` once on `tensors` with the units as their first axis.

    It must treat the units independently. `any_unit` is any tensor that vmap maps over, so that
    `tensors` may also be ones that all units share, such as position ids.
    """
    return _Stacked.apply(function, any_unit, *tensors)


def inside_vmap() -> bool:
    """Whether torch.vmap or torch.func.grad is running, under which no shape may depend on the data."""
    return torch._C._are_functorch_transforms_active()


class _Stacked(torch.autograd.Function):
    """Only its vmap rule ever runs; autograd records whatever that does."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        raise RuntimeError("on_all_units was called outside vmap")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """torch.func asks that this exist."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        function, _, *tensors = arguments
        stacked = (
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, in_dims[2:], strict=True)
        )
        return function(*stacked), 0
