"""The LSTM's written-out recurrence, with and without its C extension."""

import numpy as np
import pytest
import torch
from compiler import CAN_BUILD_EXTENSIONS
from reference import Model, assert_isolated, assert_matches
from torch import nn

from dptrain.gradients import products
from dptrain.gradients.rules import lstm

needs_extension = pytest.mark.skipif(not CAN_BUILD_EXTENSIONS, reason="the extension cannot be built here")


@pytest.mark.parametrize("path", [pytest.param("compiled", marks=needs_extension), "torch", "onednn"])
@pytest.mark.parametrize("width", [3, 37])
def test_the_gradients_are_the_references(path, width, monkeypatch):
    assert lstm.compiled or path != "compiled"
    if path == "torch":
        monkeypatch.setattr(lstm, "compiled", None)
    monkeypatch.setattr(
        products, "prefers_onednn", lambda: path == "onednn" and torch.backends.mkldnn.is_available()
    )
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)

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


@needs_extension
def test_the_compiled_activations_are_accurate_at_every_size():
    sizes = torch.cat([torch.logspace(-30, 30, 4001), torch.tensor([0, torch.inf, torch.nan])])
    values = torch.cat([sizes, -sizes])
    gates, states = values.repeat(4, 1), torch.zeros(4, len(values))
    lstm.compiled.forward(gates.numpy(), torch.zeros_like(gates).numpy(), *states.numpy(), len(values))
    for found, true in ((gates[0], values.double().sigmoid()), (gates[2], values.double().tanh())):
        torch.testing.assert_close(found.double(), true, rtol=1e-6, atol=1e-34, equal_nan=True)


@needs_extension
@pytest.mark.parametrize("short", range(6))
def test_arrays_that_do_not_fit_are_refused(short):
    arrays = [np.zeros((3 - (at == short), 8 if at < 2 else 2), np.float32) for at in range(6)]
    with pytest.raises(ValueError, match="do not fit"):
        lstm.compiled.backward(*arrays, 2)
