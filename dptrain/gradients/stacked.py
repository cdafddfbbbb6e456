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
from torch._C import _functorch as functorch

from dptrain.deferred import Deferred

_NO_BATCHING_RULE = "There is a performance drop"  # how torch's warning begins
_watchers: list[set[str]] = []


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


def unwrapped(tensor: Tensor) -> Tensor:
    """The ordinary tensor behind one that vmap maps over. Only that counts the writes to it."""
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return tensor


def address(tensor: Tensor) -> int:
    """Where the tensor's memory starts, which all its views share, inside vmap or outside."""
    tensor = unwrapped(tensor)
    return id(tensor.memory) if isinstance(tensor, Deferred) else tensor.untyped_storage().data_ptr()


def _stacked(tensor: Tensor, level: int, units: int) -> Tensor:
    inner, axis = functorch._unwrap_batched(tensor, level)
    if axis is None:
        return inner.expand(units, *inner.shape)
    return inner.movedim(axis, 0) if axis else inner
