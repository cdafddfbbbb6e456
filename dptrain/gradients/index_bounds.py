"""Indices and labels that are out of range, on a GPU.

On a CPU they raise an error, which drops their unit. On a GPU they would be a device-side assert, after which
the weights are lost. So there they are moved into range, and a result of floats becomes NaN, which makes the
clipping rule drop the unit.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from dptrain.gradients.stacked import inside_vmap, unwrapped

# Moves a tensor's values into the range from one whole number to another, and notes whether any was outside.
Bound = Callable[[Tensor, int, int], Tensor]


def call_within_range(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of one of the `ASSERTING` functions, with its arguments moved into range."""
    were_inside: list[Tensor] = []  # a boolean for each argument that was bounded

    def bound(values: Tensor, low: int, high: int) -> Tensor:
        if values.is_cpu:  # torch checks an index that is on the host
            return values
        finite = values.nan_to_num() if values.is_floating_point() else values
        bounded = finite.clamp(low, high)
        were_inside.append((bounded == values).all())
        return bounded

    result = ASSERTING[func](func, bound, *args, **kwargs)
    if not result.is_floating_point():
        return result
    # torch's checkpointing runs a layer again without these products, and must find the same tensors saved.
    # Hooks that change nothing hide the products from it.
    with nullcontext() if inside_vmap() else saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
        for was_inside in were_inside:
            result = result * torch.where(was_inside, 1.0, math.nan).to(result.dtype)
    return result


# Each of the following calls `func` with its own arguments, of which it has bounded those that could assert.


def _along_axis(
    func: Any, bound: Bound, input: Tensor, dim: int, index: Tensor, *more: Any, **named: Any
) -> Any:
    size = input.shape[dim] if input.ndim else 1
    return func(input, dim, bound(index, 0, size - 1), *more, **named)


def _subscript(func: Any, bound: Bound, tensor: Tensor, index: Any) -> Tensor:
    parts = list(index) if isinstance(index, tuple) else [index]
    widths = [_axes_taken(part) for part in parts]
    axis = 0
    for at, part in enumerate(parts):
        # torch checks a lone number on the host, and gives a view for it, which must stay one.
        are_ids = isinstance(part, Tensor) and part.dtype in (torch.int32, torch.int64)
        if are_ids and unwrapped(part).ndim and axis < tensor.ndim:
            parts[at] = bound(part, -tensor.shape[axis], tensor.shape[axis] - 1)
        if part is ...:
            axis += tensor.ndim - sum(widths)
        else:
            axis += widths[at]
    return func(tensor, tuple(parts) if isinstance(index, tuple) else parts[0])


def _axes_taken(part: Any) -> int:
    if isinstance(part, Tensor | np.ndarray) and part.dtype in (torch.bool, torch.uint8, np.bool_):
        return part.ndim
    return 0 if part is None or part is ... or isinstance(part, bool) else 1


def _class_loss(func: Any, bound: Bound, input: Tensor, target: Tensor, **named: Any) -> Tensor:
    if not target.is_floating_point():
        target = target.long()
        ignored = target == named.get("ignore_index", -100)
        classes = input.shape[min(1, input.ndim - 1)]
        target = torch.where(ignored, target, bound(target.masked_fill(ignored, 0), 0, classes - 1))
    return func(input, target, **named)


def _binary_loss(func: Any, bound: Bound, input: Tensor, target: Tensor, **named: Any) -> Tensor:
    if not torch.is_autocast_enabled(input.device.type):
        return func(bound(input, 0, 1), bound(target, 0, 1), **named)
    # CUDA's autocast refuses this loss. That of the CPU computes it in float32, and so does this.
    if named.get("weight") is not None:
        named["weight"] = named["weight"].float()
    with torch.autocast(input.device.type, enabled=False):
        return func(bound(input.float(), 0, 1), bound(target.float(), 0, 1), **named)


def _bags(func: Any, bound: Bound, input: Tensor, weight: Tensor, **named: Any) -> Tensor:
    return func(bound(input, 0, len(weight) - 1), weight, **named)


def _one_hot(func: Any, bound: Bound, input: Tensor, num_classes: int = -1) -> Tensor:
    return func(input if num_classes < 0 else bound(input, 0, num_classes - 1), num_classes)


# The functions whose kernels assert, each with what bounds its arguments.
ASSERTING: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.gather, Tensor.gather, torch.index_select, Tensor.index_select], _along_axis),
    **dict.fromkeys([F.cross_entropy, F.nll_loss], _class_loss),
    Tensor.__getitem__: _subscript,
    F.binary_cross_entropy: _binary_loss,
    F.embedding_bag: _bags,
    F.one_hot: _one_hot,
}
