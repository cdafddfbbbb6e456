"""model=tabular: a linear model, with a small network beside it where enough units pay for that."""

import math

import torch
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.data.records.reference_row import ReferenceRow
from dptrain.models.dense import dense_model
from dptrain.models.model import Model
from dptrain.models.shared.shapes import refuse_tokens
from dptrain.tables import features

# From this many units up, the network gains more than the noise on its weights loses.
_FEWEST_FOR_INTERACTIONS = 3000
_HIDDEN_WIDTH = 32
# The network's output, and so its gradient, is scaled by this. The linear part keeps most of the clip bound.
_NETWORK_SCALE = 0.25
# A wider row is scaled down to the norm of this many columns, or each further one would add to the noise.
_COLUMNS_AT_FULL_SCALE = 4
_STEP_SCALE = 1.5  # the weight of a number's bins, where its scaled value has 1


class Conditioned(nn.Module):
    """A fixed map of each row's inputs that makes a model less sensitive to the noise on its weights.

    A number's one-hot bins become centred steps, which are on from the value's bin up. So neighbouring bins
    share most of their weights, and noise makes a smooth effect rather than a jagged one.
    """

    # Each is [inputs].
    is_bin: Tensor
    missing_flag: Tensor  # for a bin, the position of the input that says that its number is missing
    even_share: Tensor  # for a bin, 1 over the number of bins in its column; 0 for any other input
    gain: Tensor  # what the input is multiplied by at the end

    def __init__(self, encoding: Encoding, inputs: int, columns: int) -> None:
        """`inputs` counts those before any hashed ones, which only need multiplying by `scale`."""
        super().__init__()
        even_share = torch.zeros(inputs)
        missing_flag = torch.zeros(inputs, dtype=torch.long)
        row = ReferenceRow.of(encoding)
        table_columns = [] if row is None else row.columns
        for column in table_columns:
            if column.description.get("edges"):
                _, flag, *bins = column.positions[column.positions < inputs].tolist()  # after the value
                even_share[bins] = 1 / len(bins)
                missing_flag[bins] = flag
        is_bin = even_share > 0
        self.scale = min(1.0, math.sqrt(_COLUMNS_AT_FULL_SCALE / columns))
        gain = self.scale * torch.where(is_bin, _STEP_SCALE * even_share.sqrt(), 1.0)
        self.register_buffer("is_bin", is_bin, persistent=False)
        self.register_buffer("missing_flag", missing_flag, persistent=False)
        self.register_buffer("even_share", even_share, persistent=False)
        self.register_buffer("gain", gain, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """The mapped inputs, in the same shape [rows, inputs]."""
        present = 1 - inputs.index_select(1, self.missing_flag)
        # Each column's centred bins add up to 0, so one running sum starts afresh in every column.
        steps = (inputs * self.is_bin - present * self.even_share).cumsum(1)
        return self.gain * torch.where(self.is_bin, steps, inputs)


class LinearAndNetwork(nn.Module):
    """The sum of a linear layer, for the columns' own effects, and a ReLU network, for their interactions.

    The many hashed inputs of codes and words go to the linear layer alone.
    """

    def __init__(self, linear: nn.Linear, encoding: Encoding, width: int) -> None:
        super().__init__()
        columns = len(encoding.table.columns) if encoding.table else linear.in_features
        self.hashed_width = features.hashed_width(encoding.table.columns) if encoding.table else 0
        plain_width = linear.in_features - self.hashed_width
        self.conditioned = Conditioned(encoding, plain_width, columns)
        self.linear = linear
        self.hidden = nn.Linear(plain_width, width)
        self.output = nn.Linear(width, linear.out_features, bias=False)
        # Most inputs are one-hot, so it is the columns, and not the inputs, that add up in a hidden unit.
        for parameter in self.hidden.parameters():
            nn.init.uniform_(parameter, -(columns**-0.5), columns**-0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs [rows, outputs] for inputs [rows, ...], which are flattened."""
        inputs = inputs.flatten(1)
        if self.hashed_width:
            plain = self.conditioned(inputs[:, : -self.hashed_width])
            whole = torch.cat([plain, self.conditioned.scale * inputs[:, -self.hashed_width :]], dim=1)
        else:
            plain = self.conditioned(inputs)
            whole = plain
        return self.linear(whole) + _NETWORK_SCALE * self.output(self.hidden(plain).relu())


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The model, whose form follows from model.interactions or else from the public or noised size."""
    refuse_tokens(config, encoding)
    linear = nn.Linear(math.prod(encoding.input_shape), len(encoding.outputs))
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    width = _hidden_width(config, encoding)
    if width:
        return dense_model(LinearAndNetwork(linear, encoding, width), encoding, training)
    # Without a network it is laid out as model=linear, whose weights it can start from.
    return dense_model(nn.Sequential(nn.Flatten(), linear), encoding, training)


def _hidden_width(config: ModelConfig, encoding: Encoding) -> int:
    """The width of the network, or 0 for none."""
    if config.interactions is not None:
        return config.interactions
    size = encoding.table.size if encoding.table else None
    if size is not None and size >= _FEWEST_FOR_INTERACTIONS:
        return _HIDDEN_WIDTH
    return 0
