"""The LSTM's written-out recurrence."""

import pytest
import torch
from reference import Model, assert_isolated, assert_matches
from torch import nn


@pytest.mark.parametrize("width", [3, 37])
def test_the_gradients_are_the_references(width):
    def forward(m, x):
        first = m.first[:, None].expand(-1, len(x), -1)
        sequence, (hidden, cell) = m.layer(x, (first.tanh(), first.contiguous()))
        return m.head(sequence.mean(1) + torch.cat(list(hidden + cell), 1))

    torch.manual_seed(0)
    layer, first = (
        nn.LSTM(5, width, batch_first=True, bidirectional=True),
        nn.Parameter(torch.randn(2, width)),
    )
    module, inputs = (
        Model(forward, layer=layer, first=first, head=nn.Linear(2 * width, 3)),
        torch.randn(4, 9, 6, 5),
    )
    assert_matches("fast", module, inputs)
    assert_isolated(module, inputs)
