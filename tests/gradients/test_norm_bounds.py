"""A form's norm is never below that of what it adds to the sum, also in 16 bits and where terms cancel."""

import pytest
import torch
import torch.nn.functional as F
from reference import Model, losses, reference
from torch import nn

from dptrain.gradients import products
from dptrain.gradients.checks.chunk_size import prefer_channels_last
from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.forms.convolved import Convolved
from dptrain.gradients.forms.embedding_tables import Lookup, Tied
from dptrain.gradients.forms.outer import InPieces, Outer, Rewritten
from dptrain.gradients.forms.rounded import Rounded
from dptrain.gradients.forms.routed import Routed
from dptrain.gradients.forms.windows import Windows
from dptrain.gradients.precision import Precision, exact_gradients
from dptrain.gradients.rules.kernel_gradients import kernel_gradients

UNITS = 6
FORMS = {"factored": lambda outer: outer, "written out": Outer.written_out, "rewritten": Rewritten}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    with exact_gradients():
        yield torch.device(request.param)


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def dtype(request, device):
    if device.type == "cuda" and not products.has_tensor_cores(device, request.param):
        pytest.skip("this GPU has no tensor cores for the type")
    return request.param


def assert_bounded(form, shape, device, rounding=1e-6):
    """Each unit alone, at weights that 16 bits cannot hold, of which the last is below float16's range."""
    norms = form.squared_norms()
    assert norms.dtype == torch.float32
    for unit, alone in enumerate(torch.eye(len(norms), device=device)):
        for weight in (0.501957, 0.753, 1 - 2**-10, 3.1e-8):
            total = torch.zeros(shape, device=device)
            form.add_to(total, weight * alone)
            assert total.double().norm() / weight <= norms[unit].double().sqrt() * (1 + rounding)


def factors(kind, width_in, width_out):
    """Inputs and output gradients [units, 1, positions, width], which both 16-bit types hold exactly."""
    positions = 1 if kind == "one position" else 3
    a = torch.randint(1, 80, (UNITS, 1, positions, width_in)) / 64
    g = torch.randint(1, 80, (UNITS, 1, positions, width_out)) / 64
    if kind == "cancelling":  # the wider factor repeats, and the one that takes the weights sums to zero
        wider, narrower = (a, g) if width_out <= width_in else (g, a)
        wider[:, :, 1:] = wider[:, :, :1]
        narrower[:, :, 2] = -narrower[:, :, 0] - narrower[:, :, 1]
        narrower[:, :, :, 1:] = narrower[:, :, :, :1]  # so that all its rounding errors point one way
    return a, g


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("kind", ["one position", "positive", "cancelling"])
@pytest.mark.parametrize("widths", [(4096, 8), (5, 24)])
def test_a_16_bit_form_adds_no_more_than_its_norm(form, kind, widths, device, dtype):
    a, g = (factor.to(device, dtype) for factor in factors(kind, *widths))
    shape = torch.Size(reversed(widths))
    gradients = form(Outer(a, g, shape))
    assert_bounded(gradients, shape, device)
    if kind != "cancelling":
        true = (g.double().mT @ a.double()).flatten(1).square().sum(1)
        torch.testing.assert_close(gradients.squared_norms().double(), true, rtol=0.01, atol=0)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_16_bit_sum_has_the_accuracy_of_float32_and_drops_a_unit_of_nan(form, device, dtype):
    a, g = (factor.to(device, dtype) for factor in factors("positive", 40, 24))
    weights = torch.rand(UNITS, device=device)
    weights[1] = 0
    true = torch.tensordot(weights.double(), form(Outer(a, g, torch.Size([24, 40]))).dense().double(), 1)
    a[1] = g[1] = torch.nan
    gradients = form(Outer(a, g, torch.Size([24, 40])))
    total = torch.zeros(24, 40, device=device)
    gradients.add_to(total, weights)
    assert gradients.squared_norms().isfinite().tolist() == (weights > 0).tolist()
    torch.testing.assert_close(total.double(), true, rtol=2e-5, atol=0)


@pytest.mark.parametrize("add", ["_add_sorted", "_add_masked"])
@pytest.mark.parametrize("widths", [(24, 8), (8, 24)])
def test_experts_in_16_bits_add_no_more_than_their_norm(widths, add, device, dtype, monkeypatch):
    monkeypatch.setattr(Routed, "_add_sorted", getattr(Routed, add))
    a, g = (factor[:, 0].to(device, dtype) for factor in factors("positive", *widths))
    shape = torch.Size([2, *reversed(widths)])
    form = Routed(a, g, torch.randint(2, a.shape[:2], device=device), shape)
    assert_bounded(form, shape, device)
    weights, total = torch.rand(UNITS, device=device), torch.zeros(shape, device=device)
    form.add_to(total, weights)
    torch.testing.assert_close(total, torch.tensordot(weights, form.dense(), 1), rtol=2e-5, atol=0)


