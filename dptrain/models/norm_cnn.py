"""Two normalised convolutions and a linear layer, chosen on rows held out from Fashion-MNIST's training set.

Every map reaches the last layer with mean 0 and variance 1. No part common to all images then uses up the
clipping bound, and noise that enlarges the kernels does not change the size of their output.
"""

from torch import nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape

FIRST_MAPS = 32


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The network, whose linear layer sees model.width maps of at most model.grid x model.grid positions."""
    channels, *sides = image_shape(config, encoding, smallest=8)
    layers = [
        nn.Conv2d(channels, FIRST_MAPS, kernel_size=5, stride=2, padding=2, bias=False),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.GroupNorm(8, FIRST_MAPS, affine=False),
        nn.Conv2d(FIRST_MAPS, config.width, kernel_size=3, padding=1),
        nn.ReLU(),
    ]
    map_sides = [(side + 1) // 4 for side in sides]  # after the stride and the pooling
    height, width = (min(side, config.grid) for side in map_sides)
    if max(map_sides) > config.grid:
        layers.append(nn.AdaptiveMaxPool2d((height, width)))
    layers.append(nn.GroupNorm(config.width, config.width, affine=False))
    layers.append(nn.Flatten())
    layers.append(nn.Linear(config.width * height * width, len(encoding.outputs)))
    return Model(nn.Sequential(*layers))
