"""`dptrain.steps`, `optimizer=` and `callback=`: whoever sees an update has been charged for it."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from per_example import assert_nothing_spent, flat
from support import assert_refused, metrics_of, summary_of, weights_of
from torch import nn

import dptrain
from dptrain.privacy.accounting import Charge, spent
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.step import PrivateStep
from dptrain.reports.formatting import shown
from dptrain.training.trainer import Trainer

X = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
ROWS = torch.utils.data.TensorDataset(X, (X[:, 0] > 0).long())
PLAN = [
    "noise.multiplier=2",
    "train.batch_size=40",
    "train.steps=12",
    "dataset.size=160",
    "privacy.scope=training",  # so that the steps are all that is charged
    "hydra.run.dir=run",
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.2), nn.Linear(8, 2))


def epsilon_of(steps):
    return spent([Charge("gaussian", 2.0, 0.25, steps)], 1e-5).epsilon


def rmsprop(parameters):
    optimizer = torch.optim.RMSprop(parameters, lr=0.05, momentum=0.5)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)


def test_a_loop_an_optimizer_argument_and_the_stock_optimizer_take_the_same_steps(tmp_path):
    seeded, models = [*PLAN, "privacy.insecure_seed=1", "average=ema"], [net() for _ in range(3)]
    stock = ["optimizer=sgd", "optimizer.lr=0.3", "optimizer.momentum=0.9", "hydra.run.dir=a"]
    first = dptrain.run([*seeded, *stock], models[0], ROWS)
    dptrain.run(
        [*seeded, "hydra.run.dir=b"], models[1], ROWS, optimizer=lambda p: torch.optim.SGD(p, 0.3, 0.9)
    )
    optimizer = torch.optim.SGD(models[2].parameters(), 0.3, 0.9)
    loop = dptrain.steps(seeded, model=models[2], dataset=ROWS)
    for _ in loop:
        optimizer.step()
        optimizer.zero_grad()
        torch.manual_seed(0)  # none of this may reach the next step
        models[2].eval()
    for model, folder in zip(models, ("a", "b", "run"), strict=True):
        torch.testing.assert_close(flat(model.parameters()), flat(models[0].parameters()))
        torch.testing.assert_close(weights_of(tmp_path / folder), weights_of(tmp_path / "a"))
    assert len(loop) == 12 and loop.summary.keys() == first.keys() and not loop.summary["ended_early"]
    assert [line["step"] for line in metrics_of(tmp_path / "run")] == [4, 8, 12]


def charged_when_seen(tmp_path):
    return [
        (step.number, Ledger(tmp_path / "run/ledger.jsonl").steps, step.epsilon)
        for step in dptrain.steps(PLAN, model=net(), dataset=ROWS)
    ]


def test_each_step_is_on_the_disk_before_it_is_handed_over(tmp_path):
    assert charged_when_seen(tmp_path) == [(step, step, epsilon_of(step)) for step in range(1, 13)]


def test_a_loop_under_the_default_scope_counts_the_survey_and_ends_with_noised_metrics(tmp_path):
    loop = dptrain.steps(["train.steps=3", "hydra.run.dir=run"], model=net(), dataset=ROWS)
    for step in loop:
        charges = Ledger(tmp_path / "run/ledger.jsonl").charges
        assert step.epsilon == pytest.approx(spent(charges, 1e-5).epsilon, rel=1e-3)
    assert step.epsilon <= loop.summary["epsilon"] <= 3
    assert loop.summary["scope"] == "folder" and "test_accuracy" in loop.summary


def test_a_step_that_was_handed_over_uncharged_would_be_caught(tmp_path, monkeypatch):
    take = PrivateStep.take
    monkeypatch.setattr(PrivateStep, "take", lambda self, charge_later=False: take(self, True))
    assert any(charged < number for number, charged, _ in charged_when_seen(tmp_path))


def test_a_users_optimizer_sees_no_uncharged_step(tmp_path):
    charged = []

    def watching(parameters):
        optimizer = torch.optim.SGD(parameters, 0.1)
        optimizer.register_step_pre_hook(
            lambda *_: charged.append(Ledger(tmp_path / "run/ledger.jsonl").steps)
        )
        return optimizer

    dptrain.run(PLAN, net(), ROWS, optimizer=watching)
    assert charged == list(range(1, 13))


def test_the_gradient_has_the_planned_noise_also_under_no_grad():
    model = nn.Linear(6, 2)
    model.unused = nn.Parameter(torch.zeros(20_000))
    with torch.no_grad():
        for _ in dptrain.steps([*PLAN, "clip.norm=3", "train.steps=1"], model=model, dataset=ROWS):
            assert model.unused.grad.std() == pytest.approx(2 * 3 / 40, rel=0.03)
        for _ in dptrain.steps(["noise=none", "train.steps=1"], model=model, dataset=ROWS):
            assert model.weight.grad.norm() > 0.01


def by_break(loop):
    for step in loop():
        if step.number == 5:
            break


def by_break_with_the_loop_kept(loop):
    kept = loop()
    by_break(lambda: kept)
    return kept


def by_an_error(loop):
    with pytest.raises(ZeroDivisionError):
        for step in loop():
            1 / (5 - step.number)


def by_close(loop):
    with loop() as steps:
        for _ in range(5):
            next(steps)
    return steps


@pytest.mark.parametrize("leave", [by_break, by_break_with_the_loop_kept, by_an_error, by_close])
def test_a_loop_that_is_left_has_a_whole_folder_that_says_so(tmp_path, leave):
    kept = leave(lambda: dptrain.steps(PLAN, model=net(), dataset=ROWS))
    summary, statement = summary_of(tmp_path / "run"), (tmp_path / "run/privacy.md").read_text()
    assert (summary["steps"], summary["epsilon"], summary["private"]) == (5, epsilon_of(12), True)
    assert summary["ended_early"] and summary["epsilon_of_steps_taken"] == epsilon_of(5)
    assert "that of the whole plan" in statement and shown(epsilon_of(12)) in statement
    assert "that of the whole plan" in (tmp_path / "run/report.html").read_text()
    assert dptrain.load("run", model=net()).predict(X).shape == (200, 3)
    if kept is not None:
        with pytest.raises(dptrain.DptrainError, match="have ended"):
            iter(kept)


LONG_PLAN = [*PLAN[:2], "train.steps=400", *PLAN[3:]]  # It is charged four steps at a time.


@pytest.mark.parametrize("leave", [by_break, by_an_error])
def test_a_long_loop_that_is_left_pays_for_only_the_steps_that_it_took(tmp_path, leave):
    leave(lambda: dptrain.steps(LONG_PLAN, model=net(), dataset=ROWS))
    summary = summary_of(tmp_path / "run")
    assert (summary["steps"], summary["epsilon_of_steps_taken"]) == (5, epsilon_of(5))
    assert Ledger(tmp_path / "run/ledger.jsonl").charges == [Charge("gaussian", 2.0, 0.25, 5)]


def test_a_run_that_is_killed_with_steps_paid_ahead_has_paid_for_all_of_them(tmp_path):
    with dptrain.steps(LONG_PLAN, model=net(), dataset=ROWS) as steps:
        for _ in range(5):
            next(steps)
        shutil.copytree(tmp_path / "run", tmp_path / "killed")
    ledger = Ledger(tmp_path / "killed/ledger.jsonl")
    assert (ledger.steps, ledger.charges) == (8, [Charge("gaussian", 2.0, 0.25, 8)])


def test_a_script_that_exits_inside_its_loop_still_finishes_the_run(tmp_path):
    script = (
        "import dptrain\n"
        "steps = dptrain.steps('noise.multiplier=2 hydra.run.dir=run')\n"
        "print(next(steps).number, next(steps).number, type(steps.model).__name__)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("1 2 Sequential\n", 0), done.stderr
    assert summary_of(tmp_path / "run")["steps"] == 2


def test_an_interrupt_inside_a_step_finishes_the_run_and_goes_on_up(tmp_path):
    class Interrupting(nn.Linear):
        def forward(self, x):
            if os.path.exists("stop"):
                os.remove("stop")
                raise KeyboardInterrupt
            return super().forward(x)

    with pytest.raises(KeyboardInterrupt):
        for step in dptrain.steps(PLAN, model=Interrupting(6, 2), dataset=ROWS):
            if step.number == 2:
                (tmp_path / "stop").touch()
    assert summary_of(tmp_path / "run")["steps"] == 2


def test_parameters_that_change_during_the_loop_are_refused():
    model = net()
    with pytest.raises(dptrain.DptrainError, match="trainable parameters changed"):
        for _ in dptrain.steps(PLAN, model=model, dataset=ROWS):
            model.append(nn.Linear(2, 2))


@pytest.mark.parametrize("word", ["optimizer=adam", "optimizer.lr=0.1"])
def test_settings_of_an_optimizer_that_is_not_used_are_refused(word):
    with pytest.raises(dptrain.DptrainError, match="optimizer is your own"):
        dptrain.steps([*PLAN, word], model=net(), dataset=ROWS)
    with pytest.raises(dptrain.DptrainError, match="optimizer is your own"):
        dptrain.run([*PLAN, word], net(), ROWS, optimizer=rmsprop)


def with_scheduler(scheduler):
    return lambda parameters: (optimizer := torch.optim.SGD(parameters, 0.1), scheduler(optimizer))


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (lambda _: torch.optim.SGD(net().parameters(), 0.1), "not the model's"),
        (lambda parameters: torch.optim.SGD(parameters[1:], 0.1), r"lacks the parameter 0\.weight"),
        (lambda parameters: None, "must return a torch optimizer"),
        (lambda parameters: torch.optim.SGD(parameters, -1), "failed when called"),
        (torch.optim.LBFGS, "LBFGS needs the loss"),
        (with_scheduler(torch.optim.lr_scheduler.ReduceLROnPlateau), "steps on a metric"),
        (with_scheduler(lambda _: rmsprop(net().parameters())[1]), "a scheduler of the first"),
        (torch.optim.SGD(net().parameters(), 0.1), "must be a function"),
    ],
)
def test_a_bad_optimizer_is_refused_before_anything_is_spent(tmp_path, optimizer, message):
    with pytest.raises(dptrain.DptrainError, match=message):
        dptrain.run(PLAN, net(), ROWS, optimizer=optimizer)
    assert_nothing_spent(tmp_path / "run")


OWN_OPTIMIZER = """
import os, signal, torch
class Counting(torch.optim.{base}):
    def step(self):
        super().step()
        for parameter in self.param_groups[0]["params"]:
            count = self.state[parameter]["count"] = self.state[parameter].get("count", 0) + 1
            parameter.data *= 1 - 0.01 * count
        self.param_groups[0]["shrink"] = self.param_groups[0].get("shrink", 1.0) * 0.99
        parameter.data *= self.param_groups[0]["shrink"]
        if count == 3 and os.path.exists("stop"):
            signal.raise_signal(signal.SIGTERM)
