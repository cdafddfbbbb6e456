"""Keeping each unit's lookups inside its own table."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
            return func(*args, **kwargs)
        pair = [args[at] if at < len(args) else kwargs.pop(name) for at, name in enumerate(names)]
        table = names.index("weight")
        ids = pair[1 - table]
        pair[1 - table] = ids.clamp(0, len(pair[table]) - 1)
        inside = (pair[1 - table] == ids).unsqueeze(-1)
        if self._strict and not inside.all():
            raise OutsideTableError(f"has a token outside the model's {len(pair[table])} embeddings")
        return torch.where(inside, func(*pair, *args[2:], **kwargs), math.nan)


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
