"""The one input of an ONNX file whose rows are images or other arrays."""

import numpy as np
import torch
from onnx import TensorProto

from dptrain.data.encoding import Encoding, Pixels
from dptrain.data.rows import INPUT
from dptrain.inference.export.graph import Encoded, Graph, Value
from dptrain.reports.card import ARRAY, PIXELS, Port

_MADE_UP_ROWS = 3


def tensor_inputs(graph: Graph, encoding: Encoding) -> Encoded:
    """Images enter as bytes, and the graph normalises them. Any other array enters as the model takes it."""
    spec = next(spec for spec in encoding.structure.specs if spec.name == INPUT)
    shape = [size or 0 for size in spec.shape]
    generator = np.random.default_rng(0)
    batch_shape = (_MADE_UP_ROWS, *shape)
    if encoding.pixels is None and not spec.byte_scale:
        if getattr(torch, spec.dtype).is_floating_point:
            values = generator.random(batch_shape).astype(spec.dtype)
        else:
            values = generator.integers(2, size=batch_shape).astype(spec.dtype)
        port = Port("input", ARRAY, spec.dtype, shape)
        return Encoded(
            [port],
            Value(port.name),
            unsure=None,
            made_up={port.name: values},
            expected=torch.from_numpy(values),
        )

    scaling = encoding.pixels or Pixels(mean=[0], std=[1])
    white = spec.byte_scale or scaling.white
    by_channel = (-1, *[1] * (len(shape) - 1))
    shift = np.array(scaling.mean, np.float32).reshape(by_channel) * white
    scale = np.array(scaling.std, np.float32).reshape(by_channel) * white
    if encoding.pixels is not None:
        port = Port("pixels", PIXELS, "uint8", shape, unit=f"0 to {white}", window=scaling.window)
    else:
        port = Port("input", ARRAY, "uint8", shape)
    floats = graph.op("Cast", Value(port.name), to=TensorProto.FLOAT)
    normalised = graph.op("Div", graph.op("Sub", floats, shift), scale)
    pixels = generator.integers(white + 1, size=batch_shape).astype(np.uint8)
    expected = torch.from_numpy((pixels - shift) / scale)
    return Encoded([port], normalised, unsure=None, made_up={port.name: pixels}, expected=expected)
