"""Large products as 1x1 convolutions, which are forced here on any processor, and weighted sums."""

import pytest
import torch
from reference import Model, assert_isolated, assert_matches
from torch import nn

from dptrain.gradients import products
from dptrain.gradients.precision import exact_gradients
from dptrain.privacy.contribution import Dense


@pytest.fixture
def images(monkeypatch):
    """Grows by one for each matrix that is handed to a convolution."""
    made, as_image = [], products._as_image
    monkeypatch.setattr(products, "prefers_convolutions", lambda: True)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(products, "_as_image", lambda rows: made.append(0) or as_image(rows))
    return made


FORWARDS = {
    "a layer": lambda m, x: m.last(m.first(x).relu_()).tanh().mean(1),
    "a transposed weight": lambda m, x: (m.first(x).tanh() @ m.last.weight.T @ m.last.weight).tanh().mean(1),
    "a gradient that is expanded": lambda m, x: m.last(m.first(x)).mean((1, 2))[:, None] * torch.arange(3),
    "inputs that all units share": lambda m, x: (m.last(m.first(m.shared)) * x[..., :1]).mean(1),
}


@pytest.mark.parametrize("forward", FORWARDS.values(), ids=FORWARDS)
def test_the_gradients_are_the_references(forward, images):
    module = Model(forward, first=nn.Linear(130, 140), last=nn.Linear(140, 150), shared=torch.randn(19, 130))
    inputs = torch.randn(4, 1, 19, 130)
    assert_isolated(module, inputs)
    assert len(images) >= 2 * 7  # in each of two runs: two forward, one backward, and two for each sum
    assert_matches("fast", module, inputs)


def test_batches_of_many_sizes_give_convolutions_of_few_shapes():
    lengths = {len(products.with_common_length(torch.ones(rows, 2))) for rows in range(257, 513)}
    assert len(lengths) == 16
    assert products.with_common_length(torch.ones(257, 2)).sum() == 2 * 257


def test_a_sum_stays_in_float32_whatever_the_caller_allows(images):
    inputs, outputs, total = torch.randn(131, 33), torch.randn(131, 40), torch.zeros(40, 33)
    before = torch.backends.fp32_precision
    torch.backends.fp32_precision = "bf16"
    try:
        with exact_gradients():
            products.add_product(total, outputs, inputs)
    finally:
        torch.backends.fp32_precision = before
    assert images
    torch.testing.assert_close(total.double(), outputs.double().T @ inputs.double(), rtol=0, atol=1e-4)


def test_convolutions_are_left_out_where_they_have_been_told_to_round(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(products.Path, "read_text", lambda _: "vendor_id : AuthenticAMD")
    assert products.prefers_convolutions.__wrapped__()
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    assert not products.prefers_convolutions.__wrapped__()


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
