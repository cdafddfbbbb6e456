"""Undoing what a model or a loss writes to itself, which would carry one unit's data to the next."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from torch import Tensor, nn

_TORCHS_OWN = frozenset(vars(nn.Module()))


@contextmanager
def isolated(module: nn.Module, parameters: dict[str, Tensor]) -> Iterator[None]:
    """`parameters` stand in for the module's own of those names. Its buffers and attributes are put back."""
    with _forgetting(module.modules()), _borrowed(module, parameters):
        yield


@contextmanager
def isolated_callable(function: object) -> Iterator[None]:
    """The same for a user's loss: what it writes to itself, or to the objects bound into it, is put back."""
    owners = [function, getattr(function, "__self__", None)]
    if isinstance(function, partial):
        owners += [function.func, *function.args, *function.keywords.values()]
    with ExitStack() as stack:
        for owner in owners:
            if isinstance(owner, nn.Module):
                copies = {name: parameter.clone() for name, parameter in owner.named_parameters()}
                stack.enter_context(isolated(owner, copies))
            elif isinstance(getattr(owner, "__dict__", None), dict) and not isinstance(owner, ModuleType):
                stack.enter_context(_forgetting([owner]))
        yield


@contextmanager
def _forgetting(owners: Iterable[object]) -> Iterator[None]:
    """Each object gets copies of its plain tensors and containers, and afterwards its attributes back."""
    saved = [(vars(owner), dict(vars(owner))) for owner in owners]
    try:
        for attributes, original in saved:
            for name in original.keys() - _TORCHS_OWN:
                value = original[name]
                if isinstance(value, Tensor):
                    attributes[name] = value.clone()
                elif type(value) in (list, dict, set):
                    attributes[name] = value.copy()
        yield
    finally:
        for attributes, original in saved:
            attributes.clear()
            attributes.update(original)


@contextmanager
def _borrowed(module: nn.Module, parameters: dict[str, Tensor]) -> Iterator[None]:
    """The module with other parameters and with copies of its buffers, so that what it writes there is lost.

    torch.func.functional_call does not put back the parameters of a layer that is registered twice.
    """
    replacements = {
        id(own): parameters[name] for name, own in module.named_parameters() if name in parameters
    }
    replacements |= {id(buffer): buffer.clone() for buffer in module.buffers()}
    tables: list[dict[str, Any]] = [
        table for layer in module.modules() for table in (layer._parameters, layer._buffers)
    ]
    originals = [dict(table) for table in tables]
    try:
        for table in tables:
            table.update({name: replacements.get(id(tensor), tensor) for name, tensor in table.items()})
        yield
    finally:
        for table, original in zip(tables, originals, strict=True):
            table.clear()
            table.update(original)
