"""A replay gives the engine's gradients for any rows and any number of units, or it is not used."""

import itertools
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import Model, reference, unit_loss
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from dptrain.gradients.fast_engine import FastEngine
from dptrain.gradients.replay import replaying_engine
from dptrain.gradients.replay.recording import one_step
from dptrain.gradients.replay.replaying_engine import ReplayingEngine
from dptrain.gradients.rules import linear, vocabulary
from dptrain.privacy.contribution import Dense

COUNTS = [3, 9, 4, 9, 1, 7, 2, 12, 12, 5]
SCALE = 1.0


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(replaying_engine, "_CALLS_BEFORE_RECORDING", 2)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return request.param


def replaying(module):
    loss = unit_loss(module)
    return ReplayingEngine(FastEngine(loss), loss)


def assert_right(engine, module, inputs):
    targets = torch.randint(3, inputs.shape[:2], device=inputs.device)
    found = engine({"x": inputs.clone(), "y": targets})
    for gradient, true in zip(found, reference(module, inputs, targets), strict=True):
        torch.testing.assert_close(gradient.dense(), true, rtol=1e-3, atol=1e-5)


def train(engine, module, make_inputs=lambda count: torch.randn(count, 2, 6), counts=COUNTS):
    for count in counts:
        assert_right(engine, module, make_inputs(count))
        with torch.no_grad():
            for parameter in unit_loss(module).trainable().values():
                parameter += 0.05 * torch.randn_like(parameter)


def around(function, **parts):
    """Two layers, with `function` of the model and the hidden values between them."""
    return Model(lambda m, x: m.b(function(m, m.a(x))), a=nn.Linear(6, 6), b=nn.Linear(6, 3), **parts)


def language_model(model, ids):
    hidden = model.layer(model.table(ids)).tanh()
    targets = torch.where(ids > 3, ids.roll(1, 1), -100)
    losses = vocabulary.token_losses(hidden, targets, model.table.weight, model.bias)
    return losses[:, :3]


def with_a_histogram(model, hidden):
    return hidden * torch.stack([torch.histc(row, bins=6, min=-1, max=1) for row in hidden.detach()])


def writes_to_a_literal(model, hidden):
    factors = torch.tensor([1.0, 2, 3, 4, 5, 6], device=hidden.device)
    factors *= 0.5
    return hidden * factors


