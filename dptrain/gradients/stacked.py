"""Stepping out of torch.vmap for one call.

torch's public way, an autograd.Function with a vmap rule, takes longer than a small layer does. So this file
uses the functions that torch.vmap itself is made of.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch


def on_all_units(function: Callable[..., Any], any_unit: Tensor, *tensors: Tensor) -> Any:
    """Inside vmap, call `function` once on `tensors` with the units as their first axis.

    It must treat the units independently, and return a tensor or a tuple of tensors with that axis first.
    `any_unit` is any tensor that vmap maps over, so that `tensors` may also be ones that all units share,
    such as position ids.
    """
    if not is_innermost(any_unit):
        raise RuntimeError("the model calls a transform of torch.func around this layer")
    level = functorch.maybe_get_level(any_unit)
    units = functorch.get_unwrapped(any_unit).shape[functorch.maybe_get_bdim(any_unit)]
    vmap = functorch.pop_dynamic_layer_stack()
    try:
        result = function(*(_stacked(tensor, level, units) for tensor in tensors))
    finally:
        functorch.push_dynamic_layer_stack(vmap)
    if isinstance(result, Tensor):
        return functorch._add_batch_dim(result, 0, level)
    return tuple(functorch._add_batch_dim(part, 0, level) for part in result)


def is_innermost(any_unit: Tensor) -> bool:
    """Whether the vmap over the units is running, with no transform of the model's own inside it."""
    return functorch.maybe_current_level() == functorch.maybe_get_level(any_unit)


def inside_vmap() -> bool:
    """Whether torch.vmap or torch.func.grad is running, under which no shape may depend on the data."""
    return torch._C._are_functorch_transforms_active()


def _stacked(tensor: Tensor, level: int, units: int) -> Tensor:
    inner, axis = functorch._unwrap_batched(tensor, level)
    if axis is None:
        return inner.expand(units, *inner.shape)
    return inner.movedim(axis, 0) if axis else inner
