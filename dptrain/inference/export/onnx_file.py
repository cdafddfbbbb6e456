"""model.onnx: the preprocessing, the model, its calibration and its scores, as one graph."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper
from onnxscript import optimizer
from torch import Tensor, nn

from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT
from dptrain.errors import DptrainError, brief
from dptrain.findings.about_scoring import NoOnnxFile, OnnxObstacle
from dptrain.inference.export.graph import STANDARD, VERSIONS, Encoded, Graph, Value
from dptrain.inference.export.script_settings import reading_of
from dptrain.inference.export.table_inputs import table_inputs
from dptrain.inference.export.tensor_inputs import tensor_inputs
from dptrain.inference.trained import Trained
from dptrain.models.network import Network, logits
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Predictor
from dptrain.objectives.supervised import OutputVector, Supervised
from dptrain.reports.card import Port, Signature

_IR_VERSION = 10  # the oldest that holds all that torch writes, so that older runtimes open the file
_TOLERANCE = 1e-3  # of the check, in units of the largest score or 1. Rounding alone stays far below it.


class Unconvertible(Exception):
    """No ONNX file can be made, and `finding` says why."""

    def __init__(self, obstacle: OnnxObstacle, error: str = "") -> None:
        self.finding = NoOnnxFile(obstacle, error)
        super().__init__(self.finding)


class _Outputs(nn.Module):
    """From the model's input to its outputs. `Network.outputs` would fix the number of rows in a trace."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.module = network.module  # as a submodule, so that the tracer finds its weights
        self._network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return logits(self._network({INPUT: inputs})).float()


class _Scores(nn.Module):
    """From the model's outputs to the scores. Without an objective that has any, they stay as they are.

    This is traced apart, since some models need torch's strict tracer, which cannot follow NumPy.
    """

    def __init__(self, objective: OutputVector | None, encoding: Encoding) -> None:
        super().__init__()
        self._objective = objective
        self._encoding = encoding

    def forward(self, outputs: Tensor) -> Tensor:
        if self._objective is None:
            return outputs.double()
        calibrated = self._objective.calibrated(
            outputs.reshape(-1, len(self._encoding.outputs)), self._encoding
        )
        return self._objective.scores(calibrated.double(), self._encoding)


def onnx_file(trained: Trained) -> tuple[bytes, Signature]:
    """The file's contents, and its inputs and output for the card. Raises Unconvertible if there is none."""
    predictor = _convertible_predictor(trained)
    network = predictor.network
    dataset = trained.config.dataset
    table = trained.encoding.table
    column_names = [column["name"] for column in table.columns] if table else []
    graph = Graph(_unused_prefix(column_names))
    if table is not None:
        units = table.units[: len(table.columns)]
        encoded = table_inputs(graph, table.columns, units, dataset, trained.encoding.reading)
    else:
        encoded = tensor_inputs(graph, trained.encoding)

    # A user's own loss leaves its predictions to another objective, if it has one.
    scorer = getattr(predictor.objective, "scorer", predictor.objective)
    objective = scorer if isinstance(scorer, OutputVector) else None
    output_name = "scores" if objective else "outputs"
    while output_name in column_names:
        output_name += "_"
    try:
        values = encoded.expected
        traced = []
        for stage in (_Outputs(network), _Scores(objective, network.encoding)):
            with _quiet(), torch.no_grad():
                traced.append(_traced(stage.eval(), values))
                values = stage(values.clone())
        expected = values.numpy()
        scores = objective.columns(network)[-expected.shape[1] :] if objective else []
        output = Port(output_name, kind="", dtype="float64", shape=list(expected.shape[1:]))
        model = _joined(graph, encoded, traced, output)
        metadata = {"scores": scores, "private": trained.summary["private"]}
        if table is not None:
            metadata["reading"] = reading_of(trained.encoding, dataset, encoded.ports)
        helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
        contents = model.SerializeToString()
        onnx.checker.check_model(contents)
    except Exception as error:  # the exporter raises many kinds, and a user's model any
        raise Unconvertible(OnnxObstacle.NOT_CONVERTED, brief(error.__cause__ or error)) from error
    _check(contents, encoded.made_up, expected)
    return contents, Signature(encoded.ports, output, scores)


