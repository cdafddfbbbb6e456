"""Writing the nodes of an ONNX graph by hand, for the preprocessing that torch cannot trace."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor

from dptrain.reports.card import Port

# The operator sets by domain. Strings can be joined and matched from version 20 of the standard one.
STANDARD = ""
MACHINE_LEARNING = "ai.onnx.ml"
ONNXRUNTIME = "com.microsoft"
VERSIONS = {STANDARD: 20, MACHINE_LEARNING: 3, ONNXRUNTIME: 1}


class Value(str):
    """The name of a tensor in the graph. Any other argument of an operation becomes a constant."""


@dataclass(frozen=True)
class Encoded:
    """A file's inputs, and what the graph makes of them for the model."""

    ports: list[Port]
    tensor: Value  # [rows, ...]: the model's input
    unsure: Value | None  # bool [rows]: the rows that the graph cannot read as dptrain does
    made_up: dict[str, np.ndarray]  # some rows that come from no data, by input
    expected: Tensor  # the model's input for those rows, by dptrain's own preprocessing


@dataclass(frozen=True)
class Graph:
    """Nodes in order. The names of all that it makes start with `prefix`."""

    prefix: str
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Add an operation with one output, and return that."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add an operation with several outputs, and return them."""
        names = [self._name() for _ in range(outputs)]
        given = [value if isinstance(value, Value) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, [*given], [*names], **attributes))
        return names

    def look_up(self, keys: Value, table: Mapping[Any, Any], default: str | int) -> Value:
        """Each key's entry in the table, or else the default. Keys and entries are strings or int64."""
        if not table:
            return self.op("Expand", default, self.op("Shape", keys))
        key_type = "string" if isinstance(next(iter(table)), str) else "int64"
        entry_type = "string" if isinstance(default, str) else "int64"
        attributes = {
            f"keys_{key_type}s": list(table),
            f"values_{entry_type}s": list(table.values()),
            f"default_{entry_type}": default,
        }
        return self.op("LabelEncoder", keys, domain=MACHINE_LEARNING, **attributes)

    def among(self, texts: Value, chosen: Collection[str]) -> Value:
        """Whether each text is one of the chosen."""
        return self.op("Equal", self.look_up(texts, dict.fromkeys(sorted(chosen), 1), 0), 1)

    def any_of(self, masks: Sequence[Value]) -> Value:
        """The union of one or more masks."""
        union = masks[0]
        for mask in masks[1:]:
            union = self.op("Or", union, mask)
        return union

    def count(self, mask: Value) -> Value:
        """int64 [rows]: the number of true entries in each row of a mask [rows, n]."""
        return self.op("ReduceSum", self.op("Cast", mask, to=TensorProto.INT64), [1], keepdims=0)

    def column(self, values: Value) -> Value:
        """The values [rows] as [rows, 1]."""
        return self.op("Unsqueeze", values, [1])

    def scan(self, texts: Value, states: int, step: Callable[..., Sequence[Value]]) -> list[Value]:
        """Go through strings [rows, n] from the left, with some states [rows] that start as empty strings.

        `step(graph, *states, column)` adds its nodes to `graph` and returns the next states.
        """
        # This is a Loop, because onnxruntime's Scan reuses its buffers, to which StringConcat appends.
        body = replace(self, nodes=[])
        position = self._name()
        going_on = self._name()
        states_before = [self._name() for _ in range(states)]
        states_after = step(body, *states_before, body.op("Gather", texts, position, axis=1))
        inputs = [
            helper.make_tensor_value_info(position, TensorProto.INT64, []),
            *_loop_values(going_on, states_before),
        ]
        outputs = _loop_values(body.op("Identity", going_on), states_after)
        length = self.op("Gather", self.op("Shape", texts), 1)
        empty = self.op("Expand", "", self.op("Shape", texts, end=1))
        loop = helper.make_graph(body.nodes, self._name(), inputs, outputs)
        return self.ops("Loop", states, length, True, *[empty] * states, body=loop)

    def _name(self) -> Value:
        return Value(f"{self.prefix}{next(self._numbers)}")

    def _constant(self, value: Any) -> Value:
        name = self._name()
        array = np.asarray(value)
        if array.dtype.kind == "U":
            array = array.astype(object)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _loop_values(condition: Value, states: Sequence[Value]) -> list[ValueInfoProto]:
    """The types of what a Loop carries from one turn to the next."""
    return [
        helper.make_tensor_value_info(condition, TensorProto.BOOL, []),
        *(helper.make_tensor_value_info(state, TensorProto.STRING, [None]) for state in states),
    ]
