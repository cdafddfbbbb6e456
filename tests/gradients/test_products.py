"""Large products through oneDNN, which is forced here on any processor that has it."""

import pytest
import torch
from reference import Model, assert_isolated, assert_matches
from torch import nn

from dptrain.gradients import products
from dptrain.gradients.precision import exact_gradients
from dptrain.privacy.contribution import Dense

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch lacks oneDNN")


@pytest.fixture
def calls(monkeypatch):
    made, onednn = [], products._onednn
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(products, "_onednn", lambda *given: made.append(0) or onednn(*given))
    return made


FORWARDS = {
    "a layer": lambda m, x: m.last(m.first(x).relu_()).tanh().mean(1),
    "a transposed weight": lambda m, x: (m.first(x).tanh() @ m.last.weight.T @ m.last.weight).tanh().mean(1),
    "a gradient that is expanded": lambda m, x: m.last(m.first(x)).mean((1, 2))[:, None] * torch.arange(3),
    "inputs that all units share": lambda m, x: (m.last(m.first(m.shared[: x.shape[1]])) * x[..., :1]).mean(
        1
    ),
}


@pytest.mark.parametrize("positions", [32, 35])  # without and with padding
@pytest.mark.parametrize("forward", FORWARDS.values(), ids=FORWARDS)
def test_the_gradients_are_the_references(forward, positions, calls):
    torch.manual_seed(0)
    module = Model(forward, first=nn.Linear(130, 140), last=nn.Linear(140, 150), shared=torch.randn(35, 130))
    inputs = torch.randn(4, 1, positions, 130)
    assert_isolated(module, inputs)
    assert len(calls) >= 2 * 5  # two forward, one backward and two sums, in each of two runs
    assert_matches("fast", module, inputs)


@pytest.mark.parametrize("width", [40, 300])  # each order of the factors
def test_a_sum_stays_in_float32_whatever_the_caller_allows(width, calls):
    inputs, outputs, total = torch.randn(131, 33), torch.randn(131, width), torch.zeros(width, 33)
    torch.set_float32_matmul_precision("medium")  # which allows 16 bits
    try:
        with exact_gradients():
            products.add_product(total, outputs, inputs)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert calls
    torch.testing.assert_close(total.double(), outputs.double().T @ inputs.double(), rtol=0, atol=1e-4)


def test_onednn_is_left_out_where_it_has_been_told_to_round(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(products.Path, "read_text", lambda _: "vendor_id : AuthenticAMD")
    assert products.prefers_onednn.__wrapped__()
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    assert not products.prefers_onednn.__wrapped__()


@pytest.mark.parametrize("threads", [1, 4, 7])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_a_written_out_sum_is_the_same_on_any_number_of_threads(threads, order, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    values, weights, total = (
        torch.randn(5, 6, 3, 2).to(memory_format=order),
        torch.rand(5),
        torch.ones(6, 3, 2),
    )
    Dense(values).add_to(total, weights)
    torch.testing.assert_close(total, 1 + torch.tensordot(weights, values, 1))
