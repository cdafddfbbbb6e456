"""What ordinary models do that torch.vmap refuses, done in ways that it accepts.

Everything here runs inside vmap, so it can no more mix units than the model can.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dptrain.gradients.engine import Batch, copied
from dptrain.gradients.stacked import unwrapped
from dptrain.torch_private import version_of

_Result = TypeVar("_Result")

# The errors by which vmap refuses to let a unit write to a tensor that all the units share.
WRITE_TO_SHARED = r"vmap: .*in-?place|doesn't match the broadcast shape"
# An empty tensor is always made to be written to, as stochastic depth does with its random draws.
_EMPTY = frozenset([torch.empty, torch.empty_like, Tensor.new_empty])
_FILLED = frozenset(
    [
        *(torch.zeros, torch.ones, torch.full, torch.eye, torch.zeros_like, torch.ones_like, torch.full_like),
        *(Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new, torch.tensor, Tensor.clone),
    ]
)


class Batchable(TorchFunctionMode):
    """Gives each unit its own copy of a new tensor, since vmap lets no unit write to one that all share.

    It always does so for an empty tensor. With `fills`, it also does so for one that starts with values, as
    that of torch.zeros does. The caller must set `any_unit` once vmap is running.
    """

    def __init__(self, fills: bool) -> None:
        super().__init__()
        self.any_unit = torch.empty(0)  # a tensor that vmap maps over
        self._makers = _EMPTY | _FILLED if fills else _EMPTY
        self._uniform_draw: Tensor | None = None  # the result of the latest torch.rand([])
        self._uniform_version = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _EQUIVALENTS:
            return _EQUIVALENTS[func](*args, **kwargs)
        if func in (Tensor.lt, Tensor.__lt__) and self._is_uniform(args[0]) and _is_zero(*args[1:]):
            # LayerDrop, in BART, OPT and Whisper, branches on `torch.rand([]) < rate` even at a rate of 0.
            return torch.zeros(args[0].shape, dtype=torch.bool, device=args[0].device)
        result = func(*args, **kwargs)
        if func is torch.rand and result.ndim == 0:
            self._uniform_draw = result
            self._uniform_version = version_of(unwrapped(result))
        elif func in self._makers and not result.requires_grad:
            own = self.any_unit.new_empty(result.shape, dtype=result.dtype, device=result.device)
            return own if func in _EMPTY else own.copy_(result)
        return result

    def _is_uniform(self, tensor: Tensor) -> bool:
        """Whether this is the latest draw and nothing has written to it, so that it cannot be below zero."""
        return tensor is self._uniform_draw and version_of(unwrapped(tensor)) == self._uniform_version


class Fills:
    """Finds out, for each shape of row, whether the model writes a unit's values into a tensor of constants.

    `Batchable` cannot simply copy all such tensors. Some models read their constants into Python, and vmap
    refuses that for a tensor that is a unit's own. As a model under vmap can read none of a unit's values,
    the answer does not depend on the data.
    """

    def __init__(self) -> None:
        self._fills: dict[tuple[torch.Size, ...], bool] = {}

    def run(self, compute: Callable[[Batch, bool], _Result], units: Batch) -> _Result:
        """compute(units, fills), with the `fills` that Batchable needs for this model."""
        shapes = tuple(tensor.shape[1:] for tensor in units.values())
        if shapes in self._fills:
            return compute(units, self._fills[shapes])
        try:
            fills = False
            result = compute(copied(units), fills)
        except RuntimeError as error:
            if not re.search(WRITE_TO_SHARED, str(error)):
                raise
            fills = True
            result = compute(units, fills)
        self._fills[shapes] = fills
        return result


@contextmanager
def as_if_compiled() -> Iterator[None]:
    """Meanwhile torch.compiler.is_compiling() is true, which libraries take to mean: do not branch on data.

    transformers then builds its attention mask without first looking whether anything is masked.
    """
    # The public function is replaced, since the state behind it differs between torch's releases. A module
    # that is imported meanwhile may keep the replacement, so that must give the right answer afterwards too.
    original = torch.compiler.is_compiling
    running = True
    torch.compiler.is_compiling = lambda: running or original()
    try:
        yield
    finally:
        torch.compiler.is_compiling = original
        running = False


def _is_zero(value: object = None) -> bool:
    return isinstance(value, int | float) and value == 0


def _index_copy(tensor: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """For index_copy_, vmap takes the units one by one, and its backward pass copies them all each time."""
    return tensor.copy_(tensor.index_copy(dim, index, source))


def _set_item(tensor: Tensor, index: Any, value: Any) -> None:
    """Does `tensor[mask] = number` without listing the places, since their count differs between units."""
    is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
    if is_mask and isinstance(value, int | float) and index.shape == tensor.shape[: index.ndim]:
        new_axes = [None] * (tensor.ndim - index.ndim)
        tensor.masked_fill_(index[(..., *new_axes)], value)
    else:
        tensor[index] = value


def _in_any_order(tensor: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    """vmap knows no memory order but the usual one, and the order changes no value."""
    return tensor.contiguous() if memory_format == torch.contiguous_format else tensor


def _is_contiguous(tensor: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    return memory_format == torch.contiguous_format and tensor.is_contiguous()


def _adaptive_mean(input: Tensor, output_size: Any) -> Tensor:
    """When it pools to one pixel, torch sets the result's strides in place, which vmap does unit by unit."""
    if output_size not in (1, (1, 1), [1, 1]) or input.ndim != 4 or input.stride(1) != 1:
        return F.adaptive_avg_pool2d(input, output_size)
    return input.movedim(1, -1).mean((1, 2), keepdim=True).movedim(-1, 1)


def _histogram(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """A mixture of experts counts each expert's tokens by torch.histc, which vmap does unit by unit."""
    if min >= max:
        return torch.histc(input, bins, min, max)
    values = input.detach().flatten()
    places = ((values - min) * bins / (max - min)).nan_to_num().clamp(0, bins - 1).long()
    is_inside = (values >= min) & (values <= max)
    return values.new_zeros(bins).scatter_add(0, places, is_inside.to(values.dtype))


_EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    Tensor.__setitem__: _set_item,
    Tensor.index_copy_: _index_copy,
    torch.histc: _histogram,
    F.adaptive_avg_pool2d: _adaptive_mean,
    Tensor.contiguous: _in_any_order,
    Tensor.is_contiguous: _is_contiguous,
}