def test_a_tied_table_whose_uses_cancel_in_16_bits_adds_no_more_than_its_norm(device, dtype):
    shape = torch.Size([24, 16])
    hidden, _ = (factor.to(device, dtype) for factor in factors("one position", 16, 24))
    ids = torch.randint(24, (UNITS, 1), device=device)
    head = Outer(hidden, F.one_hot(ids, 24)[:, None].to(dtype), shape)
    lookup = Lookup(ids, -0.99 * hidden[:, 0].float(), shape)
    assert_bounded(Tied(lookup, InPieces(lambda: [(slice(0, 24), head)], 0)), shape, device)


@pytest.mark.parametrize("kind", ["cancelling", "apart"])
def test_a_convolution_adds_no_more_than_its_norm(kind, device):
    inputs = torch.randn(UNITS, 32, 8, 8, device=device)
    gradient = torch.randn(UNITS, 48, 6, 6, device=device)
    if kind == "cancelling":  # the gradients sum to zero, and the windows differ by less than a rounding
        inputs[:, 0] *= 1e-5
        inputs[:, 1:] = 1
        gradient[:, :, :3] = 1
        gradient[:, :, 3:] = -1
    else:  # a huge pixel, which a transform would spread, under the one window without a gradient
        inputs[:, :, 0, 0] *= 1e8
        gradient[:, :, 0, 0] = 0
    windows = Windows(kernel=(3, 3), stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1)
    assert_bounded(Convolved(windows, inputs, gradient, UNITS), (48, 32, 3, 3), device)


def test_a_convolution_sums_rightly_over_a_number_of_rows_that_is_padded():
    windows = Windows(kernel=(3,), stride=(1,), padding=(1,), dilation=(1,), groups=1)
    form = Convolved(windows, torch.randn(33, 4, 5), torch.randn(33, 6, 5), units=11)
    weights, total = torch.rand(11), torch.zeros(6, 4, 3)
    form.add_to(total, weights)
    torch.testing.assert_close(total, torch.tensordot(weights, form.dense(), 1))


def test_no_sum_is_left_to_a_convolution_that_has_been_told_to_round(monkeypatch):
    windows = Windows(kernel=(3, 3), stride=(1, 1), padding=(1, 1), dilation=(1, 1), groups=1)
    images = torch.randn(UNITS, 64, 4, 4)
    assert isinstance(kernel_gradients(windows, images, images, UNITS), Convolved)
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "BF16")
    assert not isinstance(kernel_gradients(windows, images, images, UNITS), Convolved)


def test_the_engine_keeps_16_bit_factors_on_tensor_cores(device, dtype, monkeypatch):
    monkeypatch.setattr(products, "has_tensor_cores", lambda *_: True)

    def forward(m, x):
        tokens = m.late(m.early(x).tanh()).flatten(2).mT
        return m.head(m.wide(tokens).tanh().mean(1))

    layers = {"early": nn.Conv2d(3, 8, 3, padding=1), "late": nn.Conv2d(8, 64, 3, 3)}
    module = Model(forward, **layers, wide=nn.Linear(64, 48), head=nn.Linear(48, 3)).to(device)
    inputs = torch.randn(UNITS, 1, 3, 6, 6, device=device)
    targets = torch.zeros(UNITS, 1, device=device).long()
    precision = Precision.of("bf16" if dtype == torch.bfloat16 else "fp16")
    loss = UnitLoss(module, lambda batch: losses(module(batch["x"]), batch["y"]), precision)
    gradients = ENGINES["fast"](loss)({"x": inputs.clone(), "y": targets})

    early, *others = (getattr(gradient, "inside", gradient) for gradient in gradients[::2])
    assert [outer.inputs.dtype for outer in others] == [dtype] * 3
    assert isinstance(early, Rounded) == (dtype == torch.bfloat16)
    for gradient, true in zip(gradients, reference(module, inputs, targets), strict=True):
        assert_bounded(gradient, true.shape[1:], device)
        total = torch.zeros_like(true[0])
        gradient.add_to(total, torch.ones(UNITS, device=device))
        assert (total - true.sum(0)).norm() < 0.03 * true.sum(0).norm()
        torch.testing.assert_close(
            gradient.squared_norms(), true.flatten(1).square().sum(1), rtol=0.05, atol=0
        )


@pytest.mark.parametrize(("device_name", "is_reordered"), [("cpu", True), ("meta", False)])
def test_only_a_cpu_gets_channels_last_order_around_group_norm(device_name, is_reordered):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8)).to(device_name)
    prefer_channels_last(module, lambda: None)
    assert module[0].weight.is_contiguous() != is_reordered
