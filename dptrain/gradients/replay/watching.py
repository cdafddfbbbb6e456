"""Noticing a change in anything that a model's or a loss's Python code could read.

A program repeats what that code did once. It would miss a rate that the user's loop lowers, or a layer that
it swaps. So everything within the code's reach is listed: attributes, containers, closures, and the global
names and classes of the user's own functions. Whatever cannot be listed rules out replay.
"""

import dis
import enum
import gc
import logging
import re
import weakref
from collections import OrderedDict, deque
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from operator import is_
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.gradients.replay.recording import NotReplayableError

# Code from these packages is taken to depend on its arguments and on the objects that it belongs to.
_LIBRARIES = frozenset(
    [
        *("torch", "numpy", "dptrain", "transformers", "peft", "timm", "torchvision", "einops"),
        *("builtins", "math", "operator", "_operator", "functools", "_functools", "itertools", "copy"),
        *("collections", "contextlib", "dataclasses", "enum", "abc", "typing", "warnings", "logging"),
        *("argparse", "types", "reprlib", "typing_extensions", "kernels", "huggingface_hub"),
    ]
)
# Names by which a function may reach beyond all that is listed here, as in np.random.
_FAR_REACHING = frozenset(
    [
        *("random", "globals", "exec", "__import__", "input"),
        *("open", "load", "loadtxt", "fromfile", "read_text", "read_bytes", "exists", "is_file", "stat"),
    ]
)
_UNCHANGING = (
    *(type(None), type(...), int, float, complex, str, bytes, range, slice, np.generic, np.dtype, np.ufunc),
    *(torch.dtype, torch.device, torch.memory_format, enum.Enum, re.Pattern, PurePath, logging.Logger),
)
# These never change, but what they refer to can.
_HOLDERS = (tuple, frozenset, partial, MethodType, property, staticmethod, classmethod)
_MOST_OBJECTS = 200_000
_MOST_ARRAY_BYTES = 1 << 16


class Watch:
    """The state of everything that can be reached from the `roots`. Raises NotReplayableError if unknown."""

    def __init__(self, *roots: object) -> None:
        self._collections: list[Collection[object]] = []  # live views, which show later changes
        self._globals: list[tuple[dict[str, object], str]] = []
        self._cells: list[CellType] = []
        self._arrays: list[np.ndarray] = []
        hooks_of_all_layers = [table for table in vars(nn.modules.module).values() if type(table) is not dict]
        waiting = [*roots, *(table for table in hooks_of_all_layers if isinstance(table, dict))]
        seen: dict[int, object] = {}
        while waiting:
            value = waiting.pop()
            if id(value) not in seen and not isinstance(value, _UNCHANGING):
                seen[id(value)] = value
                waiting.extend(self._add(value))
            if len(seen) + len(waiting) > _MOST_OBJECTS:
                raise NotReplayableError("the model refers to too many objects")
        self._filled = [collection for collection in self._collections if collection]
        self._objects = list(self._present_objects())
        self._measures = self._present_measures()

    @property
    def is_unchanged(self) -> bool:
        """Whether all is as it was."""
        if self._present_measures() != self._measures:
            return False
        return all(map(is_, self._present_objects(), self._objects))

    def _present_objects(self) -> Iterator[object]:
        named = [names.get(name) for names, name in self._globals]
        return chain(chain.from_iterable(self._filled), named, gc.get_referents(*self._cells))

    def _present_measures(self) -> tuple[list[int], list[bytes]]:
        return list(map(len, self._collections)), [array.tobytes() for array in self._arrays]

    def _add(self, value: Any) -> list[object]:
        """Watch one object, and return those that it leads to."""
        if isinstance(value, Tensor):
            return self._attributes(value)  # A program reads the values anew, and no Python code may.
        if isinstance(value, np.ndarray) and value.nbytes <= _MOST_ARRAY_BYTES and value.dtype != object:
            self._arrays.append(value)
            return []
        if isinstance(value, dict):
            return [*self._entries(value.keys()), *self._entries(value.values()), *self._of_subclass(value)]
        if isinstance(value, list | deque | set):
            return [*self._entries(value), *self._of_subclass(value)]
        if isinstance(value, _HOLDERS):
            return gc.get_referents(value)
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        if isinstance(value, BuiltinFunctionType) and _is_library(value.__module__):
            return []
        if _has_only_attributes(value):
            return [type(value), *self._attributes(value)]
        raise NotReplayableError(f"a {type(value).__name__} may change unseen")

    def _entries(self, collection: Collection[object]) -> list[object]:
        self._collections.append(collection)
        return list(collection)

    def _attributes(self, value: object) -> list[object]:
        return self._entries(vars(value).values())

    def _of_subclass(self, container: object) -> list[object]:
        if type(container) in (dict, OrderedDict, list, deque, set) or not hasattr(container, "__dict__"):
            return [type(container)]
        return [type(container), *self._attributes(container)]

    def _namespace(self, value: type | ModuleType) -> list[object]:
        """What a class or a module holds. Of a library's, that is any function that a user has put there."""
        own: list[object] = list(value.__bases__) if isinstance(value, type) else []
        is_library = _is_library(value.__module__ if isinstance(value, type) else value.__name__)
        if isinstance(value, type) or not is_library:
            self._attributes(value)
        for name, entry in vars(value).items():
            if isinstance(entry, FunctionType):
                is_followed = not is_library or _is_users(entry)
            else:
                is_followed = not is_library and not name.startswith("__") and name != "_abc_impl"
            if is_followed:
                own.append(entry)
        return own

    def _function(self, function: FunctionType) -> list[object]:
        cells = function.__closure__ or ()
        self._cells += cells
        reached = gc.get_referents(*cells)
        if not _is_users(function):
            return reached
        for instruction in _instructions(function.__code__):
            name = instruction.argval
            if instruction.opcode not in dis.hasname:
                continue
            if name in _FAR_REACHING or (instruction.opname == "IMPORT_NAME" and not _is_library(name)):
                raise NotReplayableError(f"{function.__qualname__} uses {name}")
            if instruction.opname.endswith("_GLOBAL"):
                self._globals.append((function.__globals__, name))
                reached.append(function.__globals__.get(name))
        return [*reached, function.__defaults__, function.__kwdefaults__, *self._attributes(function)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and of the functions within it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_users(function: FunctionType) -> bool:
    return not _is_library(function.__globals__.get("__name__"))


def _is_library(module: str | None) -> bool:
    name = module or ""
    return name.partition(".")[0] in _LIBRARIES and not name.startswith("numpy.random")


def _has_only_attributes(value: object) -> bool:
    """Whether all the object's state is in its __dict__, and none in slots or in compiled code."""
    kind = type(value)
    if kind.__new__ not in (object.__new__, SimpleNamespace.__new__) or not hasattr(value, "__dict__"):
        return False
    return not any(vars(base).get("__slots__") for base in kind.__mro__)
