"""Runs that were stopped under a release go on to their end, alone or on its account."""

import json
from pathlib import Path

import pytest
from recorded import (
    assert_fields_kept,
    assert_not_called_covered,
    assert_weights_kept,
    columns_of,
    copy_here,
    epsilon_charged,
    evaluated,
    folders,
    predicted,
    succeeded,
    was_covered,
)
from support import assert_refused, metrics_of, summary_of, weights_of

from dptrain.privacy.ledger import Ledger

pytestmark = pytest.mark.quick

# Beside the test metrics, the fields that follow from new noise or may be reworded.
_NOT_REPEATED = ("drowned_metrics", "metric_caps", "warnings")


def budget_of(run):
    return json.loads((run / "plan.json").read_text())["budget"]


def in_each_class(metrics):
    return [sum(row) for row in metrics["test_confusion_matrix"]]


def resume_within_budget(cli, run, moved):
    """Returns the summary, whose epsilon is the ledger's."""
    before, lines, budget = Ledger(run / "ledger.jsonl"), metrics_of(run), budget_of(run)
    assert 0 < before.steps < json.loads((run / "plan.json").read_text())["steps"]
    succeeded(cli("resume", run, *moved))
    summary, after = summary_of(run), Ledger(run / "ledger.jsonl")
    assert summary["epsilon"] <= budget
    assert epsilon_charged(run, summary["delta"]) == pytest.approx(summary["epsilon"], rel=1e-3)
    assert after.steps == summary["steps"] > before.steps
    for name, release in before.releases.items():  # none is drawn again
        assert after.releases[name].value == release.value
    assert metrics_of(run)[: len(lines)] == lines
    return summary


@folders("resumed")
def test_an_interrupted_run_resumes_to_the_end_within_its_budget(cli, folder):
    expected, run, by_the_release = copy_here(folder), Path("run"), Path("resumed")
    assert_refused(cli("resume", run, *expected["moved"], "privacy.epsilon=50"), "privacy.epsilon")

    now, then = resume_within_budget(cli, run, expected["moved"]), summary_of(by_the_release)
    repeated = [name for name in then if not name.startswith("test_") and name not in _NOT_REPEATED]
    assert_fields_kept(now, {name: then[name] for name in repeated})
    if not then["private"]:  # it is seeded, so all that the checkpoint holds shows in the weights
        assert_weights_kept(weights_of(run), weights_of(by_the_release))

    # The rows that it tested on are those that the release held out.
    held_out = evaluated(cli, run, *expected["moved"])
    assert in_each_class(held_out) == in_each_class(expected["finished"]["resumed"]["evaluate_held_out"])
    if not was_covered(then):  # so its test metrics are exact
        assert in_each_class(now) == in_each_class(then)
        assert held_out["test_loss"] == pytest.approx(now["test_loss"], rel=1e-4)
        assert_not_called_covered(run)
    assert list(predicted(cli, run, expected)) == list(columns_of("resumed.csv"))


def balance(cli):
    return json.loads(succeeded(cli("budget", "account.json", "--json")).out)


@folders("balance.json")
def test_an_account_keeps_its_balance_admits_a_run_and_lets_its_killed_run_resume(cli, folder):
    copy_here(folder)
    recorded = json.loads(Path("balance.json").read_text())
    then, moved = recorded["balance"], recorded["moved"]
    now = balance(cli)
    assert_fields_kept(now, {name: value for name, value in then.items() if name != "runs"})
    for run_now, run_then in zip(now["runs"], then["runs"], strict=True):
        assert_fields_kept(run_now, run_then)

    succeeded(cli(*moved, *recorded["overrides"], "privacy.scope=folder", "hydra.run.dir=another"))
    with_another = balance(cli)
    assert len(with_another["runs"]) == len(then["runs"]) + 1
    assert then["spent"] < with_another["spent"] <= then["total"]

    # It paid for all of its steps before it was killed.
    summary = resume_within_budget(cli, Path("run"), moved)
    assert summary["account"]["total"] == then["total"]
    at_the_end = balance(cli)
    assert len(at_the_end["runs"]) == len(with_another["runs"])
    assert at_the_end["share_spent"] == pytest.approx(with_another["share_spent"], rel=1e-3)
