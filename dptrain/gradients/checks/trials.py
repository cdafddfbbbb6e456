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

from dptrain.gradients.cudnn import recurrence_without_cudnn
from dptrain.torch_private import DispatchMode, assert_async, schema_of, tree_leaves, tree_map_only

aten = torch.ops.aten
# The names that torch's operations give to their arguments of ids and of class numbers.
_INDICES = frozenset(["index", "indices", "target", "repeats"])
# These assert on numbers of any type, such as a probability above 1.
_ASSERT_ON_VALUES = frozenset(
    [aten.binary_cross_entropy, aten.multinomial, aten.bernoulli, aten.poisson, assert_async]
)


@contextmanager
def trial(device: torch.device) -> Iterator[None]:
    """Meanwhile a model on `device` fails as it would on the CPU, with an error that can be caught.

    That makes the host wait for the device, so it is not for a step.
    """
    guard = nullcontext() if device.type == "cpu" else _FirstOnTheCpu()
    with recurrence_without_cudnn(device), guard:
        yield


class _FirstOnTheCpu(DispatchMode):
    supports_higher_order_operators = True  # such as torch.cond, which are passed on

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        reads_values = getattr(func, "overloadpacket", None) in _ASSERT_ON_VALUES
        if reads_values or _takes_indices(func, args):
            _try_on_cpu(func, args, kwargs, reads_values)
        return func(*args, **kwargs)


def _takes_indices(func: Any, args: Any) -> bool:
    candidates = tree_leaves([args[at] for at in _places_of_indices(func) if at < len(args)])
    return any(getattr(candidate, "dtype", None) in (torch.int32, torch.int64) for candidate in candidates)


def _try_on_cpu(func: Any, args: Any, kwargs: dict[str, Any], with_floats: bool) -> None:
    if func is aten.embedding.default:  # only the number of the table's rows matters
        args = (args[0][:, :1], *args[1:])
    kwargs = {name: value for name, value in kwargs.items() if name not in ("device", "generator")}
    args, kwargs = tree_map_only(Tensor, lambda tensor: _on_cpu(tensor, with_floats), (args, kwargs))
    with torch.random.fork_rng([]), suppress(NotImplementedError):  # the CPU may lack the kernel
        func(*args, **kwargs)


@cache
def _places_of_indices(func: Any) -> list[int]:
    """The positions of the operation's arguments that hold indices and are worth trying.

    A backward pass has only the indices of its forward pass. An operation from another library may use the
    same names for something else.
    """
    if getattr(func, "namespace", None) != "aten" or "backward" in schema_of(func).name:
        return []
    return [at for at, argument in enumerate(schema_of(func).arguments) if argument.name in _INDICES]


def _on_cpu(tensor: Tensor, with_floats: bool) -> Tensor:
    """A copy. Floats that are only indexed are left out, which saves copying or gathering a large weight."""
    if tensor.is_floating_point() and not with_floats:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return tensor.to("cpu", copy=True)
