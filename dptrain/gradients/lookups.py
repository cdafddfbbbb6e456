"""Keeping each unit's lookups inside its own table."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from dptrain.gradients.stacked import inside_vmap, unwrapped

# Moves a tensor's values into the range from one whole number to another, and notes whether any was outside.
Bound = Callable[[Tensor, int, int], Tensor]

_ATEN = ("weight", "indices")
# The names of each function's first two arguments.
_LOOKUPS: dict[Any, tuple[str, str]] = {
    F.embedding: ("input", "weight"),
    torch.embedding: _ATEN,
    torch.ops.aten.embedding: _ATEN,
    torch.ops.aten.embedding.default: _ATEN,
}


class OutsideTableError(IndexError):
    """An id that an embedding table has no row for."""


class BoundedLookups(TorchFunctionMode):
    """An id outside an embedding table gives NaN, so the clipping rule drops its unit.

    vmap lays the units' tables end to end. Unchecked, such an id would reach another unit's table, and
    write to that unit's gradient. With `strict`, which is for checks before training, it raises instead.

    Any other index or label that is out of range is an error on the CPU. On a GPU it would be a device-side
    assert, which loses the weights. There it is moved into range, and a result of floats is all NaN.
    """

    def __init__(self, strict: bool = False) -> None:
        super().__init__()
        self._strict = strict

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        names = _LOOKUPS.get(func)
        if names is None:
            if func in _ASSERTING and not self._strict and not (args[0] if args else kwargs["input"]).is_cpu:
                return _within_range(func, args, kwargs)
            return func(*args, **kwargs)
        pair = [args[at] if at < len(args) else kwargs.pop(name) for at, name in enumerate(names)]
        table = names.index("weight")
        ids = pair[1 - table]
        pair[1 - table] = ids.clamp(0, len(pair[table]) - 1)
        inside = (pair[1 - table] == ids).unsqueeze(-1)
        if self._strict and not inside.all():
            raise OutsideTableError(f"has a token outside the model's {len(pair[table])} embeddings")
        return torch.where(inside, func(*pair, *args[2:], **kwargs), math.nan)


def _within_range(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    inside: list[Tensor] = []

    def bound(values: Tensor, low: int, high: int) -> Tensor:
        kept = (values.nan_to_num() if values.is_floating_point() else values).clamp(low, high)
        if not values.is_cpu:  # torch checks an index that is on the host
            inside.append((kept == values).all())
        return values if values.is_cpu else kept

    result = _ASSERTING[func](func, bound, *args, **kwargs)
    # torch's checkpointing runs a layer again without this mode, and must find the same tensors saved.
    with nullcontext() if inside_vmap() else saved_tensors_hooks(lambda kept: kept, lambda kept: kept):
        for each in inside if result.is_floating_point() else ():
            result = result * torch.where(each, 1.0, math.nan).to(result.dtype)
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
        axis += tensor.ndim - sum(widths) if part is ... else widths[at]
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
    return func(bound(input, 0, 1), bound(target, 0, 1), **named)


def _bags(func: Any, bound: Bound, input: Tensor, weight: Tensor, **named: Any) -> Tensor:
    return func(bound(input, 0, len(weight) - 1), weight, **named)


def _one_hot(func: Any, bound: Bound, input: Tensor, num_classes: int = -1) -> Tensor:
    return func(input if num_classes < 0 else bound(input, 0, num_classes - 1), num_classes)


_ASSERTING: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.gather, Tensor.gather, torch.index_select, Tensor.index_select], _along_axis),
    **dict.fromkeys([F.cross_entropy, F.nll_loss], _class_loss),
    Tensor.__getitem__: _subscript,
    F.binary_cross_entropy: _binary_loss,
    F.embedding_bag: _bags,
    F.one_hot: _one_hot,
}


class CastsToIds(TorchFunctionMode):
    """Collects the `floats` that are made into whole numbers, as when one tensor holds quantities and ids."""

    def __init__(self) -> None:
        super().__init__()
        self.floats: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        is_cast = func in (Tensor.long, Tensor.int, Tensor.to, Tensor.type) and isinstance(result, Tensor)
        if is_cast and args[0].is_floating_point() and result.dtype in (torch.int64, torch.int32):
            self.floats.append(args[0])
        return result


def table_sizes(module: nn.Module) -> list[int]:
    """The number of rows in each of the module's embedding tables."""
    tables = nn.Embedding | nn.EmbeddingBag
    return [layer.num_embeddings for layer in module.modules() if isinstance(layer, tables)]
