"""From two recordings to one function that does the same for any number of units."""

from collections.abc import Callable
from functools import cache
from operator import getitem, mul
from typing import Any, cast

import torch
from torch import Tensor, fx

from dptrain.gradients.engine import Batch, any_tensor
from dptrain.gradients.replay.recording import Literal, Made, NotReplayableError, Step
from dptrain.privacy.contribution import UnitGradients
from dptrain.torch_private import unsafe_view

aten = torch.ops.aten
# The numbers of units in the two recordings. A size that is 2 k in one and 3 k in the other is k a unit.
FEWER = 2
MORE = 3
_RESHAPES = (aten.view.default, unsafe_view)
# Isolation copies every buffer, and the model reads few of the copies.
_HARMLESS = (
    aten.clone.default,
    aten.zeros.default,
    aten.ones_like.default,
    aten.promote_types.default,
    getitem,
    mul,
)
# What torch.fx can write into the function's source.
_LITERALS = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)


class Program:
    """An engine's operations for one shape of row, as straight-line code.

    The recordings must have the same steps, and differ only in sizes that are in proportion to the number of
    units. Otherwise this raises NotReplayableError.
    """

    def __init__(self, fewer: list[Step], more: list[Step]) -> None:
        if [step.function for step in fewer] != [step.function for step in more]:
            raise NotReplayableError("the operations depend on the number of units")
        writer = _Writer(more)
        for pair in zip(fewer, more, strict=True):
            writer.write(*pair)
        self._function, self._constants = writer.finished()
        self._outliving = writer.outliving
        self._addresses = self._present_addresses()
        sizes = [step.made_bytes - other.made_bytes for step, other in zip(more, fewer, strict=True)]
        # The mean size of an operation's result, for each unit.
        self.bytes_a_step = sum(sizes) / (MORE - FEWER) / len(sizes)

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """What the engine would return."""
        return self._function(*self._constants, len(any_tensor(units)), *units.values())

    @property
    def is_current(self) -> bool:
        """Whether the weights are still in the memory that the program reads."""
        return self._present_addresses() == self._addresses

    def _present_addresses(self) -> list[int]:
        return list(map(Tensor.data_ptr, self._outliving))


class _Writer:
    """Builds the program's graph, step by step, and leaves out what need not be done at each call."""

    def __init__(self, steps: list[Step]) -> None:
        self.outliving: list[Tensor] = []  # the weights and other tensors that the steps read
        self._graph = fx.Graph()
        self._count = self._graph.placeholder("units")
        self._nodes: list[fx.Node] = []  # for each step
        self._layouts: dict[fx.Node, object] = {}  # of those that are tensors, in both recordings
        self._constants: dict[fx.Node, Any] = {}
        self._times_count = cache(lambda factor: self._graph.call_function(mul, (self._count, factor)))
        # If some step changes a tensor's shape in place, then two names for one tensor are not the same.
        self._simplifies = not any(torch.Tag.inplace_view in _tags(step.function) for step in steps)

    def write(self, fewer: Step, more: Step) -> None:
        """Add the next step, given as each of the recordings has it."""
        if more.function is None:
            with self._graph.inserting_after(self._nodes[-1] if self._nodes else self._count):
                node = self._graph.placeholder(f"batch_{len(self._nodes)}")
        else:
            args = self._merged(fewer.args, more.args)
            node = self._graph.call_function(more.function, args, self._merged(fewer.kwargs, more.kwargs))
        if more.layout is not None:
            self._layouts[node] = fewer.layout, more.layout
        if self._simplifies and _is_view(node):
            node = self._simplest_view(node)
        self._nodes.append(node)

    def finished(self) -> tuple[Callable[..., Any], list[Any]]:
        """The function, and the constants that are its first arguments."""
        self._graph.output(self._nodes[-1])
        self._graph.eliminate_dead_code(_must_stay)
        function = fx.GraphModule(torch.nn.Module(), self._graph).forward
        return function, list(self._constants.values())

    def _simplest_view(self, view: fx.Node) -> fx.Node:
        """Over half of the steps are views, and many of them undo each other."""
        if all(source in self._constants for source in view.all_input_nodes):
            # A view of a weight, such as its transpose, shows each later value of that weight too.
            args, kwargs = fx.node.map_arg((view.args, view.kwargs), self._constants.__getitem__)
            return self._constant(cast(Callable[..., Tensor], view.target)(*args, **kwargs))
        earlier = view
        while _is_view(earlier) and view in self._layouts:
            earlier = earlier.all_input_nodes[0]
            if self._layouts.get(earlier) == self._layouts[view]:
                return earlier
        source = view.all_input_nodes[0]
        if view.target in _RESHAPES and source.target in _RESHAPES:
            view.update_arg(0, source.args[0])
        return view

    def _merged(self, fewer: Any, more: Any) -> Any:
        """The argument that is `fewer` in one recording and `more` in the other."""
        if type(fewer) is not type(more):
            raise NotReplayableError("the arguments of an operation differ in kind")
        if type(more) in (tuple, list) and len(fewer) == len(more):
            return type(more)(map(self._merged, fewer, more))
        if type(more) is dict and fewer.keys() == more.keys():
            return {name: self._merged(fewer[name], more[name]) for name in more}
        if type(more) is int and fewer != more and fewer * MORE == more * FEWER:
            return self._times_count(more // MORE)
        if not _are_the_same(fewer, more):
            raise NotReplayableError("an argument differs from call to call")
        if isinstance(more, Made):
            return self._nodes[more.step]
        if isinstance(more, Literal):
            return self._constant(more.tensor)
        if isinstance(more, Tensor):
            self.outliving.append(more)
            return self._constant(more.detach())
        return more if isinstance(more, _LITERALS) else self._constant(more)

    def _constant(self, value: object) -> fx.Node:
        with self._graph.inserting_before(self._count):
            node = self._graph.placeholder(f"constant_{len(self._constants)}")
        self._constants[node] = value
        return node


def _are_the_same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor):
        return first is second
    if isinstance(first, Literal):
        return first.tensor.dtype == second.tensor.dtype and torch.equal(first.tensor, second.tensor)
    if isinstance(first, float):
        return repr(first) == repr(second)  # which holds for NaN too
    return first is second or first == second


def _must_stay(node: fx.Node) -> bool:
    """Whether a step is taken even if nothing reads its result, as it may write, raise an error or draw."""
    return not _is_view(node) and node.target not in _HARMLESS


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is unsafe_view


def _tags(function: object) -> list[torch.Tag]:
    return getattr(function, "tags", [])