MODELS = {
    "mlp": (lambda: around(lambda m, hidden: hidden.relu_()), (6,)),
    "histogram": (lambda: around(with_a_histogram), (6,)),
    "literal": (lambda: around(writes_to_a_literal), (6,)),
    "bare parameter": (lambda: around(lambda m, h: h * m.gain, gain=nn.Parameter(torch.rand(6))), (6,)),
    "unused and frozen": (
        lambda: around(lambda m, h: m.c(h), c=nn.Linear(6, 6).requires_grad_(False), d=nn.Linear(2, 2)),
        (6,),
    ),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
        ),
        (2, 6, 6),
    ),
    "transformer": (
        lambda: Model(
            lambda m, x: m.block(x)[:, 0, :3], block=nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
        ),
        (5, 8),
    ),
    "language": (
        lambda: Model(
            language_model,
            table=nn.Embedding(20, 6),
            layer=nn.Linear(6, 6),
            bias=nn.Parameter(torch.rand(20)),
        ),
        None,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_program_follows_the_rows_the_weights_and_the_number_of_units(name, device):
    make, shape = MODELS[name]
    module = make().to(device)
    engine = replaying(module)

    def inputs(count):
        return (torch.randn(count, 2, *shape) if shape else torch.randint(10, (count, 2, 5))).to(device)

    train(engine, module, inputs)
    assert (engine.replays, engine.obstacle) == (len(COUNTS) - 3, None)  # three were the largest so far


def test_a_buffer_that_the_model_writes_to_stays_as_it_was():
    module = around(lambda m, hidden: hidden * m.gains.add_(1))
    module.register_buffer("gains", torch.zeros(6))
    engine = replaying(module)
    units = {"x": torch.randn(4, 1, 6), "y": torch.zeros(4, 1).long()}
    first, *_, last = (engine(dict(units))[0].dense() for _ in range(5))
    assert engine.replays == 3 and not module.gains.any()
    torch.testing.assert_close(last, first)


def test_each_replay_and_each_unit_has_its_own_dropout(device):
    module = around(lambda m, hidden: F.dropout(hidden, 0.5)).to(device)
    engine = replaying(module)
    same = {"x": torch.ones(40, 1, 6, device=device), "y": torch.zeros(40, 1, device=device).long()}
    kept = [engine(dict(same))[1].dense() != 0 for _ in range(4)][1:]
    assert engine.replays == 2
    assert len(kept[1].unique(dim=0)) > 10 and not torch.equal(kept[1], kept[2])


def test_a_replay_keeps_units_apart():
    module = MODELS["transformer"][0]()
    engine = replaying(module)
    units = {"x": torch.randn(6, 1, 5, 8), "y": torch.zeros(6, 1).long()}
    *_, before = (engine(dict(units)) for _ in range(3))
    after = engine(units | {"x": units["x"].index_fill(0, torch.tensor([2]), torch.nan)})
    assert engine.replays == 2
    for one, other in zip(before, after, strict=True):
        assert (one.dense() == other.dense()).flatten(1).all(1).tolist() == [
            True,
            True,
            False,
            True,
            True,
            True,
        ]


@pytest.mark.parametrize(("room", "replays"), [(0, 0), (3 * (6 * 4 + 8), 2)])
def test_a_lone_unit_is_recorded_only_if_three_would_fit(room, replays):
    module = MODELS["mlp"][0]()
    engine = ReplayingEngine(FastEngine(unit_loss(module)), unit_loss(module), room)
    train(engine, module, lambda count: torch.randn(count, 1, 6), counts=[1] * 4)
    assert engine.replays == replays


def test_no_real_row_is_recorded(monkeypatch):
    record, seen = replaying_engine.record, []
    monkeypatch.setattr(
        replaying_engine, "record", lambda engine, units: seen.extend(units.values()) or record(engine, units)
    )
    module = MODELS["mlp"][0]()
    train(replaying(module), module)
    assert seen and not any(tensor.any() for tensor in seen)


def test_a_replay_has_far_fewer_operations():
    class Counting(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.count += 1
            return func(*args, **(kwargs or {}))

    module = MODELS["transformer"][0]()
    engine, units = replaying(module), {"x": torch.randn(6, 1, 5, 8), "y": torch.zeros(6, 1).long()}
    for _ in range(2):
        engine(dict(units))
    with Counting() as replayed:
        engine(dict(units))
    with Counting() as plain:
        FastEngine(unit_loss(module))(dict(units))
    assert replayed.count < 0.75 * plain.count


class Annealed:
    rate = 1.0

    def __call__(self, model, hidden):
        return hidden * self.rate


def changes(monkeypatch):
    """Models, each with something that a user's loop might change between steps."""
    scale, options, rates, array = 1.0, SimpleNamespace(inner={"scale": 1.0}), [1.0], np.ones(1)
    tensor, table = torch.ones(1), type("Table", (dict,), {"scale": 1.0})()
    patched = around(lambda m, h: m.c(h), c=nn.Softsign())

    def closure(model):
        nonlocal scale
        scale = 3.0

    def by_attribute(m, hidden):
        return hidden * m.scale

    return {
        "attribute": (around(by_attribute, scale=1.0), lambda m: setattr(m, "scale", 3.0)),
        "global": (around(lambda m, h: h * SCALE), lambda m: monkeypatch.setitem(globals(), "SCALE", 3.0)),
        "closure": (around(lambda m, h: h * scale), closure),
        "options": (around(lambda m, h: h * options.inner["scale"]), lambda m: options.inner.update(scale=3)),
        "list": (around(lambda m, h: h * rates[-1]), lambda m: rates.append(3.0)),
        "array": (around(lambda m, h: h * float(array[0])), lambda m: array.fill(3)),
        "tensor": (around(lambda m, h: h * tensor), lambda m: setattr(tensor, "data", torch.full((1,), 3.0))),
        "dict's attribute": (around(lambda m, h: h * table.scale), lambda m: setattr(table, "scale", 3.0)),
        "library's class": (patched, lambda m: monkeypatch.setitem(globals(), "SCALE", 3.0)),
        "class": (around(Annealed()), lambda m: monkeypatch.setattr(Annealed, "rate", 3.0)),
        "layer": (around(lambda m, h: m.c(h), c=nn.Tanh()), lambda m: setattr(m, "c", nn.Sigmoid())),
        "mode": (around(lambda m, h: h * (1 + m.training)), lambda m: m.eval()),
        "hook": (around(lambda m, h: h), lambda m: m.a.register_forward_hook(lambda *call: call[2] * 3)),
        "memory": (around(lambda m, h: h), lambda m: setattr(m.b.weight, "data", torch.randn(3, 6))),
    }


@pytest.mark.parametrize("name", changes(None))
def test_a_change_between_steps_takes_effect_at_once(name, monkeypatch):
    monkeypatch.setattr(nn.Softsign, "forward", lambda self, hidden: hidden * SCALE)
    module, change = changes(monkeypatch)[name]
    engine = replaying(module)
    train(engine, module, counts=[5] * 3)
    assert engine.replays == 1, engine.obstacle
    change(module)
    train(engine, module, counts=[5] * 5)
    assert engine.replays == 2  # of the program that was recorded anew


def test_a_model_that_changes_at_every_step_is_seldom_recorded(monkeypatch):
    record, recordings = replaying_engine.record, []
    monkeypatch.setattr(replaying_engine, "record", lambda *call: recordings.append(1) or record(*call))
    module = around(lambda m, h: h * m.scale, scale=1.0)
    engine = replaying(module)
    for step in range(40):
        module.scale = 1 + step / 10
        assert_right(engine, module, torch.randn(3, 1, 6))
    assert len(recordings) <= 2 * 6


def unseen():
    path = Path(__file__)
    counter, calls, own, gain = itertools.count(), [], random.Random(0), torch.ones(())
    return {
        "python's generator": lambda m, h: h * (1 + (random.random() > 2)),
        "numpy's generator": lambda m, h: h * (1 + (np.random.rand() > 2)),
        "own generator": lambda m, h: h * (1 + (own.gauss(0, 1) > 99)),
        "iterator": lambda m, h: h * (1 + (next(counter) > 999)),
        "log": lambda m, h: calls.append(1) or h,
        "item": lambda m, h: h * gain.item(),
        "list": lambda m, h: h * gain.tolist(),
        "tensor of tensors": lambda m, h: h * torch.tensor([gain]),
        "file": lambda m, h: h * bool(path.read_text()),
    }


@pytest.mark.parametrize("name", unseen())
def test_what_a_recording_cannot_see_rules_out_replay(name):
    module = around(unseen()[name])
    engine = replaying(module)
    train(engine, module, counts=[5, 5, 5])
    assert engine.replays == 0 and engine.obstacle is not None


def in_pieces_of_four(inputs, gradient):
    products = inputs.new_zeros(len(inputs), gradient.shape[1], inputs.shape[1])
    for start in range(0, len(inputs), 4):
        piece = torch.arange(start, start + 4)[: len(inputs) - start]
        products[piece] = gradient[piece, :, None] * inputs[piece, None]
    return products


def through_numpy(inputs, gradient):
    products = inputs.new_zeros(len(inputs), gradient.shape[1], inputs.shape[1])
    np.einsum("ri,ro->roi", inputs.numpy(), gradient.numpy(), out=products.numpy())
    return products


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize("products", [in_pieces_of_four, through_numpy])
def test_a_rule_that_a_recording_misreads_is_caught_unless_it_is_one_step(monkeypatch, products, is_marked):
    products = one_step(products) if is_marked else products
    monkeypatch.setattr(linear.Linear, "weight_gradients", lambda self, a, g, *_: Dense(products(a, g)))
    module = MODELS["mlp"][0]()
    engine = replaying(module)
    train(engine, module, lambda count: torch.randn(count, 1, 6), counts=[3, 3, 9, 9, 6])
    assert engine.replays == (2 if is_marked else 0)
