"""The `average` group. An average of private weights is post-processing, and costs no budget."""

import torch
from torch import nn

from dptrain.config.schema import AverageConfig


class Average:
    """A mean or a moving average of the weights over training.

    Attributes:
        values: The average of each parameter. Under average=none, the list is empty.
    """

    def __init__(self, config: AverageConfig, parameters: list[nn.Parameter], steps: int) -> None:
        self._config = config
        self._first_step = int(config.start * steps)
        self._parameters = [] if config.kind == "none" else parameters
        self.values = [parameter.detach().clone() for parameter in self._parameters]

    def update(self, step: int) -> None:
        """Take in the weights after step `step`, counted from 0."""
        if not self.values:
            return
        if self._config.kind == "ema":
            decay = min(self._config.decay, (1 + step) / (10 + step))  # It soon forgets the first weights.
            weight = 1 - decay
        else:
            weight = 1 / max(1, step - self._first_step + 1)
        with torch.no_grad():
            for value, parameter in zip(self.values, self._parameters, strict=True):
                value.lerp_(parameter, weight)

    def swap(self) -> None:
        """Exchange the parameters and their averages."""
        for value, parameter in zip(self.values, self._parameters, strict=True):
            value.data, parameter.data = parameter.data, value.data
