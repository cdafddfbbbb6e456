"""The factored forms of an output layer, alone and tied to an embedding."""

import pytest
import torch
import torch.nn.functional as F
from reference import Model, assert_matches
from torch import nn

from dptrain.gradients.forms.embedding_tables import Lookup, Tied
from dptrain.gradients.forms.outer import InPieces, Outer
from dptrain.gradients.recomputation import recomputed
from dptrain.gradients.rules import vocabulary


def tied(ids, embedded, hidden, outputs):
    """The form of a table of six rows, whose output layer is in two pieces."""
    shape = torch.Size([3, hidden.shape[2]])

    def pieces():
        for rows in (slice(0, 3), slice(3, 6)):
            yield rows, Outer(hidden[:, None], outputs[:, None, :, rows], shape)

    lookup = Lookup(ids, embedded, torch.Size([6, shape[1]]))
    return Tied(lookup, InPieces(pieces, 0))


def factors(units=4, positions=5, width=8):
    ids = torch.randint(6, (units, positions))
    return ids, *torch.randn(2, units, positions, width), torch.randn(units, positions, 6)


def written_out(ids, embedded, hidden, outputs):
    return F.one_hot(ids, 6).double().mT @ embedded.double() + outputs.double().mT @ hidden.double()


@pytest.mark.parametrize("masked", [False, True])
def test_the_norm_is_that_of_both_uses_together(masked):
    parts, mask = factors(), (torch.rand(6, 8) < 0.5).float() if masked else None
    true = (written_out(*parts) * (1 if mask is None else mask)).square().sum((1, 2))
    torch.testing.assert_close(tied(*parts).squared_norms(mask), true.float(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("scale", [1.0, 1e4, 1e12])
def test_uses_that_cancel_never_get_a_norm_below_what_they_add(scale):
    ids, _, hidden, _ = factors(units=200, positions=1, width=64)
    hidden = scale * hidden
    parts = ids, -hidden * (1 + 1e-4 * torch.randn_like(hidden)), hidden, F.one_hot(ids, 6).float()
    norms = tied(*parts).squared_norms().sqrt()
    for unit, norm in enumerate(norms):
        total = torch.zeros(6, 64)
        tied(*(part[unit : unit + 1].clone() for part in parts)).add_to(total, 1 / norm[None])
        assert total.norm() <= 1.001


@pytest.mark.parametrize("spoiled", [1, 2, 3])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_unit_that_is_not_finite_touches_no_other(spoiled, value):
    parts = factors()
    true, weights = written_out(*parts).float(), torch.tensor([0.0, 1, 1, 1])
    parts[spoiled][0, 2, 1] = value
    form, total = tied(*parts), torch.zeros(6, 8)
    norms = form.squared_norms()
    form.add_to(total, weights)
    assert not norms[0].isfinite()
    torch.testing.assert_close(norms[1:], true[1:].square().sum((1, 2)), rtol=1e-4, atol=0)
    torch.testing.assert_close(total, true[1:].sum(0))


def with_token_losses(model, ids):
    targets = torch.where(ids.roll(1, 1) > 3, ids.roll(2, 1), -100)  # units differ in how many they have
    return vocabulary.token_losses(model.table(ids).tanh(), targets, model.table.weight, model.bias, 3.0)


def with_a_transposed_layer(model, ids):
    hidden = torch.addmm(model.bias, model.table(ids).flatten(0, 1), model.weight)
    return hidden.unflatten(0, ids.shape).mean(1)


def with_a_recomputed_layer(model, ids):
    hidden = recomputed(model.layer, recomputed(model.layer, model.table(ids)).tanh())
    return F.linear(hidden, model.table.weight, model.bias).mean(1)


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("function", [with_token_losses, with_a_transposed_layer, with_a_recomputed_layer])
def test_the_fast_engine(monkeypatch, function, rows):
    monkeypatch.setattr(vocabulary, "PIECE", 4)
    bias, weight = nn.Parameter(torch.randn(10)), nn.Parameter(torch.randn(6, 10))
    model = Model(function, table=nn.Embedding(10, 6), layer=nn.Linear(6, 6), bias=bias, weight=weight)
    assert_matches("fast", model, torch.randint(10, (5, rows, 4)))


def test_token_losses_are_the_cross_entropy_and_so_are_their_gradients(monkeypatch):
    monkeypatch.setattr(vocabulary, "PIECE", 4)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((7, 6), (10, 6), (10,))]
    targets, scales = torch.tensor([0, 9, -100, 4, 3, -100, 4]), torch.rand(7)
    found = vocabulary.token_losses(inputs[0], targets, *inputs[1:])
    true = F.cross_entropy(F.linear(*inputs), targets, reduction="none")
    torch.testing.assert_close(found, true)
    torch.testing.assert_close(*(torch.autograd.grad(each @ scales, inputs) for each in (found, true)))


@pytest.mark.parametrize("norm", ["masked", "written out", "tied, written out"])
def test_a_norm_of_the_written_out_gradient_is_that_of_what_is_added(norm):
    ids, embedded, hidden, outputs = factors(units=1, positions=2, width=64)
    hidden = 1e7 * hidden[:, :1] * torch.tensor([[3.0], [-1.0]])  # the two positions cancel
    form = tied(ids, 0 * embedded, hidden, outputs[:, :1] * torch.tensor([[1.0], [3.0]]))
    form = form if norm.startswith("tied") else form.head
    found = form.squared_norms(torch.ones(6, 64)).sqrt() if norm == "masked" else form.dense().norm()
    total = torch.zeros(6, 64)
    form.add_to(total, torch.tensor([0.7]))
    assert float(total.norm()) == pytest.approx(0.7 * float(found), rel=1e-5)


def test_under_a_mask_positions_that_cancel_never_add_more_than_their_norm():
    hidden = (1e5 * torch.randn(200, 1, 16)).bfloat16().expand(-1, 3, -1)
    first, second = (8 * torch.randn(2, 200, 1, 6)).round().bfloat16()
    outputs = torch.cat([first, second, -(first + second)], 1)
    form = tied(torch.zeros(200, 3).long(), torch.full((200, 3, 16), 0.11), hidden, outputs)
    norms = form.squared_norms(torch.ones(6, 16)).sqrt()
    for weights in (1 / norms).diag():
        total = torch.zeros(6, 16)
        form.add_to(total, weights)
        assert total.norm() <= 1.001
