"""Tensors that hold no values, and fetch them whenever an operation needs them.

The weights of a sharded model are such tensors, and so are those of a checkpoint that is read or written
one tensor at a time. Views and copies of them are deferred too, so autograd and autocast keep no weight in
memory between the forward and the backward pass.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from dptrain import torch_private
from dptrain.torch_private import tree_map_only

aten = torch.ops.aten
_COPIES = (aten.clone, torch_private.to_copy)
_IGNORE_VALUES = (
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like),
    *(aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full),
)
# What a deferred parameter has among its attributes, beside any that its user has given it.
OWN_ATTRIBUTES = ("template", "memory", "_view", torch_private.PARAMETER_MARK)


@dataclass
class Memory:
    """What a deferred tensor shares with its views. A write goes to a copy, never to what `fetch` reads."""

    fetch: Callable[[], Tensor]
    written: Tensor | None = None


class Deferred(Tensor):
    """A tensor on `device` whose values are view(memory), fetched anew for each operation that reads them.

    Its shape, strides and type are those of `template`, a tensor on the meta device.
    """

    __torch_function__ = torch_private.NO_TORCH_FUNCTION
    defers_copies: ClassVar[bool] = True
    template: Tensor
    memory: Memory
    _view: Callable[[Tensor], Tensor]

    def __new__(
        cls,
        template: Tensor,
        device: torch.device,
        memory: Memory,
        view: Callable[[Tensor], Tensor] = lambda values: values,
    ) -> "Deferred":
        """Make the tensor, and fetch nothing yet."""
        with torch.inference_mode(False):  # a view must count writes along with its weight
            self: Deferred = torch_private.make_wrapper_subclass(
                cls,
                template.shape,
                template.stride(),
                template.storage_offset(),
                dtype=template.dtype,
                device=device,
            )
        torch_private.mark_conjugated(self, template.is_conj())
        torch_private.mark_negated(self, template.is_neg())
        self.template = template
        self.memory = memory
        self._view = view
        return self

    def fetched(self) -> Tensor:
        """An ordinary tensor with the values, which must not be written to."""
        return self._view(self.memory.fetch() if self.memory.written is None else self.memory.written)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None
        if isinstance(first, Deferred):
            if torch.Tag.inplace_view in func.tags:
                raise RuntimeError(f"{func} would change the shape of a sharded weight in place")
            if func.is_view:
                other_args = args[1:]  # the view must not hold `first` itself
                return first._viewed(lambda values: func(values, *other_args, **kwargs))
            if func.overloadpacket in _COPIES and cls.defers_copies and first.memory.written is None:
                return first._copied(func, kwargs)
            if func.overloadpacket in _IGNORE_VALUES:
                return func(torch.empty_like(first.template, device=first.device), *args[1:], **kwargs)
        for at, argument in enumerate(torch_private.schema_of(func).arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                given = args[at] if at < len(args) else kwargs.get(argument.name)
                tree_map_only(Deferred, Deferred._prepare_for_write, given)
        fetched_args, fetched_kwargs = tree_map_only(Deferred, Deferred.fetched, (args, kwargs))
        return func(*fetched_args, **fetched_kwargs)

    def _viewed(self, operation: Callable[[Tensor], Any]) -> Any:
        """The operation gives one view, or a list of them."""
        view = self._view
        template = operation(self.template)
        if isinstance(template, Tensor):
            return Deferred(template, self.device, self.memory, lambda values: operation(view(values)))
        return [self._viewed(lambda values, at=at: operation(values)[at]) for at in range(len(template))]  # type: ignore[misc]

    def _copied(self, func: Any, kwargs: dict[str, Any]) -> "Deferred":
        view = self._view
        fetch = self.memory.fetch
        layout = {name: kwargs[name] for name in ("dtype", "memory_format") if name in kwargs}
        template = func(self.template, **layout)
        device = kwargs.get("device") or self.device
        return Deferred(template, device, Memory(lambda: func(view(fetch()), **kwargs)))

    def _prepare_for_write(self) -> None:
        if self.memory.written is None:
            self.memory.written = self.memory.fetch().clone()

    # What follows are the ways to a tensor's values that do not pass through torch's dispatcher.

    @property
    def data(self) -> Tensor:
        """A view that autograd does not follow."""
        return self._viewed(lambda values: values)

    @data.setter
    def data(self, values: Tensor) -> None:
        if (values.shape, values.dtype, values.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError("a sharded weight cannot change its shape, type or device")
        if not isinstance(values, Deferred):
            own = torch.empty_like(self.template, device=self.device).copy_(values)
            values = Deferred(self.template, self.device, Memory(lambda: own))
        self.memory = values.memory
        self._view = values._view

    def numpy(self, *, force: bool = False) -> Any:
        """A copy of the values."""
        return self.fetched().clone().numpy(force=force)

    def tolist(self) -> Any:
        """The values, as nested lists."""
        return self.fetched().tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        values = self.fetched().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(values, self.requires_grad) if is_parameter else values

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__deepcopy__({}).__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Deferred(shape={list(self.shape)}, dtype={self.dtype}, device={self.device})"


def deferred(template: Tensor, fetch: Callable[[], Tensor], device: torch.device | str = "cpu") -> Deferred:
    """A tensor with the shape and type of `template`. `fetch` gives its values, contiguous, on `device`."""
    return Deferred(
        torch.empty(template.shape, dtype=template.dtype, device="meta"), torch.device(device), Memory(fetch)
    )


def fetched(tensor: Tensor) -> Tensor:
    """The values of any tensor, in an ordinary one that must not be written to."""
    return tensor.fetched() if isinstance(tensor, Deferred) else tensor


def is_sharded(module: torch.nn.Module) -> bool:
    """Whether the module's weights are deferred."""
    return any(isinstance(parameter, Deferred) for parameter in module.parameters())


@contextmanager
def copies_made_at_once() -> Iterator[None]:
    """For code that may keep a copy of a weight. A deferred copy would follow the weight as it trains."""
    before = Deferred.defers_copies
    Deferred.defers_copies = False
    try:
        yield
    finally:
        Deferred.defers_copies = before
