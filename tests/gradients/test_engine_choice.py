"""Why an engine is passed over, and what the model's author is told."""

import random
import time

import pytest
import torch
from reference import Model, unit_loss
from torch import nn
from torch.utils.checkpoint import checkpoint

import dptrain
from dptrain.findings import Objected, PublicRemark
from dptrain.findings.about_gradients import (
    EnginePassedOver,
    ForeignDraws,
    Obstacle,
    Raises,
    SeededDraws,
    SlowerThanLoop,
    WrongGradients,
)
from dptrain.gradients.checks.engine_choice import ENGINES, choose_engine
from dptrain.gradients.failures import Failures
from dptrain.gradients.fast_engine import FastEngine
from dptrain.privacy.contribution import Dense
from dptrain.reports.wording import words


def around(function):
    return nn.Sequential(nn.Linear(6, 4), Model(function, rnn=nn.GRU(2, 4)), nn.Linear(4, 3))


def choice(function, wanted="auto"):
    units = {"x": torch.randn(3, 1, 6), "y": torch.arange(3)[:, None]}
    return choose_engine(wanted, unit_loss(around(function)), units)


def branch(m, x):
    return x if x.abs().sum() > 0 else -x


def packed(m, x):
    lengths = 1 + (x[:, 0] > 0).long()
    sequences = nn.utils.rnn.pack_padded_sequence(x.view(-1, 2, 2), lengths, True, False)
    return m.rnn(sequences)[1][0]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize(
    ("function", "obstacle", "advice"),
    [
        (branch, Obstacle.BRANCH_ON_VALUES, "torch.where"),
        (lambda m, x: x + 0 * x.sum().item(), Obstacle.VALUES_READ, "Keep them as tensors"),
        (lambda m, x: x + 0 * x[x > 0].sum(), Obstacle.SHAPE_FROM_VALUES, "multiply by a mask"),
        (lambda m, x: Reversed.apply(x), Obstacle.AUTOGRAD_FUNCTION, "setup_context"),
        (lambda m, x: checkpoint(torch.tanh, x, use_reentrant=False), Obstacle.CHECKPOINTING, "chunk_size"),
        (lambda m, x: torch.arange(4.0).add_(x[0] * 0) * x, Obstacle.WRITE_IN_PLACE, "x = x + y"),
        (packed, Obstacle.PACKED_SEQUENCES, "padded sequence"),
    ],
)
def test_the_note_of_a_fallback_says_what_to_change(function, obstacle, advice):
    engine, findings = choice(function)
    assert (engine, findings[0].fault.obstacle) == ("loop", obstacle)
    assert advice in words(findings[0]) and "issue" not in " ".join(map(words, findings))


def test_a_fault_is_placed_and_explained_once():
    _, (fast, vmap) = choice(branch)
    assert words(fast).startswith(
        "The fast engine cannot run layer 1 (Model) on a batch of one row: it branches on a tensor's values, "
        f"in line {branch.__code__.co_firstlineno + 1} of test_engine_choice.py. "
    )
    assert words(vmap) == "The vmap engine cannot run layer 1 (Model) on a batch of one row, either"


def test_an_engine_that_was_asked_for_does_not_fall_back(tmp_path):
    rows = torch.utils.data.TensorDataset(torch.randn(60, 6), torch.arange(60) % 3)
    settings = ["train.engine=fast", "dataset.size=48", "dataset.classes=3", f"hydra.run.dir={tmp_path}/run"]
    with pytest.raises(dptrain.DptrainError, match=r"fast engine cannot run layer 1.*\n.*=auto falls back"):
        dptrain.run(settings, around(branch), rows)


def test_where_no_engine_works_the_loops_error_is_told_in_full():
    def fails(m, x):
        raise KeyError("gone")

    with pytest.raises(Objected) as stop:
        choice(fails)
    assert stop.value.objection.last == EnginePassedOver(
        "loop", Raises("layer 1 (Model)", "KeyError: 'gone'")
    )
    assert words(stop.value.objection).endswith("on a batch of one row: KeyError: 'gone'")


@pytest.mark.parametrize(
    ("draw", "fault"),
    [(random.random, ForeignDraws), (lambda: torch.rand((), generator=torch.Generator()), SeededDraws)],
)
def test_a_draw_that_is_shared_or_no_secret_is_left_to_the_loop(draw, fault):
    engine, findings = choice(lambda m, x: x * draw())
    assert engine == "loop" and [type(finding.fault) for finding in findings] == [fault, fault]
    assert "random generator" in words(findings[0])


def test_an_engine_that_gives_nan_is_passed_over(monkeypatch):
    def broken(loss):
        return lambda units: [Dense(gradient.dense() * torch.nan) for gradient in FastEngine(loss)(units)]

    monkeypatch.setitem(ENGINES, "fast", broken)
    _, findings = choice(lambda m, x: x)
    assert findings[0] == EnginePassedOver("fast", WrongGradients("layer 0 (Linear)"))
    assert words(findings[0]) == "The fast engine differs from the reference in layer 0 (Linear)"


def test_auto_leaves_an_engine_that_is_slower_than_the_loop(monkeypatch):
    def slow(loss):
        def engine(units):
            if len(units["x"]) > 3:  # as only the chunk that is timed is
                time.sleep(0.3)
            return FastEngine(loss)(units)

        return engine

    monkeypatch.setitem(ENGINES, "fast", slow)
    assert choice(lambda m, x: x) == ("fast", [])  # it is not timed
    engine, findings = choice(lambda m, x: x.take(torch.arange(x.numel())).view(x.shape))
    assert engine != "fast" and isinstance(findings[0].fault, SlowerThanLoop)
    assert "one by one in take" in words(findings[0])


def test_the_error_of_a_real_unit_is_shown_and_never_saved():
    failures = Failures()
    failures.add(ValueError("Ann's row"))
    (finding,) = failures.findings()
    assert "Ann's row" in words(finding) and not isinstance(finding, PublicRemark)
