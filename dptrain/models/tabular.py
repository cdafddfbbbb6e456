"""model=tabular: a linear model, with a small network beside it where enough units pay for that."""

import math
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.data.rows import Column
from dptrain.models.dense import dense_model
from dptrain.models.model import Model
from dptrain.models.shared.conditioning import Conditioned
from dptrain.models.shared.shapes import refuse_tokens

# From this many units up, the network gains more than the noise on its weights loses.
_FEWEST_FOR_INTERACTIONS = 3000
_HIDDEN_WIDTH = 32
# The network's output, and so its gradient, is scaled by this. The linear part keeps most of the clip bound.
_NETWORK_SCALE = 0.25


class _Head(nn.Module):
    """The sum of a linear layer, for the columns' own effects, and a ReLU network, for their interactions.

    The many hashed inputs of codes and words come last, and go to the linear layer alone.
    """

    def __init__(self, linear: nn.Linear, hidden: nn.Linear, output: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        self.hidden = hidden
        self.output = output

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs [rows, outputs] for conditioned inputs [rows, inputs]."""
        plain = inputs
        if self.hidden.in_features < self.linear.in_features:
            plain = inputs[:, : self.hidden.in_features]
        return self.linear(inputs) + _NETWORK_SCALE * self.output(self.hidden(plain).relu())


class LinearAndNetwork(_Head):
    """The whole model, which conditions its inputs first."""

    def __init__(self, linear: nn.Linear, encoding: Encoding, width: int) -> None:
        conditioned = Conditioned(encoding, linear.in_features)
        hidden = nn.Linear(conditioned.plain_width, width)
        output = nn.Linear(width, linear.out_features, bias=False)
        # Most inputs are one-hot, so it is the columns, and not the inputs, that add up in a hidden unit.
        for parameter in hidden.parameters():
            nn.init.uniform_(parameter, -(conditioned.columns**-0.5), conditioned.columns**-0.5)
        super().__init__(linear, hidden, output)
        self.conditioned = conditioned

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs [rows, outputs] for inputs [rows, ...], which are flattened."""
        return super().forward(self.conditioned(inputs))

    @torch.no_grad()
    def first_layers_of(self, inputs: Column, in_double_precision: bool) -> Column:
        """For a table's rows, the linear layer's outputs and then the hidden layer's."""
        hidden = F.pad(self.hidden.weight, (0, self.conditioned.hashed_width))
        weights = torch.cat([self.linear.weight, hidden]).T.cpu()
        bias = torch.cat([self.linear.bias, self.hidden.bias]).cpu()
        if in_double_precision and self.hidden.weight.device.type != "mps":  # which has no float64
            weights = weights.double()
        return self.conditioned.of_column(inputs).times(weights, bias)


class _AfterFirstLayers(nn.Module):
    """The rest of a finished model, which takes what `first_layers_of` gives."""

    def __init__(self, output: nn.Linear) -> None:
        super().__init__()
        self.output = output

    def forward(self, layers: Tensor) -> Tensor:
        """The outputs [rows, outputs], for [rows, outputs + hidden units]."""
        linear, hidden = layers.split([self.output.out_features, self.output.in_features], dim=1)
        return linear + _NETWORK_SCALE * F.linear(hidden.relu(), self.output.weight.to(layers.dtype))


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The model, whose form follows from model.interactions or else from the public or noised size."""
    refuse_tokens(config, encoding)
    linear = nn.Linear(math.prod(encoding.input_shape), len(encoding.outputs))
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    width = _hidden_width(config, encoding)
    if not width:  # It is then laid out as model=linear, whose weights it can start from.
        return dense_model(nn.Sequential(nn.Flatten(), linear), encoding, training)
    whole = LinearAndNetwork(linear, encoding, width)
    model = dense_model(whole, encoding, training)
    if encoding.table is None:
        return model
    if training:
        head = _Head(whole.linear, whole.hidden, whole.output)
        return Model(whole, whole.conditioned, head, features_of_column=whole.conditioned.of_column)
    in_double_precision = model.forward is not None
    return replace(
        model,
        head=_AfterFirstLayers(whole.output),
        features_of_column=partial(whole.first_layers_of, in_double_precision=in_double_precision),
    )


def _hidden_width(config: ModelConfig, encoding: Encoding) -> int:
    """The width of the network, or 0 for none."""
    if config.interactions is not None:
        return config.interactions
    size = encoding.table.size if encoding.table else None
    if size is not None and size >= _FEWEST_FOR_INTERACTIONS:
        return _HIDDEN_WIDTH
    return 0
