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
from dptrain.torch_private import LAYER_TABLES, version_of

_TORCHS_OWN = frozenset(vars(nn.Module()))  # the attributes that every layer has
_IMMUTABLE = frozenset((int, float, bool, str, bytes, type(None), torch.dtype, torch.device))
# Copying is paid for at every chunk, so it stops this far below an attribute, and at containers this large.
_DEPTH = 3
_MOST_ENTRIES = 1000


@contextmanager
def isolated(module: nn.Module, parameters: dict[str, Tensor], loss: object = None) -> Iterator[None]:
    """`parameters` stand in for the module's own of those names, and whatever it writes to itself is lost.

    The same goes for a user's `loss`, and for the objects that are bound into it. This does the work of
    torch.func.functional_call, which does not put back the parameters of a layer that is registered twice.
    """
    stand_ins = {}
    if parameters:
        stand_ins = {
            id(own): parameters[name] for name, own in module.named_parameters() if name in parameters
        }
    copies = _Copies(stand_ins)
    try:
        copies.swap_in(module, _DEPTH)
        for owner in _bound_objects(loss):
            copies.swap_in(owner, _DEPTH)
        yield
    finally:
        copies.put_back()


def _bound_objects(loss: object) -> list[object]:
    """The loss, or the parts of it if it is a partial, and the object of any of those that is a method."""
    parts = [loss.func, *loss.args, *loss.keywords.values()] if isinstance(loss, partial) else [loss]
    return parts + [getattr(part, "__self__", None) for part in parts]


class WeightsWrittenError(RunError):
    """A model wrote to its own weights while it saw data. They must not be saved."""


@contextmanager
def refusing_writes(parameters: dict[str, nn.Parameter]) -> Iterator[None]:
    """A context for code that gets the parameters' own memory, where a write cannot be undone.

    A parameter that it writes to may hold raw data, so it is set to zero, and an error stops the run.
    """
    versions = [version_of(parameter) for parameter in parameters.values()]
    try:
        yield
    finally:
        written = {}
        for (name, parameter), version in zip(parameters.items(), versions, strict=True):
            if version_of(parameter) != version:
                written[name] = parameter
        if written:
            for parameter in written.values():
                parameter.detach().zero_()
            raise WeightsWrittenError(
                f"the model changed its parameter {', '.join(written)} as it ran, which would store raw "
                "data. It has been set to zero, and nothing more is saved. Compute a changed copy instead"
            )


class _Copies:
    """Gives objects copies of their changeable attributes, and afterwards their own back."""

    def __init__(self, stand_ins: dict[int, Tensor]) -> None:
        # The copies by their originals' ids, so that what two objects share is copied once, and stays shared.
        self._made: dict[int, Any] = dict(stand_ins)
        # Each object's __dict__, and what was in it.
        self._saved: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def swap_in(self, owner: object, depth: int) -> None:
        """Replace the attributes of `owner` by copies, which reach `depth` levels into what they hold."""
        attributes = getattr(owner, "__dict__", None)
        if id(owner) in self._made or not isinstance(attributes, dict) or isinstance(owner, ModuleType):
            return
        self._made[id(owner)] = owner
        self._saved.append((attributes, dict(attributes)))
        is_layer = isinstance(owner, nn.Module)
        names = attributes.keys() - _TORCHS_OWN if is_layer else list(attributes)
        for name in names:
            if type(attributes[name]) not in _IMMUTABLE:
                attributes[name] = self._copy(attributes[name], depth)
        if not is_layer:
            return
        for table in LAYER_TABLES:
            entries = dict(attributes[table])
            attributes[table] = entries
            for name, value in entries.items():  # registered layers are followed however deep they lie
                entries[name] = self._copy(value, depth + 1)

    def put_back(self) -> None:
        for attributes, original in reversed(self._saved):
            for name in attributes.keys() - original.keys():
                del attributes[name]
            attributes.update(original)

    def _copy(self, value: Any, depth: int) -> Any:
        """A copy of a tensor or a container. Any other object stays, and gets copies of its attributes."""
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
            copied = value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
            self._made[id(value)] = copied
            return copied
        if depth == 0:
            return value
        if isinstance(value, dict | list | deque | set):
            return self._copy_container(value, depth)
        if type(value) is tuple and len(value) <= _MOST_ENTRIES:
            return tuple(self._copy(entry, depth - 1) for entry in value)
        self.swap_in(value, depth - 1)
        return value

    def _copy_container(self, container: Any, depth: int) -> Any:
        copied = copy.copy(container)
        self._made[id(container)] = copied
        if len(container) > _MOST_ENTRIES or isinstance(container, set):
            return copied
        entries = container.items() if isinstance(container, dict) else enumerate(container)
        for key, entry in entries:
            copied_entry = self._copy(entry, depth - 1)
            if copied_entry is not entry:
                copied[key] = copied_entry
        return copied
