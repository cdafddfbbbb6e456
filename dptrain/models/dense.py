"""model=linear and model=mlp: fully connected networks."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.models.model import Model
from dptrain.models.shared.shapes import refuse_tokens


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """A ReLU network on flattened inputs, with the widths in model.hidden; without any, one linear layer."""
    refuse_tokens(config, encoding)
    widths = [math.prod(encoding.input_shape), *(config.hidden or [])]
    layers: list[nn.Module] = [nn.Flatten()]
    for width_in, width_out in pairwise(widths):
        layers += [nn.Linear(width_in, width_out), nn.ReLU()]
    layers.append(nn.Linear(widths[-1], len(encoding.outputs)))
    return dense_model(nn.Sequential(*layers), encoding, training)


def dense_model(module: nn.Module, encoding: Encoding, training: bool) -> Model:
    """The Model for a fully connected `module`.

    A finished regression model computes in double precision. Its outputs are scaled up, as to prices, which
    would show float32's rounding, and that differs between batch sizes and in ONNX.
    """
    if not training and encoding.target_scale is not None:
        return Model(module, forward=_InDoublePrecision(module))
    return Model(module)


class _InDoublePrecision(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor) -> Tensor:
        try:
            weights = {name: weight.double() for name, weight in self.module.named_parameters()}
        except TypeError:  # Apple's MPS has no float64
            return self.module(inputs)
        return torch.func.functional_call(self.module, weights, (inputs.double(),)).float()