def _convertible_predictor(trained: Trained) -> Predictor:
    if not isinstance(build_objective(trained.config.objective), Supervised):
        raise Unconvertible(OnnxObstacle.ADAPTS_FIRST)
    if trained.config.dataset.kind == "text":
        raise Unconvertible(OnnxObstacle.TEXT_INPUTS)
    if not trained.encoding.structure.has_one_fixed_input:
        raise Unconvertible(OnnxObstacle.NO_FIXED_SHAPE)
    try:
        return trained.predictor
    except DptrainError as error:
        raise Unconvertible(OnnxObstacle.NOT_BUILT, str(error)) from error


def _unused_prefix(names: list[str]) -> str:
    """A run of tildes that starts none of the names, so that none clashes with a name in the graph."""
    prefix = "~"
    while any(name.startswith(prefix) for name in names):
        prefix += "~"
    return prefix


def _traced(stage: nn.Module, example: Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        stage,
        (example,),
        dynamo=True,
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        opset_version=VERSIONS[STANDARD],
        verbose=False,
        optimize=False,
    )
    assert program is not None
    # The full optimiser loses constants when it fuses a calibration's minima and maxima.
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    if not model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise DptrainError("its forward works for one number of rows only")
    _forget_origin(model)
    return model


def _forget_origin(message: Any) -> None:
    """Clear all that is there for debugging. The exporter puts stack traces in it, and so local paths."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            is_repeated = not hasattr(value, "ListFields")
            for part in value if is_repeated else [value]:
                _forget_origin(part)


def _joined(graph: Graph, encoded: Encoded, traced: list[onnx.ModelProto], output: Port) -> onnx.ModelProto:
    """The traced stages behind the preprocessing, with NaN for the rows that the latter is unsure of."""
    result = encoded.tensor
    for number, stage in enumerate(traced):
        inner = onnx.compose.add_prefix_graph(stage.graph, f"{graph.prefix}stage{number}.", inplace=True)
        graph.nodes.extend([helper.make_node("Identity", [result], [inner.input[0].name]), *inner.node])
        graph.constants.extend(inner.initializer)
        result = Value(inner.output[0].name)
    if encoded.unsure is not None:
        unsure = graph.op("Reshape", encoded.unsure, [-1, *[1] * len(output.shape)])
        result = graph.op("Where", unsure, np.nan, result)
    graph.nodes.append(helper.make_node("Identity", [result], [output.name]))

    whole = helper.make_graph(
        graph.nodes,
        "dptrain",
        [_value_info(port) for port in encoded.ports],
        [_value_info(output)],
        graph.constants,
    )
    versions = {node.domain: VERSIONS[node.domain] for node in graph.nodes if node.domain in VERSIONS}
    versions |= {opset.domain: opset.version for stage in traced for opset in stage.opset_import}
    return helper.make_model(
        whole,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in versions.items()],
        ir_version=_IR_VERSION,
        producer_name="dptrain",
    )


def _value_info(port: Port) -> onnx.ValueInfoProto:
    if port.dtype == "string":
        element_type: int = TensorProto.STRING
    else:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, element_type, ["rows", *port.shape])


def _check(contents: bytes, rows: dict[str, np.ndarray], expected: np.ndarray) -> None:
    """Refuse a file that does not give the model's own scores for the made-up rows, together and for one."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # fatal errors only
    tolerance = _TOLERANCE * np.abs(np.nan_to_num(expected)).max(initial=1)
    try:
        session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
        for count in (len(expected), 1):
            (scores,) = session.run(None, {name: values[:count] for name, values in rows.items()})
            np.testing.assert_allclose(scores, expected[:count], rtol=0, atol=tolerance, strict=True)
    except AssertionError as error:
        raise Unconvertible(OnnxObstacle.OTHER_SCORES) from error
    except Exception as error:  # onnxruntime's errors have no common class
        raise Unconvertible(OnnxObstacle.NOT_RUN, brief(error)) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints about its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
