"""The start-up check: what is repaired, what falls back, and what is refused."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import Model
from support import config_of, flat_weights, trainer_of
from torch import nn

from dptrain.data.rows import INPUT, TARGET
from dptrain.errors import DptrainError
from dptrain.findings.about_gradients import EnginePassedOver, WrongGradients
from dptrain.gradients.rules import RULES
from dptrain.gradients.rules.linear import Linear


def trainer(module, *overrides, inputs=None, targets=None, **options):
    inputs = torch.randn(16, 6, generator=torch.Generator().manual_seed(0)) if inputs is None else inputs
    config = config_of(
        "train.batch_size=16", "dataset.size=16", "noise.multiplier=1", "train.steps=3", *overrides
    )
    return trainer_of(
        config, module, inputs, torch.arange(len(inputs)) % 3 if targets is None else targets, **options
    )


def clipped_sum(built):
    return 16 * built.private_step.take()


def around(layer):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 4), layer, nn.Linear(4, 3))


class Remembers(nn.Module):
    def __init__(self, when=lambda x: True):
        super().__init__()
        self.when = when
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        if self.when(x):
            self.seen += x.detach().sum()
        return x


def carries(m, x):
    m.last, last = x.detach().mean(), getattr(m, "last", 0)
    return x + last


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (Model(lambda m, x: x - x.mean(0)), "depend on other rows"),
        (Model(lambda m, x: x.cumsum(0)), "depend on other rows"),
        (nn.Softmax(dim=0), "depend on other rows"),
        (Remembers(), "changes its seen"),
        (Model(carries), "two answers"),
        (nn.Linear(5, 4), "fails on inputs"),
    ],
)
def test_a_model_that_cannot_be_private_is_refused_by_layer(layer, reason):
    with pytest.raises(DptrainError, match=rf"layer 1 \({type(layer).__name__}\).*{reason}"):
        trainer(around(layer))


@pytest.mark.parametrize("max_norm", [0.1, 100])  # noise takes the rows past any bound in the end
def test_an_embedding_that_rescales_its_rows_is_refused(max_norm):
    module = nn.Sequential(nn.Embedding(5, 9, max_norm=max_norm), nn.Flatten(), nn.Linear(18, 3))
    with pytest.raises(DptrainError, match=r"layer 0 .* changes its weight"):
        trainer(module, inputs=torch.ones(16, 2).long())


def test_a_write_that_the_check_cannot_see_is_thrown_away():
    layer = Remembers(when=lambda x: x.abs().max() > 100)
    trainer(around(layer), inputs=torch.full((16, 6), 1e4)).step()
    assert layer.seen == 0


class LinearTooLarge(Linear):
    def weight_gradients(self, inputs, gradient, units, shape):
        return super().weight_gradients(1.2 * inputs, gradient, units, shape)


def test_a_wrong_rule_is_noticed(monkeypatch):
    assert trainer(around(nn.Tanh())).problem.engine_name == "fast"
    monkeypatch.setitem(RULES, F.linear, LinearTooLarge)
    problem = trainer(around(nn.Tanh())).problem
    assert (problem.engine_name, problem.findings) == (
        "vmap",
        [EnginePassedOver("fast", WrongGradients("layer 0 (Linear)"))],
    )


@pytest.mark.parametrize("engine", ["fast", "vmap", "loop"])
def test_each_unit_gets_its_own_dropout(engine):
    built = trainer(
        nn.Sequential(nn.Dropout(0.5), nn.Linear(200, 3)),
        f"train.engine={engine}",
        inputs=torch.ones(16, 200),
    )
    units = {INPUT: torch.ones(2, 1, 200), TARGET: torch.zeros(2, 1).long()}
    kept = built.problem.engine(units)[0].dense()[:, 0] != 0
    assert 70 < kept[0].sum() < 130
    assert 70 < (kept[0] != kept[1]).sum() < 130


def test_fresh_batchnorm_becomes_groupnorm_and_every_tensor_trains():
    module = around(nn.BatchNorm1d(4))
    built = trainer(module, noise=False)
    before = flat_weights(built)
    built.step()
    assert (type(module[1]), module[1].num_groups) == (nn.GroupNorm, 1)
    assert (flat_weights(built) != before).all()
    assert module(torch.randn(8, 6)).std(0).min() > 0.01


def test_trained_batchnorm_is_frozen_and_an_outlier_stays_within_the_bound():
    sums = []
    for first in (0, 1):
        module = around(nn.BatchNorm1d(4))
        module(torch.randn(32, 6))
        statistics = module[1].running_mean.clone()
        inputs = torch.cat([torch.full((1, 6), -1e4), torch.randn(15, 6)])
        built = trainer(module, inputs=inputs[first:], targets=(torch.arange(16) % 3)[first:], noise=False)
        sums.append(clipped_sum(built))
        built.problem.evaluate(final=True)
        assert torch.equal(module[1].running_mean, statistics)
    assert 0.99 < (sums[0] - sums[1]).norm() <= 1 + 1e-5


@pytest.mark.parametrize(
    ("overrides", "targets", "outputs"),
    [
        (["objective=multilabel"], (torch.arange(16) % 2).float()[:, None], 1),
        (["objective=regression"], torch.arange(16.0).flip(0)[:, None] * 100, 1),
        (["objective.class_weights=[50,1]"], (torch.arange(16) > 0).long(), 2),
    ],
)
def test_no_loss_lets_one_row_weigh_on_the_others(overrides, targets, outputs):
    def total(first):
        torch.manual_seed(0)
        module, inputs = nn.Linear(6, outputs), torch.randn(16, 6)
        return clipped_sum(
            trainer(
                module,
                *overrides,
                inputs=inputs[first:],
                targets=targets[first:],
                outputs=outputs,
                noise=False,
            )
        )

    assert 0 < (total(0) - total(1)).norm() <= 1 + 1e-5


def test_frozen_tensors_never_change_and_unused_ones_get_noise():
    module = Model(lambda m, x: m.a(x), a=nn.Linear(6, 3), b=nn.Linear(2, 2))
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    trainer(module, "model.freeze=a.weight", "optimizer.weight_decay=0.1").step()
    assert [name for name, tensor in module.state_dict().items() if torch.equal(tensor, before[name])] == [
        "a.weight"
    ]


def test_a_model_that_views_its_feature_maps_keeps_its_memory_order():
    module = Model(
        lambda m, x: m.out(m.conv(x).view(len(x), -1)), conv=nn.Conv2d(2, 4, 3), out=nn.Linear(16, 3)
    )
    assert trainer(module, inputs=torch.randn(16, 2, 4, 4)).problem.engine_name == "fast"


@pytest.mark.parametrize("engine", ["fast", "vmap", "loop"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_near_the_reference_and_within_the_bound(precision, engine):
    def total(precision, inputs):
        overrides = f"device.precision={precision}", f"train.engine={engine}", "clip.norm=0.01"
        return clipped_sum(trainer(around(nn.LayerNorm(4)), *overrides, inputs=inputs, noise=False))

    inputs = torch.randn(16, 6, generator=torch.Generator().manual_seed(0))
    assert (
        1e-5 < (total(precision, inputs) - total("fp32", inputs)).norm() / total("fp32", inputs).norm() < 0.05
    )
    assert all(total(precision, row[None]).norm() == pytest.approx(0.01, rel=1e-5) for row in inputs[:4])


def test_an_fp16_overflow_zeroes_one_unit_and_the_step_goes_on():
    def total(inputs):
        return clipped_sum(trainer(around(nn.ReLU()), "device.precision=fp16", inputs=inputs, noise=False))

    inputs = torch.randn(15, 6, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(total(torch.cat([inputs, torch.full((1, 6), 1e6)])), total(inputs))


class Peak(nn.Module):
    """Scales by the largest input so far, which only an outlier changes."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.number, self.listed, self.tensor = kind, 100.0, [100.0], torch.tensor(100.0)
        self.weight = nn.Parameter(torch.tensor(100.0), requires_grad=kind == "weight")

    def peak(self):
        return max(self.number, self.listed[0], self.tensor.item(), self.weight.item())

    def forward(self, x):
        if (largest := x.abs().max().item()) > self.peak():
            match self.kind:
                case "number":
                    self.number = largest
                case "listed":
                    self.listed[0] = largest
                case "tensor":
                    self.tensor.fill_(largest)
                case _:
                    self.weight.data.fill_(largest)
        return x / self.peak()


