"""Listing the operations that one call of an engine comes down to, below vmap, autograd and autocast."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from operator import getitem
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dptrain.gradients.engine import Batch, Engine
from dptrain.torch_private import DispatchMode, innermost_dispatch_mode, tree_leaves

aten = torch.ops.aten
_READS = frozenset([Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__])
_FROM_NUMBERS = frozenset([torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor])
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class NotReplayableError(Exception):
    """The engine may do something else for other rows of the same shape, or at a later step."""


@dataclass(frozen=True)
class Made:
    """Stands for the result of the step with this number. The first steps are the batch's tensors."""

    step: int


@dataclass(frozen=True)
class Literal:
    """A tensor that the call made from Python's numbers, as torch.tensor does."""

    tensor: Tensor


class Step(NamedTuple):
    """One call. Among its arguments, a tensor is one that outlives the call, such as a weight."""

    function: Callable[..., Any] | None  # None for a tensor of the batch
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    made_bytes: int = 0  # of its result, if that is a new tensor
    layout: tuple[object, ...] | None = None  # how its result lies in memory, if that is a tensor


def record(engine: Engine, units: Batch) -> list[Step]:
    """The steps of `engine` on made-up `units`. The last one returns the list of their gradients."""
    recorder = _Recorder()
    for tensor in units.values():
        recorder.add(Step(None, (), {}), tensor)
    with _ValueReads(recorder), recorder:
        gradients = engine(units)
    if recorder.obstacle is not None:
        raise NotReplayableError(recorder.obstacle)
    recorder.steps.append(Step(list, (recorder.described(gradients),), {}))
    return recorder.steps


def one_step(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks a function of a rule that is replayed by calling it, and not by repeating its operations.

    It may then read its tensors' values, or divide its work by the number of units. It must depend on its
    arguments alone, and not on autocast. It returns a tensor whose shape does not depend on any value, an
    object that only such functions and the forms look into, or a tuple of those.
    """

    @wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        recorder = innermost_dispatch_mode()
        if not isinstance(recorder, _Recorder) or recorder.paused:
            return function(*args, **kwargs)
        step = Step(call, recorder.described(args), recorder.described(kwargs))
        recorder.paused = True
        try:
            result = function(*args, **kwargs)
        finally:
            recorder.paused = False
        recorder.add(step, result)
        return result

    return call


def rebuilt(kind: type, attributes: dict[str, Any]) -> object:
    """An object with these attributes, such as a form whose tensors a program has just computed."""
    made: object = object.__new__(kind)
    vars(made).update(attributes)
    return made


class _Recorder(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.paused = False
        self.obstacle: str | None = None  # not raised at once, since the model might catch the error
        self._origins = WeakIdKeyDictionary()  # weak, so that a recording takes no more memory than a call

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.paused or func is aten.detach_.default:
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default:  # each replay gets a copy, since the model may write to it
            self.add(Step(aten.lift_fresh_copy.default, (Literal(args[0].clone()),), {}), args[0])
            return args[0]
        step = Step(func, self.described(args), self.described(kwargs))
        result = func(*args, **kwargs)
        if _reveals_values(func, args):
            self.obstacle = f"{func} lets the values of a tensor decide what happens next"
        if isinstance(result, Tensor) and not func.is_view:
            step = step._replace(made_bytes=result.nbytes)
        self.add(step, result)
        return result

    def add(self, step: Step, result: object) -> Made:
        """List a step, and remember that `result`, or each of its parts, comes from it."""
        made = Made(len(self.steps))
        self.steps.append(step._replace(layout=_layout(result)))
        if isinstance(result, tuple | list):
            for place, part in enumerate(result):
                self.add(Step(getitem, (made, place), {}), part)
        elif isinstance(result, Tensor) or _is_ours(result):
            self._origins[result] = made
        return made

    def described(self, value: Any) -> Any:
        """`value`, with a `Made` in place of everything in it that a step has made."""
        if type(value) in (tuple, list):
            return type(value)(map(self.described, value))
        if type(value) is dict:
            return {name: self.described(entry) for name, entry in value.items()}
        if isinstance(value, Tensor):
            return self._origins.get(value, value)
        if not _is_ours(value):
            return value
        if value in self._origins:
            return self._origins[value]
        return self.add(Step(rebuilt, (type(value), self.described(vars(value))), {}), value)


class _ValueReads(TorchFunctionMode):
    """Notes the ways of reading a tensor's values in Python that are no operation of torch's."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        reads = func in _READS
        if func in _FROM_NUMBERS and args and isinstance(args[-1], list | tuple):
            reads = any(isinstance(number, Tensor) for number in tree_leaves(args[-1]))
        if reads and not self._recorder.paused:
            self._recorder.obstacle = f"{func.__name__} hands the values of a tensor to Python"
        return func(*args, **kwargs)


def _is_ours(value: object) -> bool:
    """Whether this is a form, or another object that a rule has made."""
    return type(value).__module__.startswith("dptrain.") and not isinstance(value, tuple)


def _reveals_values(func: Any, args: Any) -> bool:
    """Whether the operation hands values to Python, as numbers or as the shape of its result."""
    if func is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags


def _layout(result: object) -> tuple[object, ...] | None:
    if not isinstance(result, Tensor) or result.layout != torch.strided or result.is_complex():
        return None
    return result.shape, result.stride(), result.storage_offset(), result.dtype
