"""Undoing what a model or a loss writes to itself, which would carry one unit's data to the next."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.errors import RunError

_TORCHS_OWN = frozenset(vars(nn.Module()))
_IMMUTABLE = frozenset((int, float, bool, str, bytes, type(None), torch.dtype, torch.device))
# Copying is paid for at every chunk, so it stops this far below an attribute, and at containers this large.
_DEPTH, _MOST_ENTRIES = 3, 1000


@contextmanager
def isolated(module: nn.Module, parameters: dict[str, Tensor], loss: object = None) -> Iterator[None]:
    """`parameters` stand in for the module's own of those names, and whatever it writes to itself is lost.

    The same goes for a user's `loss`, and for the objects that are bound into it. This does the work of
    torch.func.functional_call, which does not put back the parameters of a layer that is registered twice.
    """
    named = module.named_parameters() if parameters else ()
    copies = _Copies({id(own): parameters[name] for name, own in named if name in parameters})
    try:
        copies.swap_in(module, _DEPTH)
        bound = [loss.func, *loss.args, *loss.keywords.values()] if isinstance(loss, partial) else [loss]
        for owner in (*bound, *(getattr(each, "__self__", None) for each in bound)):
            copies.swap_in(owner, _DEPTH)
        yield
    finally:
        copies.put_back()


class WeightsWrittenError(RunError):
    """A model wrote to its own weights while it saw data. They must not be saved."""


@contextmanager
def refusing_writes(parameters: dict[str, nn.Parameter]) -> Iterator[None]:
    """For code that is given the parameters' own memory. One that it writes to is erased, with an error."""
    before = [parameter._version for parameter in parameters.values()]
    try:
        yield
    finally:
        pairs = zip(parameters.items(), before, strict=True)
        if written := {name: each for (name, each), version in pairs if each._version != version}:
            for parameter in written.values():
                parameter.detach().zero_()
            raise WeightsWrittenError(
                f"the model changed its parameter {', '.join(written)} as it ran, which would store raw "
                "data. It has been set to zero, and nothing more is saved. Compute a changed copy instead"
            )


class _Copies:
    """Gives objects copies of their changeable attributes, and afterwards their own back."""

    def __init__(self, stand_ins: dict[int, Tensor]) -> None:
        self._made: dict[int, Any] = dict(stand_ins)  # by the original's id, so that what is shared stays so
        self._saved: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def swap_in(self, owner: object, depth: int) -> None:
        attributes = getattr(owner, "__dict__", None)
        if id(owner) in self._made or not isinstance(attributes, dict) or isinstance(owner, ModuleType):
            return
        self._made[id(owner)] = owner
        self._saved.append((attributes, dict(attributes)))
        is_layer = isinstance(owner, nn.Module)
        for name in attributes.keys() - _TORCHS_OWN if is_layer else list(attributes):
            if type(attributes[name]) not in _IMMUTABLE:
                attributes[name] = self._copy(attributes[name], depth)
        for table in ("_parameters", "_buffers", "_modules") if is_layer else ():
            attributes[table] = entries = dict(attributes[table])
            for name, value in entries.items():
                entries[name] = self._copy(value, depth + 1)

    def put_back(self) -> None:
        for attributes, original in reversed(self._saved):
            for name in attributes.keys() - original.keys():
                del attributes[name]
            attributes.update(original)

    def _copy(self, value: Any, depth: int) -> Any:
        copied: Any
        if type(value) in _IMMUTABLE:
            return value
        if id(value) in self._made:
            return self._made[id(value)]
        if type(value) is tuple and _IMMUTABLE.issuperset(map(type, value[: _MOST_ENTRIES + 1])):
            return value
        if isinstance(value, nn.Module) and depth > 0 and not isinstance(value, dict | list):
            self.swap_in(value, depth - 1)
            return value
        if isinstance(value, nn.Parameter):  # the engines stand in for those that a model could write to
            return value
        if isinstance(value, Tensor | np.ndarray | torch.Generator):
            self._made[id(value)] = copied = (
                value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
            )
            return copied
        if depth == 0:
            return value
        if isinstance(value, dict | list | deque | set):
            self._made[id(value)] = copied = copy.copy(value)
            if len(value) <= _MOST_ENTRIES and not isinstance(value, set):
                for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
                    if (inner := self._copy(entry, depth - 1)) is not entry:
                        copied[key] = inner
            return copied
        if type(value) is tuple and len(value) <= _MOST_ENTRIES:
            return tuple(self._copy(entry, depth - 1) for entry in value)
        self.swap_in(value, depth - 1)
        return value
