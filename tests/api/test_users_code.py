"""Ordinary habits of models, losses and Datasets that would let one unit reach another, or the saved run."""

import json
import random
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from per_example import assert_exact, noiseless_sum
from safetensors.torch import load_file
from torch import nn

import dptrain
from dptrain.privacy.compression import TopK

UNITS = 12
WIDTH = 64


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def draws_of(tmp_path, rows, loss, *overrides):
    """Row i is the one-hot vector i, and its loss is linear, so weight i's gradient is the row's own draw."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    total, summary = noiseless_sum(tmp_path, nn.Linear(WIDTH, 1, bias=False), rows, *overrides, loss=loss)
    return total[: len(rows)], summary


def one_hot(row):
    return torch.eye(WIDTH)[row]


def linear(model, x):
    return model(x)[:, 0]


def seeded():
    torch.manual_seed(3)
    return torch.rand(())


def seeded_and_restored():
    with torch.random.fork_rng([]):
        return seeded()


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_each_unit_gets_its_own_draw_from_python_and_numpy(tmp_path, draw):
    rows = list(map(one_hot, range(UNITS)))
    draws, summary = draws_of(tmp_path, rows, lambda model, x: draw() * linear(model, x))
    assert len(draws.unique()) == UNITS
    assert summary["engine"] == "loop" and "random generator" in summary["notes"][0]


@pytest.mark.parametrize(
    "draw", [seeded, seeded_and_restored, lambda: torch.rand((), generator=torch.Generator().manual_seed(3))]
)
def test_a_draw_that_is_not_secret_does_not_follow_the_units_position(tmp_path, draw):
    def loss(model, x):
        return (draw() if model.training else 1) * linear(model, x)

    draws, _ = draws_of(tmp_path, list(map(one_hot, range(UNITS))), loss)
    assert draws.tolist() == pytest.approx([seeded().item()] * UNITS)


def test_a_dataset_that_seeds_does_not_make_later_draws_public(tmp_path):
    class Seeding(list):
        def __getitem__(self, row):
            scale = torch.rand(())
            torch.manual_seed(row)
            return one_hot(row) * scale

    rows = Seeding(range(UNITS))
    first, second = (draws_of(tmp_path, rows, linear)[0] for _ in range(2))
    assert (first != second).all()


def test_a_dataset_that_seeds_does_not_make_the_models_draws_public(tmp_path):
    class Seeding(list):
        def __getitem__(self, row):
            torch.manual_seed(row)
            return one_hot(row)

    def loss(model, x):
        return torch.rand(len(x)) * linear(model, x)

    first, second = (
        draws_of(tmp_path, Seeding(range(UNITS)), loss, "dataset.memory_gb=0")[0] for _ in range(2)
    )
    assert (first != second).all()
    assert dptrain.run(
        ["train.steps=1", f"hydra.run.dir={tmp_path}/split"], nn.Linear(WIDTH, 1), Seeding(range(40)), loss
    )


class RandomLater(list):
    def __getitem__(self, row):
        return one_hot(row) * (1 if row < 20 else random.random())


def test_items_that_are_random_only_further_on_are_drawn_in_secret(tmp_path):
    first, second = (draws_of(tmp_path, RandomLater(range(30)), linear)[0] for _ in range(2))
    assert (first[20:] != second[20:]).all()
    with pytest.raises(dptrain.DptrainError, match="cannot be split"):
        dptrain.run([f"hydra.run.dir={tmp_path}/split"], nn.Linear(WIDTH, 1), RandomLater(range(30)), linear)


def test_a_random_label_is_drawn_in_secret_and_refused_if_the_input_is_random_too(tmp_path):
    class Noisy(list):
        def __getitem__(self, row):
            return one_hot(row) * (random.random() if self.both else 1), random.random()

    rows = Noisy(range(UNITS))
    rows.both = False
    first, second = (draws_of(tmp_path, rows, None, "objective=regression")[0] for _ in range(2))
    assert (first != second).all()
    rows.both = True
    with pytest.raises(dptrain.DptrainError, match="both random"):
        draws_of(tmp_path, rows, None, "objective=regression")


STORES = {
    "deque": (lambda: deque([1.0]), lambda store: store),
    "defaultdict": (lambda: defaultdict(list, seen=[1.0]), lambda store: store["seen"]),
    "array": (lambda: np.ones(1), lambda store: store),
    "helper": (lambda: SimpleNamespace(seen=[1.0]), lambda store: store.seen),
    "tuple": (lambda: (torch.ones(1), 0), lambda store: store[0]),
}


@pytest.mark.parametrize("owner", ["model", "loss"])
@pytest.mark.parametrize("kind", STORES)
def test_what_is_noted_inside_an_attribute_reaches_no_other_unit(tmp_path, kind, owner):
    make, cell = STORES[kind]

    class Noting(nn.Linear):
        def scaled(self, x):
            scale = float(cell(self.store)[0])
            if x.max() > 100:
                cell(self.store)[0] = -1.0
            return scale * x

        def forward(self, x):
            return super().forward(self.scaled(x) if owner == "model" else x)

        def loss(self, model, x):
            return linear(model, self.scaled(x) if owner == "loss" else x)

    model = Noting(1, 1, bias=False)
    other = Noting(1, 1).requires_grad_(False)
    model.store = make()
    other.store = make()
    total, _ = noiseless_sum(
        tmp_path, model, [torch.tensor([1e3]), *torch.ones(9, 1)], loss=other.loss, bound=1
    )
    assert total.item() == pytest.approx(10) and cell(other.store)[0] == 1


def saved_after_training(tmp_path, model, rows, *overrides):
    dptrain.run(
        ["noise.multiplier=1", "train.steps=2", f"hydra.run.dir={tmp_path}/run", *overrides], model, rows
    )
    return load_file(tmp_path / "run/model.safetensors")


@pytest.mark.parametrize("engine", ["auto", "loop"])
def test_what_a_backward_hook_notes_is_not_saved(tmp_path, engine):
    class Saliency(nn.Linear):
        def forward(self, x):
            outputs = super().forward(x)
            if outputs.requires_grad:
                outputs.register_hook(lambda gradient: self.scores.add_(gradient.abs().sum()) * 0 + gradient)
            return outputs

    model = Saliency(3, 2)
    model.register_buffer("scores", torch.zeros(()))
    rows = [(torch.randn(3), row % 2) for row in range(40)]
    assert saved_after_training(tmp_path, model, rows, f"train.engine={engine}")["scores"] == 0


def test_a_layer_that_is_rebuilt_for_the_longest_row_is_not_saved(tmp_path):
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(1, 2)
            self.positions = self.table(64)

        def table(self, length):
            holder = nn.Module()
            holder.register_buffer("values", torch.arange(length) / 64)
            return holder

        def forward(self, x):
            if x.shape[1] > len(self.positions.values):
                self.positions = self.table(x.shape[1])
            return self.head((x + self.positions.values[: x.shape[1]]).mean(1, keepdim=True))

    rows = [(torch.randn(137 if row == 3 else 5 + row), row % 2) for row in range(20)]
    saved = saved_after_training(tmp_path, Growing(), rows, "dataset.test_share=0")
    assert len(saved["positions.values"]) == 64


def test_a_parameter_that_is_used_through_a_plain_list_trains(tmp_path):
    class Listed(nn.Linear):
        def forward(self, x):
            return F.linear(x, *self.both)

    model = Listed(3, 2)
    model.both = [model.weight, model.bias]
    assert_exact(tmp_path, model, [(torch.randn(3), row % 2) for row in range(9)], cross_entropy)


def test_a_loss_that_calls_backward_leaves_no_raw_gradient_on_the_model(tmp_path):
    model = nn.Linear(3, 2)
    left = []
    weight = model.weight

    def adversarial(model, batch):
        x = batch[0].requires_grad_()
        cross_entropy(model, (x, batch[1])).sum().backward()
        left.append(weight.grad)
        return cross_entropy(model, (x.detach() + 0.1 * x.grad.sign(), batch[1]))

    rows = [(torch.randn(3), row % 2) for row in range(40)]
    steps = dptrain.steps(
        ["train.steps=1", "train.batch_size=20", f"hydra.run.dir={tmp_path}/run"], model, rows, adversarial
    )
    left.clear()
    model.zero_grad()
    next(steps)
    assert left and all(gradient is None for gradient in left)
    steps.close()


def test_an_interrupt_after_the_noise_is_charged_for_what_it_leaves_in_the_residual(tmp_path, monkeypatch):
    after_noise = TopK.after_noise
    calls = []

    def interrupted(self, update):
        calls.append(after_noise(self, update))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(TopK, "after_noise", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(
            dptrain.steps(
                f"compress.percentile=0.1 compress.error_feedback=true hydra.run.dir={tmp_path}/run"
            )
        )
    assert json.loads((tmp_path / "run/summary.json").read_text())["steps"] == 3


def test_the_checks_on_real_rows_move_no_generator_whose_state_is_known(tmp_path):
    class Sampling(nn.Linear):
        def forward(self, x):
            return super().forward(F.dropout(x, 0.5, self.training).mean(1, keepdim=True))

    def optimizer(parameters):
        draws.append(torch.rand(()).item())
        return torch.optim.SGD(parameters, 0.1)

    draws = []
    rows = [(torch.randn(3 + row), row % 2) for row in range(20)]
    for name in "ab":
        settings = ["train.steps=1", "noise.multiplier=1", f"hydra.run.dir={tmp_path / name}"]
        dptrain.run(settings, Sampling(1, 2), rows, optimizer=optimizer)
    assert draws[0] != draws[1]
