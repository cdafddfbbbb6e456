"""Running a model on a GPU, on rows that it may fail on.

Given an index that is out of range, a CPU raises an error. A CUDA kernel asserts, after which the process can
no longer use the GPU, nor save what is on it. So outside a step, each operation that could assert is first
tried on the CPU. The model itself is not moved: it may be sharded, or make its tensors on a named device.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dptrain.gradients.cudnn import recurrence_without_cudnn

aten = torch.ops.aten
# The names that torch's operations give to their arguments of ids and of class numbers.
_INDICES = frozenset(["index", "indices", "target", "repeats"])
# These assert on numbers of any type, such as a probability above 1.
_ASSERT_ON_VALUES = frozenset(
    [aten.binary_cross_entropy, aten.multinomial, aten.bernoulli, aten.poisson, aten._assert_async]
)


@contextmanager
def trial(device: torch.device) -> Iterator[None]:
    """Meanwhile a model on `device` fails as it would on the CPU, with an error that can be caught.

    That makes the host wait for the device, so it is not for a step.
    """
    with recurrence_without_cudnn(device), nullcontext() if device.type == "cpu" else _FirstOnTheCpu():
        yield


class _FirstOnTheCpu(TorchDispatchMode):
    supports_higher_order_operators = True  # such as torch.cond, which are passed on

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, reads_values = kwargs or {}, getattr(func, "overloadpacket", None) in _ASSERT_ON_VALUES
        indices = tree_leaves([args[at] for at in _places_of_indices(func) if at < len(args)])
        if reads_values or any(
            getattr(each, "dtype", None) in (torch.int32, torch.int64) for each in indices
        ):
            # Of an embedding's table only the number of rows matters.
            given = (args[0][:, :1], *args[1:]) if func is aten.embedding.default else args
            named = {name: value for name, value in kwargs.items() if name not in ("device", "generator")}
            given, named = tree_map_only(Tensor, lambda each: _on_cpu(each, reads_values), (given, named))
            with torch.random.fork_rng([]), suppress(NotImplementedError):  # the CPU may lack the kernel
                func(*given, **named)
        return func(*args, **kwargs)


@cache
def _places_of_indices(func: Any) -> list[int]:
    """A backward pass has only the indices of its forward pass, and a library's operation may mean others."""
    if getattr(func, "namespace", None) != "aten" or "backward" in func._schema.name:
        return []
    return [at for at, argument in enumerate(func._schema.arguments) if argument.name in _INDICES]


def _on_cpu(tensor: Tensor, with_floats: bool) -> Tensor:
    """A copy. Floats that are only indexed are left out, which saves copying or gathering a large weight."""
    if tensor.is_floating_point() and not with_floats:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return tensor.to("cpu", copy=True)
