"""What the private step promises to any loop. Each check is also shown to fail with a faulty part."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from privacy import faults
from support import config_of, trainer_of
from torch import nn

from dptrain.distributed.ranks import Ranks
from dptrain.errors import DptrainError
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.randomness import generators_restored, new_key
from dptrain.training.trainer import Segment, Trainer

STEPS, WIDTH = 6, 64


def private_step(*overrides, ledger=None, start=0, stop=STEPS, key=0, in_forward=lambda: None):
    """Steps over one row, which each of them takes. The model calls `in_forward` once in a step."""
    config = config_of(
        "train.batch_size=1", f"train.steps={STEPS}", "noise.multiplier=2", "train.engine=loop", *overrides
    )
    module = nn.Linear(WIDTH, 3)
    checked = trainer_of(config, module, torch.ones(1, WIDTH), torch.zeros(1).long())

    def hook(layer, inputs):
        in_forward()

    module.register_forward_pre_hook(hook)
    segment = Segment(start, stop, new_key(key, "shared"), new_key(key), ledger)
    trainer = Trainer(checked.plan, checked.problem, segment, Ranks(), None, config.compress, config.average)
    return trainer.private_step


def seed_everything(seed):
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


def draw():
    """A dropout mask, and a number each from the generators that a Dataset's transforms may use."""
    return tuple(F.dropout(torch.ones(WIDTH)).tolist()), random.random(), np.random.rand()


def draws_in_steps(before_each=lambda: None, key=0):
    drawn = []
    step = private_step(key=key, in_forward=lambda: drawn.append(draw()))
    for _ in range(3):
        before_each()
        step.take()
    assert len(drawn) == 3
    return drawn


def values(draws):
    return {value for each in draws for value in each}


def the_ledger_is_written_before_an_update_is_returned(folder):
    path = folder / "ledger.jsonl"
    step = private_step(ledger=Ledger(path), start=2)
    for count in (1, 2, 3):
        step.take()
        on_disk = Ledger(path)
        assert (on_disk.steps, on_disk.charges) == (2 + count, [Charge("gaussian", 2, 1, count)])


def a_long_run_pays_a_block_ahead_and_gets_back_what_it_did_not_take(folder):
    path = folder / "ledger.jsonl"
    step = private_step("train.steps=500", ledger=Ledger(path), start=2, stop=17)

    def after_a_kill():
        on_disk = Ledger(path)
        assert on_disk.charges == [Charge("gaussian", 2, 1, on_disk.steps - 2)]
        return on_disk.steps

    def paid_while_taking(count):
        paid = []
        for _ in range(count):
            step.take()
            paid.append(after_a_kill())
        return paid

    assert paid_while_taking(7) == [7] * 5 + [12] * 2
    assert len(path.read_text().splitlines()) == 2
    step.charge()  # as before a checkpoint, and however a loop ends
    assert after_a_kill() == step.taken == 9
    assert paid_while_taking(8) == [14] * 5 + [17] * 3  # never past the stop


def a_ledger_that_cannot_be_written_gives_no_update(folder):
    step = private_step(ledger=Ledger(folder / "missing" / "ledger.jsonl"))
    for _ in range(2):  # trying again gives none either
        with pytest.raises(DptrainError, match=r"cannot write .*ledger\.jsonl"):
            step.take()


def a_step_past_the_stop_is_refused(folder):
    path, calls = folder / "ledger.jsonl", []
    step = private_step(ledger=Ledger(path), start=1, stop=3, in_forward=lambda: calls.append(None))
    step.take()
    step.take()
    with pytest.raises(RuntimeError, match="no further step"):
        step.take()
    assert (step.taken, Ledger(path).steps, len(calls)) == (3, 3, 2)


def an_update_is_not_overwritten_by_the_next_raw_sum(folder):
    for compress in ("none", "topk compress.percentile=0.5 compress.error_feedback=true", "random"):
        step = private_step(*f"compress={compress}".split())
        update = step.take()
        as_returned = update.clone()
        assert not torch.equal(step.take(), as_returned)
        assert torch.equal(update, as_returned)