@pytest.mark.parametrize("kind", ["number", "listed", "tensor", "weight", "frozen"])
def test_what_a_model_notes_of_one_unit_reaches_no_other(kind):
    inputs = torch.randn(16, 6, generator=torch.Generator().manual_seed(0))
    sums = []
    for rows in (inputs[1:], torch.cat([1e6 * inputs[:1], inputs[1:]])):
        built = trainer(
            around(layer := Peak(kind)),
            "clip.norm=0.01",
            inputs=rows,
            targets=torch.zeros(len(rows)).long(),
            noise=False,
        )
        sums.append(clipped_sum(built))
        assert layer.peak() == 100
    assert (sums[0] - sums[1]).norm() <= 0.01001


@pytest.mark.parametrize("engine", ["fast", "vmap", "loop"])
def test_a_callers_autocast_does_not_reach_a_step(engine):
    plain, cast = (trainer(around(nn.Tanh()), f"train.engine={engine}") for _ in range(2))
    plain.step()
    with torch.autocast("cpu", torch.bfloat16):
        cast.step()
    assert torch.equal(flat_weights(cast), flat_weights(plain))


def test_the_generators_that_a_dataset_may_use_are_secret():
    def draws(key):
        drawn = []

        def transform(rows):
            drawn.extend([random.random(), np.random.rand(), torch.rand(1).item()])
            return rows

        built = trainer(around(nn.Tanh()), seed=key)
        columns = built.problem.rows.columns
        columns[INPUT] = replace(columns[INPUT], expand=transform)
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        built.step()
        return set(drawn)

    assert len(draws(1) | draws(2)) == 6
