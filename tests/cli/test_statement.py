"""What a run says about its guarantee, and what a saved run holds other data to."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats
from support import assert_refused, summary_of

import dptrain
from dptrain.privacy import sampling
from dptrain.privacy.accounting import Charge, spent
from dptrain.privacy.replacement import replacement_epsilon

X = np.random.default_rng(0).normal(size=200).round(5)
SHORT = ["train.steps=2", "noise.multiplier=2", "hydra.run.dir=run"]
TABLE = ["dataset=table", "dataset.label=y", "dataset.path=a.csv", *SHORT]


def write_table(name, no="no", yes="yes", count=200):
    lines = (f"p{row // 2},{x},{yes if x > 0 else no}\n" for row, x in enumerate(X[:count]))
    Path(name).write_text("who,x,y\n" + "".join(lines))


def trained(cli, *overrides):
    result = cli(*overrides)
    assert result.status == 0, result.err
    return result.out, summary_of(Path("run")), Path("run/privacy.md").read_text().replace("\\", "")


def as_if_stopped():
    Path("run/summary.json").unlink()


@pytest.mark.parametrize("multiplier", [0.8, 3.7306, 30])
def test_the_epsilon_for_replacing_a_unit_bounds_the_exact_one(multiplier):
    mu = 2 / multiplier  # the two units may point opposite ways

    def delta(epsilon):
        return stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(
            -mu / 2 - epsilon / mu
        )

    exact = optimize.brentq(lambda epsilon: delta(epsilon) - 1e-5, 0, 50)
    assert exact <= replacement_epsilon([Charge("gaussian", multiplier, 1.0, 1)], 1e-5) < 1.25 * exact


@pytest.mark.parametrize("multiplier", [3.7, 0.7])
def test_a_selection_of_names_adds_a_little_to_a_replacement(multiplier):
    plain, selecting = (
        replacement_epsilon([Charge("gaussian", multiplier, 1.0, 1, failure=failure)], 1e-5)
        for failure in (0, 5e-9)
    )
    assert plain < selecting < 1.001 * plain


def test_without_noise_nothing_bounds_a_replacement():
    for multiplier in (0.0, 1e-3):
        charges = [Charge("gaussian", multiplier, 0.1, 10)]
        assert replacement_epsilon(charges, 1e-5) >= 2 * spent(charges, 1e-5).epsilon


def test_the_statement_says_what_the_count_gives_away_and_who_is_held_out(cli):
    write_table("a.csv")
    out, summary, statement = trained(cli, *TABLE, "dataset.user=who")
    assert 2 * summary["epsilon"] < summary["replacement_epsilon"] < 3 * summary["epsilon"]
    assert "even for an attacker who knows all" not in statement and "exact count" in statement
    assert "Replacing one person by another" in statement and "replacing one by another has epsilon" in out
    assert all("bout 20% of the people are held out" in text for text in (out, statement))
    assert (summary["held_out_share"], summary["warnings"], summary["notes"]) == (0.2, [], [])


def test_every_warning_is_in_the_statement_the_page_and_the_notes(cli):
    write_table("a.csv")
    overrides = ["dataset.test_share=0", "privacy.delta=0.1", "dataset.size=300"]
    out, summary, statement = trained(cli, *TABLE, *overrides)
    assert summary["private"] and len(summary["warnings"]) == 2
    for words in ("privacy.delta is not below 1 / size", "dataset.user=who protects"):
        for text in (out, statement, " ".join(summary["notes"]), Path("run/report.html").read_text()):
            assert text.count(words) == 1
    assert all("here are no test rows" in text for text in (out, statement))
    assert "exact count" not in statement and "200" not in statement

    as_if_stopped()
    write_table("a.csv", count=23)
    out, summary, statement = trained(cli, "resume", "run")
    assert "has 23 training examples, and dataset.size is 300" in out
    assert "dataset.user=who protects" in statement and "23 training" not in statement + str(summary)


def test_a_run_that_was_tested_on_its_training_rows_is_never_private(cli):
    write_table("a.csv")
    out, summary, statement = trained(cli, *TABLE, "dataset.test_path=a.csv", "dataset.drop=who")
    assert not summary["private"] and "NOT PRIVATE" in out
    assert "Reason: the test set is the training data" in statement
    assert any("the test set is the training data" in note for note in summary["notes"])
    as_if_stopped()
    Path("b.csv").write_text("who,x,y\nq,9,yes\nr,-9,no\n")
    assert not trained(cli, "resume", "run", "dataset.test_path=b.csv")[1]["private"]


def test_a_sweep_that_was_tested_on_its_training_rows_has_no_private_total(cli):
    write_table("a.csv")
    assert cli("-m", *TABLE[:-1], "dataset.test_path=a.csv", "hydra.sweep.dir=sweep").status == 0
    assert not json.loads(Path("sweep/sweep.json").read_text())["composed"][0]["private"]


def test_a_label_that_sets_the_number_of_outputs_is_in_the_statement(cli):
    np.savez("a.npz", x=X, y=[7, *(X[1:] > 0)])
    out, summary, statement = trained(cli, "dataset=arrays", "dataset.path=a.npz", *SHORT)
    (warning,) = summary["warnings"]
    assert warning in out and warning[1:] in statement


def test_a_sampler_describes_itself(cli, monkeypatch):
    monkeypatch.setattr(sampling.Shuffle, "description", "by a new rule for each {unit}")
    assert "Sampling was by a new rule for each example" in trained(cli, "sampler=shuffle", *SHORT)[2]


@pytest.mark.parametrize(
    "overrides",
    [
        ["dataset=text", "dataset.text=who"],
        [
            "dataset=text",
            "dataset.text=who",
            "dataset.label=x",
            "objective=regression",
            "dataset.bounds={x:[-3,3]}",
        ],
        ["dataset=table", "dataset.drop=who", "dataset.bounds={x:[-3,3]}"],
        ["dataset=table", "dataset.bounds={x:[-3,3]}"],
    ],
)
def test_the_forecast_for_a_declared_size_is_the_runs_epsilon(cli, overrides):
    write_table("a.csv")
    overrides = [*TABLE[1:], *overrides, "dataset.size=200"]
    forecast = json.loads(cli("epsilon", "--json", *overrides).out)
    assert forecast["epsilon"] == trained(cli, *overrides)[1]["epsilon"]


@pytest.mark.parametrize("kind", ["table", "text", "arrays"])
def test_the_saved_classes_decide(cli, kind):
    def write(name, no, yes):
        if kind != "arrays":
            return write_table(name, no, yes)
        with open(name, "wb") as file:
            return np.savez(file, x=X, y=np.where(X > 0, yes, no))

    own = {"table": ["dataset.label=y"], "text": ["dataset.label=y", "dataset.text=x"], "arrays": []}[kind]
    write("a", "no", "yes")
    trained(cli, f"dataset={kind}", "dataset.path=a", *own, *SHORT)
    write("renamed", "control", "case")
    write("third", "no", "yes2")
    assert_refused(cli("evaluate", "run", "dataset.path=renamed"), "'case'", "no, yes")
    as_if_stopped()
    assert_refused(cli("resume", "run", "dataset.path=third"), "'yes2'", "no, yes")


def test_rows_of_one_class_are_evaluated_under_the_saved_classes(cli):
    write_table("a.csv")
    trained(cli, *TABLE, "dataset.user=who")
    write_table("a.csv", no="yes")
    matrix = dptrain.load("run").evaluate()["test_confusion_matrix"]
    assert matrix[0] == [0, 0] and sum(matrix[1]) > 0
