"""model=tabular: a linear model, with a small network beside it where enough units pay for that."""

import math

from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.source import Encoding
from dptrain.models.dense import dense_model
from dptrain.models.model import Model
from dptrain.models.shapes import refuse_tokens

# From this many units up, the network gains more than the noise on its weights loses.
_FEWEST_FOR_INTERACTIONS, _HIDDEN_WIDTH = 3000, 32
# The network's share of a clipped gradient follows this, so that the linear part keeps most of the signal.
_NETWORK_SCALE = 0.25


class LinearAndNetwork(nn.Module):
    """The sum of a linear layer, for the columns' own effects, and a ReLU network, for their interactions."""

    def __init__(self, linear: nn.Linear, columns: int, width: int) -> None:
        super().__init__()
        self.linear, self.hidden = linear, nn.Linear(linear.in_features, width)
        self.output = nn.Linear(width, linear.out_features, bias=False)
        # Most inputs are one-hot, so it is the columns, and not the inputs, that add up in a hidden unit.
        for parameter in self.hidden.parameters():
            nn.init.uniform_(parameter, -(columns**-0.5), columns**-0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """[rows, outputs]."""
        inputs = inputs.flatten(1)
        return self.linear(inputs) + _NETWORK_SCALE * self.output(self.hidden(inputs).relu())


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The model, whose form follows from model.interactions or else from the public or noised size."""
    refuse_tokens(config, encoding)
    linear = nn.Linear(math.prod(encoding.input_shape), len(encoding.outputs))
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    width = config.interactions
    if width is None:
        width = _HIDDEN_WIDTH if (encoding.details.get("size") or 0) >= _FEWEST_FOR_INTERACTIONS else 0
    columns = len(encoding.details.get("columns", [])) or linear.in_features
    # Without a network it is laid out as model=linear, whose weights it can start from.
    module = LinearAndNetwork(linear, columns, width) if width else nn.Sequential(nn.Flatten(), linear)
    return dense_model(module, encoding, training)