def build(parameters):
    optimizer = Counting(parameters, lr=0.05)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)
"""


@pytest.mark.parametrize("base", ["RMSprop", "NAdam", "Adafactor"])
def test_the_commands_own_optimizer_and_scheduler_resume_as_if_never_stopped(cli, tmp_path, base):
    (tmp_path / "own.py").write_text(OWN_OPTIMIZER.format(base=base))
    own = "optimizer=custom", "optimizer.target=own.py:build", "noise=none", "sampler=fixed", "train.steps=7"
    assert cli(*own, "hydra.run.dir=whole").status == 0
    (tmp_path / "stop").touch()
    assert cli(*own, "hydra.run.dir=run").status == 128 + signal.SIGTERM
    assert cli("resume", "run").status == 0
    assert torch.equal(weights_of(tmp_path / "run"), weights_of(tmp_path / "whole"))
    assert metrics_of(tmp_path / "run")[-1]["lr"] == pytest.approx(0.05 * 0.7**3)
    assert_refused(cli("optimizer=custom"), "optimizer.target=FILE.py:NAME")


def test_the_callback_gets_every_line_once_it_is_charged(tmp_path):
    seen = []

    def callback(line):
        seen.append(line)
        return Ledger(tmp_path / "run/ledger.jsonl").steps  # a number is not True, so the run goes on

    summary = dptrain.run(PLAN, net(), ROWS, callback=callback)
    assert seen == metrics_of(tmp_path / "run") and len(seen) == 3
    assert not summary["ended_early"] and "ended" not in (tmp_path / "run/privacy.md").read_text()


def test_a_callback_that_returns_true_ends_the_run_whole(cli, tmp_path):
    seen, model = [], net()
    summary = dptrain.run(PLAN, model, ROWS, callback=lambda line: seen.append(line) or line["step"] == 8)
    assert (summary["steps"], summary["epsilon"], summary["ended_early"]) == (8, epsilon_of(12), True)
    assert summary["epsilon_of_steps_taken"] == epsilon_of(8)
    assert [line["step"] for line in seen] == [4, 8] and seen == metrics_of(tmp_path / "run")
    assert torch.equal(flat(dptrain.load("run", model=net()).model.parameters()), flat(model.parameters()))
    assert "nothing to resume" in cli("resume", "run").out
    assert json.loads((tmp_path / "run/plan.json").read_text())["steps"] == 12


def test_a_model_that_fails_in_mid_run_leaves_its_caller_nothing_uncharged(tmp_path, monkeypatch):
    class Failing(nn.Linear):
        def forward(self, x):
            if len(steps_taken) > 2:
                raise MemoryError
            return super().forward(x)

    steps_taken, apply = [], Trainer.apply_gradients
    monkeypatch.setattr(Trainer, "apply_gradients", lambda trainer: steps_taken.append(apply(trainer)))
    with pytest.raises(MemoryError):
        dptrain.run(PLAN, Failing(6, 2), ROWS)
    assert Ledger(tmp_path / "run/ledger.jsonl").steps == 3


@pytest.mark.parametrize("steps", [1, 3], ids=["all paid steps are taken", "some are paid ahead"])
def test_a_forked_child_can_neither_refund_steps_nor_finish_the_run(tmp_path, monkeypatch, steps):
    loop = dptrain.steps([*PLAN, f"train.steps={100 * steps}"], net(), ROWS)
    next(loop)
    folder = tmp_path / "run"
    before = (folder / "ledger.jsonl").read_text()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(dptrain.DptrainError, match="forked process"):
        loop.close()
    monkeypatch.undo()
    assert (folder / "ledger.jsonl").read_text() == before and not (folder / "summary.json").exists()
