"""The one input of an ONNX file whose rows are images or other arrays."""

import numpy as np
import torch
from onnx import TensorProto

from dptrain.data.encoding import Encoding, Pixels
from dptrain.data.rows import INPUT
from dptrain.data.structure import Spec
from dptrain.inference.export.graph import Encoded, Graph, Value
from dptrain.reports.card import ARRAY, PIXELS, Port

_MADE_UP_ROWS = 3


def tensor_inputs(graph: Graph, encoding: Encoding) -> Encoded:
    """Images enter as bytes, and the graph normalises them. Any other array enters as the model takes it."""
    spec: Spec = next(spec for spec in encoding.structure.specs if spec.name == INPUT)
    shape = [size or 0 for size in spec.shape]
    generator = np.random.default_rng(0)
    rows = (_MADE_UP_ROWS, *shape)
    if encoding.pixels is None and not spec.byte_scale:
        floats = getattr(torch, spec.dtype).is_floating_point
        values = (generator.random(rows) if floats else generator.integers(2, size=rows)).astype(spec.dtype)
        port = Port("input", ARRAY, spec.dtype, shape)
        return Encoded([port], Value(port.name), None, {port.name: values}, torch.from_numpy(values))

    scaling = encoding.pixels or Pixels(mean=[0], std=[1])
    white = spec.byte_scale or scaling.white
    shift, scale = (
        np.array(values, np.float32).reshape(-1, *[1] * (len(shape) - 1)) * white
        for values in (scaling.mean, scaling.std)
    )
    port = (
        Port("pixels", PIXELS, "uint8", shape, f"0 to {white}")
        if encoding.pixels is not None
        else Port("input", ARRAY, "uint8", shape)
    )
    floats = graph.op("Cast", Value(port.name), to=TensorProto.FLOAT)
    pixels = generator.integers(white + 1, size=rows).astype(np.uint8)
    normalised = graph.op("Div", graph.op("Sub", floats, shift), scale)
    return Encoded([port], normalised, None, {port.name: pixels}, torch.from_numpy((pixels - shift) / scale))