def seeding_between_steps_does_not_change_their_draws(folder):
    seeded = draws_in_steps(lambda: seed_everything(0))
    assert seeded == draws_in_steps()
    # They follow from the key alone, and no step repeats another's.
    assert len(values(seeded + draws_in_steps(lambda: seed_everything(0), key=1))) == 18


def the_callers_generators_do_not_reveal_a_steps_draws(folder):
    guesses, seeds = [], set()
    gradients = private_step(in_forward=lambda: guesses.append(draw()))._gradients

    def guess_the_next_draws():
        seeds.add(torch.initial_seed())
        with generators_restored():
            list(gradients([torch.tensor([[0]])], None))  # the same engine, on the caller's generators

    def seed_and_guess():
        seed_everything(0)
        guess_the_next_draws()

    drawn = draws_in_steps(guess_the_next_draws) + draws_in_steps(seed_and_guess)
    assert len(guesses) == 6 and not values(guesses) & values(drawn)
    assert seeds == {0}  # the run's public seed, which set the first weights


def a_step_leaves_the_callers_generators_untouched(folder):
    def draw_and_fail():
        draw()
        raise MemoryError  # which, unlike most errors, is no unit's own and ends the step

    working, failing = private_step(in_forward=draw), private_step(in_forward=draw_and_fail)
    seed_everything(7)
    undisturbed = [draw() for _ in range(2)]
    seed_everything(7)
    working.take()
    assert draw() == undisturbed[0]
    with pytest.raises(MemoryError):
        failing.take()
    assert draw() == undisturbed[1]


CAUGHT = {
    the_ledger_is_written_before_an_update_is_returned: [faults.AlwaysChargesLater],
    a_long_run_pays_a_block_ahead_and_gets_back_what_it_did_not_take: [
        faults.CountsOnWhatItGaveBack,
        faults.GivesNothingBack,
    ],
    a_ledger_that_cannot_be_written_gives_no_update: [
        faults.IgnoresTheLedgersErrors,
        faults.AlwaysChargesLater,
    ],
    a_step_past_the_stop_is_refused: [faults.RunsToTheEndOfThePlan],
    an_update_is_not_overwritten_by_the_next_raw_sum: [faults.UpdateInTheBufferOfTheSum],
    seeding_between_steps_does_not_change_their_draws: [faults.CallersGeneratorsUsed],
    the_callers_generators_do_not_reveal_a_steps_draws: [
        faults.CallersGeneratorsUsed,
        faults.SecretStatesLeftInPlace,
    ],
    a_step_leaves_the_callers_generators_untouched: [
        faults.CallersGeneratorsUsed,
        faults.SecretStatesLeftInPlace,
    ],
}


@pytest.mark.parametrize("check", CAUGHT)
def test_the_step_keeps_its_promise(check, tmp_path):
    check(tmp_path)


@pytest.mark.parametrize(("check", "faulty"), [(check, part) for check in CAUGHT for part in CAUGHT[check]])
def test_a_faulty_part_breaks_the_promise(check, faulty, tmp_path, monkeypatch):
    faults.plant(monkeypatch, faulty)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        check(tmp_path)


def test_steps_that_are_charged_later_are_charged_together_and_once(tmp_path):
    path = tmp_path / "ledger.jsonl"
    step = private_step(ledger=Ledger(path))
    for _ in range(3):
        step.take(charge_later=True)
    assert not path.exists()
    step.charge()
    step.charge()
    assert Ledger(path).charges == [Charge("gaussian", 2, 1, 3)]
    assert len(path.read_text().splitlines()) == 1


def test_an_interrupt_just_after_steps_are_given_back_leaves_no_later_step_uncharged(tmp_path, monkeypatch):
    def interrupted(*arguments):
        Ledger.charge(ledger, *arguments)
        raise KeyboardInterrupt

    ledger = Ledger(tmp_path / "ledger.jsonl")
    step = private_step("train.steps=500", ledger=ledger, stop=500)
    step.take()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ledger, "charge", interrupted)
        step.charge()
    step.take()
    assert Ledger(ledger.path).steps >= step.taken
