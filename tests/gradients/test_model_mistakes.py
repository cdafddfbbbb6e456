"""Common mistakes in a user's model are named as what they are."""

from types import SimpleNamespace

import pytest
import torch
from reference import Model
from support import config_of, trainer_of
from torch import nn

from dptrain.errors import DptrainError
from dptrain.reports.wording import words


def trainer(*layers, objective="classification"):
    config = config_of(
        f"objective={objective}",
        "train.batch_size=8",
        "dataset.size=8",
        "noise.multiplier=1",
        "train.steps=1",
    )
    rows = torch.randn(8, 6, generator=torch.Generator().manual_seed(0))
    targets = torch.arange(8) % 2 if objective == "classification" else (rows[:, :2] > 0).float()
    return trainer_of(config, nn.Sequential(*layers), rows, targets, outputs=2)


def problem(*layers):
    return trainer(*layers).problem


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (lambda m, x: {"scores": x}, "a tensor, or something with `logits`, not a dict"),
        (lambda m, x: (x, x), "a tensor, or something with `logits`, not a tuple"),
        (lambda m, x: x.flatten(), "a row for each of 4 inputs"),
        (lambda m, x: x[:, :1], "an output for each class"),
        (lambda m, x: x if len(x) > 1 else x[:, :1], r"for one row .* \[1, 2\], not \[1, 1\]"),
    ],
)
def test_an_odd_output_is_not_called_a_leak(last, message):
    with pytest.raises(DptrainError, match=message):
        problem(nn.Linear(6, 2), Model(last))


@pytest.mark.parametrize(
    "last", [lambda m, x: {"logits": x}, lambda m, x: SimpleNamespace(logits=x), lambda m, x: x.squeeze()]
)
def test_a_wrapped_or_squeezed_output_trains_as_the_logits_alone_do(last):
    plain, wrapped = trainer(layer := nn.Linear(6, 2)), trainer(layer, Model(last))
    assert wrapped.problem.engine_name == "fast"
    assert torch.equal(wrapped.private_step.take(), plain.private_step.take())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("maker", ["trace", "script", "ScriptModule"])
def test_torchscript_is_refused(maker):
    if not hasattr(torch.jit, maker):  # torch 2.16 has only the class left
        pytest.skip(f"this torch has no torch.jit.{maker}")
    arguments = {"trace": (nn.Linear(6, 2), torch.zeros(1, 6)), "script": (nn.Linear(6, 2),)}
    scripted = getattr(torch.jit, maker)(*arguments.get(maker, ()))
    with pytest.raises(DptrainError, match="TorchScript"):
        problem(nn.Linear(6, 6), scripted)


def test_a_final_softmax_is_noted():
    assert "softmax" in words(problem(nn.Linear(6, 2), nn.Softmax(1)).findings[0])
    assert not problem(nn.Linear(6, 2), nn.LogSoftmax(1)).findings


@pytest.mark.parametrize(
    ("objective", "last", "name"),
    [
        ("multilabel", nn.Sigmoid(), "sigmoid"),
        ("multilabel", Model(lambda m, x: x.sigmoid().clamp(1e-6, 1 - 1e-6).squeeze(1)), "sigmoid"),
        ("multilabel", nn.LogSoftmax(1), "log-softmax"),
        ("classification", nn.Sigmoid(), "sigmoid"),
        ("classification", nn.ReLU(), "ReLU"),
        ("classification", nn.Tanh(), "tanh"),
        ("classification", Model(lambda m, x: x.exp() / x.exp().sum(1, keepdim=True)), "softmax"),
        ("multilabel", nn.Identity(), None),
        ("regression", nn.Sigmoid(), None),
    ],
)
def test_a_final_activation_is_noted_where_the_loss_takes_logits(objective, last, name):
    notes = trainer(nn.Linear(6, 2), last, objective=objective).problem.findings
    assert [words(note).rpartition("its final ")[2] for note in notes] == ([f"{name}."] if name else [])


def test_batchnorm_on_the_inputs_keeps_their_level_and_mixes_no_rows():
    module = problem(nn.BatchNorm1d(6), nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)).module
    rows = torch.arange(3.0)[:, None].expand(3, 6)
    torch.testing.assert_close(module[0](rows), rows, atol=1e-3, rtol=0)
    assert isinstance(module[2], nn.GroupNorm)
