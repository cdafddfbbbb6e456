"""Running all the units under torch.vmap, and stepping out of it for one call.

torch's public way out, an autograd.Function with a vmap rule, takes longer than a small layer does. So this
file uses the functions that torch.vmap itself is made of.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dptrain import torch_private
from dptrain.deferred import Deferred

_NO_BATCHING_RULE = "There is a performance drop"  # how torch's warning begins
_watchers: list[set[str]] = []  # one for each `unit_by_unit_operations` that is open


def for_each_unit(function: Callable[..., Any], *arguments: Any, shared: int = 0) -> Any:
    """torch.vmap(function)(*arguments), where each unit draws its own random numbers.

    The units are the first axis of all but the first `shared` arguments.
    """
    axes = (None,) * shared + (0,) * (len(arguments) - shared)
    with warnings.catch_warnings(record=bool(_watchers)) as caught:
        warnings.filterwarnings("always" if _watchers else "ignore", _NO_BATCHING_RULE)
        result = torch.vmap(function, axes, randomness="different")(*arguments)
    for warning in caught or ():
        _watchers[-1].update(re.findall(r"batching rule for (?:aten::)?([\w:]+)", str(warning.message)))
    return result


@contextmanager
def unit_by_unit_operations() -> Iterator[set[str]]:
    """Collects the names of the operations that vmap has no rule for, and so repeats for each unit."""
    _watchers.append(set())
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def on_all_units(function: Callable[..., Any], any_unit: Tensor, *tensors: Tensor) -> Any:
    """Inside vmap, call `function` once on `tensors` with the units as their first axis.

    vmap no longer keeps the units apart there, so `function` must. It returns a tensor [units, ...], or a
    tuple of them.

    `any_unit` is any tensor that vmap maps over, so that `tensors` may also be ones that all units share,
    such as position ids.
    """
    if not is_innermost(any_unit):
        raise RuntimeError("the model calls a transform of torch.func around this layer")
    level = torch_private.level_of(any_unit)
    units = torch_private.unwrap_once(any_unit).shape[torch_private.batch_axis_of(any_unit)]
    vmap = torch_private.pop_transform()
    try:
        result = function(*(_stacked(tensor, level, units) for tensor in tensors))
    finally:
        torch_private.push_transform(vmap)
    if isinstance(result, Tensor):
        return torch_private.wrap_batched(result, 0, level)
    return tuple(torch_private.wrap_batched(part, 0, level) for part in result)


def is_innermost(any_unit: Tensor) -> bool:
    """Whether the vmap over the units is running, with no transform of the model's own inside it."""
    return torch_private.innermost_level() == torch_private.level_of(any_unit)


def inside_vmap() -> bool:
    """Whether torch.vmap or torch.func.grad is running, under which no shape may depend on the data."""
    return torch_private.transforms_are_active()


def unwrapped(tensor: Tensor) -> Tensor:
    """The ordinary tensor behind one that vmap maps over. Only its version counts the writes."""
    while torch_private.is_wrapped(tensor):
        tensor = torch_private.unwrap_once(tensor)
    return tensor


def address(tensor: Tensor) -> int:
    """Where the tensor's memory starts, which all its views share, inside vmap or outside."""
    tensor = unwrapped(tensor)
    return id(tensor.memory) if isinstance(tensor, Deferred) else tensor.untyped_storage().data_ptr()


def _stacked(tensor: Tensor, level: int, units: int) -> Tensor:
    """[units, ...] for a tensor within vmap. One that the units share is repeated, without a copy."""
    inner, axis = torch_private.unwrap_batched(tensor, level)
    if axis is None:
        return inner.expand(units, *inner.shape)
    return inner.movedim(axis, 0) if axis else inner
