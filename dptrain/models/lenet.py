"""LeNet-5 (LeCun et al. 1998), with full connections between its feature maps."""

import torch
from torch import nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.models.model import Model
from dptrain.models.shared.shapes import image_shape


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """LeNet-5 with tanh and average pooling, from [rows, channels, height, width] to [rows, outputs]."""
    shape = image_shape(config, encoding, smallest=4)
    padding = 0 if min(shape[1:]) >= 16 else 2  # tiny images would shrink to nothing
    body = nn.Sequential(
        nn.Conv2d(shape[0], 6, kernel_size=5, padding=2),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Conv2d(6, 16, kernel_size=5, padding=padding),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Flatten(),
    )
    features = body(torch.zeros(1, *shape)).numel()
    head = [nn.Linear(features, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh()]
    return Model(nn.Sequential(*body, *head, nn.Linear(84, len(encoding.outputs))))
