"""The tanh networks of Papernot et al. 2021, as sized by Tramer and Boneh 2021.

Grey images of about 28x28 get the small one, and all others the one with six convolutions.
"""

import torch
from torch import nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """A tanh CNN from images [rows, channels, height, width] to [rows, outputs], sized for the images."""
    channels, height, width = image_shape(config, encoding, smallest=8)
    if channels == 1 and min(height, width) >= 20 and max(height, width) <= 40:
        layers = _two_convolutions()
        hidden = 32
    else:
        layers = _six_convolutions(channels)
        hidden = 128
    if max(height, width) > 40:  # the first linear layer would otherwise grow with the image
        layers.append(nn.AdaptiveAvgPool2d(4))
    features = nn.Sequential(*layers)(torch.zeros(1, channels, height, width)).numel()
    head = [nn.Flatten(), nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, len(encoding.outputs))]
    return Model(nn.Sequential(*layers, *head))


def _two_convolutions() -> list[nn.Module]:
    return [
        nn.Conv2d(1, 16, kernel_size=8, stride=2, padding=2),
        nn.Tanh(),
        nn.MaxPool2d(2, stride=1),
        nn.Conv2d(16, 32, kernel_size=4, stride=2),
        nn.Tanh(),
        nn.MaxPool2d(2, stride=1),
    ]


def _six_convolutions(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in (32, 64, 128):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.Tanh()]
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.Tanh(), nn.MaxPool2d(2)]
        channels = width
    return layers
