"""The four-layer network of few-shot learning, arranged so that a few gradient steps adapt it.

Each layer is normalised, so the size of its kernels does not change the output. Large kernels make the
loss nearly flat in them, and the task's problem nearly the convex one of the last layer, which is what
conjugate gradient needs. The price is a learning rate to match: about 0.1 under Adam.
"""

import math
from collections import OrderedDict

from torch import nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """Four normalised convolutions of model.width channels and a linear layer, giving [rows, outputs]."""
    channels, *sides = image_shape(config, encoding, smallest=4)
    layers: dict[str, nn.Module] = {}
    for number in range(1, 5):
        stride = 2 if number == 1 else 1
        convolution = nn.Conv2d(channels, config.width, 3, stride, padding=1, bias=False)
        nn.init.normal_(convolution.weight)
        layers[f"conv{number}"] = convolution
        if stride == 1:
            layers[f"pool{number}"] = nn.MaxPool2d(2, ceil_mode=True)
        # The last layer has no ReLU, whose positive mean, common to all images, would limit the step size.
        if number < 4:
            layers[f"relu{number}"] = nn.ReLU()
        layers[f"norm{number}"] = nn.GroupNorm(1, config.width, affine=False)
        channels = config.width
    sides = [math.ceil(side / 16) for side in sides]
    if max(sides) > 2:  # the stable step size falls with the number of features
        sides = [min(side, 2) for side in sides]
        layers["shrink"] = nn.AdaptiveAvgPool2d((sides[0], sides[1]))
    layers["flatten"] = nn.Flatten()
    layers["head"] = nn.Linear(channels * math.prod(sides), len(encoding.outputs))
    return Model(nn.Sequential(OrderedDict(layers)))
