"""Keeping each unit's lookups inside its own table."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from dptrain.gradients.index_bounds import ASSERTING, call_within_range

# The functions that look up ids in a table, with the names of their first two arguments.
_LOOKUPS: dict[Any, tuple[str, str]] = {
    F.embedding: ("input", "weight"),
    torch.embedding: ("weight", "indices"),
    torch.ops.aten.embedding: ("weight", "indices"),
    torch.ops.aten.embedding.default: ("weight", "indices"),
}


class OutsideTableError(IndexError):
    """An id that an embedding table has no row for."""


class BoundedLookups(TorchFunctionMode):
    """An id outside an embedding table gives NaN, so the clipping rule drops its unit.

    vmap lays the units' tables end to end. Unchecked, such an id would reach another unit's table, and
    write to that unit's gradient. With `strict`, which is for checks before training, it raises instead.

    On a GPU, other indices and labels are bounded too, as index_bounds.py describes.
    """

    def __init__(self, strict: bool = False) -> None:
        super().__init__()
        self._strict = strict

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in _LOOKUPS:
            return self._look_up(func, args, kwargs)
        if func in ASSERTING and not self._strict:
            first_argument = args[0] if args else kwargs["input"]
            if not first_argument.is_cpu:
                return call_within_range(func, args, kwargs)
        return func(*args, **kwargs)

    def _look_up(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        names = _LOOKUPS[func]
        first = args[0] if args else kwargs.pop(names[0])
        second = args[1] if len(args) > 1 else kwargs.pop(names[1])
        table_is_first = names[0] == "weight"
        table = first if table_is_first else second
        ids = second if table_is_first else first
        bounded_ids = ids.clamp(0, len(table) - 1)
        inside = (bounded_ids == ids).unsqueeze(-1)
        if self._strict and not inside.all():
            raise OutsideTableError(f"has a token outside the model's {len(table)} embeddings")
        leading = (table, bounded_ids) if table_is_first else (bounded_ids, table)
        return torch.where(inside, func(*leading, *args[2:], **kwargs), math.nan)
