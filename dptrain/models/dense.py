"""model=linear and model=mlp: fully connected networks."""

import math
from itertools import pairwise

from torch import nn

from dptrain.config.schema import ModelConfig
from dptrain.data.source import Encoding
from dptrain.models.model import Model
from dptrain.models.shapes import refuse_tokens


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """A ReLU network on flattened inputs, with the widths in model.hidden; without any, one linear layer."""
    refuse_tokens(config, encoding)
    widths = [math.prod(encoding.input_shape), *(config.hidden or [])]
    layers: list[nn.Module] = [nn.Flatten()]
    for width_in, width_out in pairwise(widths):
        layers += [nn.Linear(width_in, width_out), nn.ReLU()]
    return Model(nn.Sequential(*layers, nn.Linear(widths[-1], len(encoding.outputs))))
