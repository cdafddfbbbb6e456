"""Finding out which of a model's inputs are ids, and how many ids its embedding tables have rows for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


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
