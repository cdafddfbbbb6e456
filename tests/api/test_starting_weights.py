"""model.weights: a run starts from the weights named, and says what they cost."""

import json
import shutil
import signal

import pytest
import torch
from per_example import assert_nothing_spent
from safetensors.torch import load_file
from support import assert_refused, summary_of, weights_of
from torch import nn

import dptrain
from dptrain.privacy.ledger import Ledger
from dptrain.reports.formatting import shown
from dptrain.training.trainer import Trainer

STILL = ("optimizer.lr=0", "train.steps=1", "noise.multiplier=3")


@pytest.fixture
def first(cli, tmp_path):
    assert cli("noise.multiplier=2", "train.steps=4", "hydra.run.dir=first").status == 0
    return summary_of(tmp_path / "first")


@pytest.mark.parametrize("source", ["first", "first/model.safetensors"])
def test_the_statement_names_the_earlier_runs_epsilon_and_the_total(cli, tmp_path, first, source):
    assert shown(first["epsilon"]) in cli(*STILL, f"model.weights={source}", "hydra.run.dir=second").out
    assert torch.equal(weights_of(tmp_path / "second"), weights_of(tmp_path / "first"))
    cli(*STILL, "model.weights=second", "hydra.run.dir=third")
    shutil.rmtree(tmp_path / "first")
    assert cli("report", "third").status == 0
    second, third = (summary_of(tmp_path / name) for name in ("second", "third"))
    assert [run["epsilon"] for run in third["earlier_runs"]] == [second["epsilon"], first["epsilon"]]
    total = third["epsilon"] + second["epsilon"] + first["epsilon"]
    for name in ("privacy.md", "report.html"):
        text = (tmp_path / "third" / name).read_text()
        assert f"had epsilon {shown(first['epsilon'])} at delta 1e-05" in text
        assert f"a test row of none, the total is epsilon {shown(total)} at delta 3e-05" in text


def test_a_run_that_was_ended_early_counts_with_its_planned_epsilon(cli, tmp_path):
    first = dptrain.run("noise.multiplier=2 train.epochs=3 hydra.run.dir=first", callback=lambda line: True)
    cli(*STILL, "model.weights=first", "hydra.run.dir=second")
    assert (
        summary_of(tmp_path / "second")["earlier_runs"][0]["epsilon"]
        == first["epsilon"]
        > first["epsilon_of_steps_taken"]
    )


def test_weights_that_were_not_private_spoil_a_run_on_the_same_data_only(cli, tmp_path):
    cli("noise=none", "train.steps=2", "hydra.run.dir=first")
    cli(*STILL, "model.weights=first", "hydra.run.dir=same")
    assert not summary_of(tmp_path / "same")["private"]
    assert "same data that was not private" in (tmp_path / "same/privacy.md").read_text()
    rows = [(torch.randn(64), row % 10) for row in range(60)]
    settings = [*STILL, "model=linear", "dataset.classes=10", "model.weights=first", "hydra.run.dir=other"]
    other = dptrain.run(settings, dataset=rows)
    assert other["private"] and "which was NOT private" in (tmp_path / "other/privacy.md").read_text()
    cli(*STILL, "model.weights=other", "hydra.run.dir=back")
    assert not summary_of(tmp_path / "back")["private"]


def test_the_total_takes_the_planned_epsilon_of_an_early_end_and_needs_the_same_units(tmp_path):
    rows = [
        {"x": torch.randn(3), "a": f"a{row % 20}", "b": f"b{row % 30}", "label": row % 2} for row in range(60)
    ]

    def run(name, *overrides, **parts):
        settings = [
            "noise.multiplier=2",
            "train.epochs=2",
            "model=linear",
            "dataset.classes=2",
            f"hydra.run.dir={tmp_path / name}",
        ]
        return dptrain.run([*settings, *overrides], dataset=rows, **parts)

    first, weights = run("first", "dataset.user=a"), f"model.weights={tmp_path / 'first'}"
    early = run("early", "dataset.user=a", weights, callback=lambda line: True)
    total = shown(early["planned_epsilon"] + first["epsilon"])
    assert f"the total is epsilon {total}" in (tmp_path / "early/privacy.md").read_text()
    run("others", "dataset.user=b", weights)
    assert "they have no total" in (tmp_path / "others/privacy.md").read_text()


@pytest.mark.parametrize("name", ["copy.safetensors", "copy.pt"])
def test_a_file_of_weights_loads(cli, tmp_path, first, name):
    shutil.copy("first/model.safetensors", "copy.safetensors")
    torch.save(load_file("copy.safetensors"), "copy.pt")
    assert cli(*STILL, f"model.weights={name}", "hydra.run.dir=second").status == 0
    assert torch.equal(weights_of(tmp_path / "second"), weights_of(tmp_path / "first"))


def test_weights_that_do_not_fit_are_named_before_anything_is_spent(cli, tmp_path, first):
    torch.save(nn.Linear(2, 2), "whole.pt")
    torch.save({"model": {}, "epoch": 3}, "nested.pt")
    for overrides, words in [
        (["model=mlp", "model.weights=first"], ["another model", "1.bias is [10] there, and [128] here"]),
        (["model.weights=nowhere"], ["no such file or folder"]),
        (["model.weights=."], ["not a finished run"]),
        (["model.weights=whole.pt"], ["not a saved state_dict"]),
        (["model.weights=nested.pt"], ["state_dict alone"]),
    ]:
        assert_refused(cli(*overrides, "hydra.run.dir=second"), *words)
        assert_nothing_spent(tmp_path / "second")


def test_a_model_whose_batchnorm_was_replaced_takes_its_own_weights_again(cli, tmp_path):
    def net():
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))

    rows = [(torch.randn(4), row % 2) for row in range(40)]
    dptrain.run("train.steps=2 noise.multiplier=1 hydra.run.dir=first", net(), rows)
    second = dptrain.run([*STILL, "model.weights=first", "hydra.run.dir=second"], net(), rows)
    assert second["replaced_layers"] == ["1"]
    assert torch.equal(weights_of(tmp_path / "second"), weights_of(tmp_path / "first"))


def test_a_table_keeps_the_scales_that_its_weights_were_trained_on_and_pays_for_none(cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "x,c,y\n" + "".join(f"{i % 97},{'ab'[i % 2]},{i % 89}\n" for i in range(900))
    )
    table = "dataset=table", "dataset.path=a.csv", "dataset.label=y", "objective=regression"
    table += ("objective.calibration_share=0", "dataset.user=row", "dataset.size=720")
    assert cli(*table, "privacy.epsilon=8", "train.steps=3", "hydra.run.dir=first").status == 0
    again = *table, *STILL, "model.weights=first"
    planned = json.loads(cli("epsilon", "--json", *again).out)
    assert cli(*again, "hydra.run.dir=second").status == 0
    assert dptrain.load("second").predict("a.csv").equals(dptrain.load("first").predict("a.csv"))
    ledger = Ledger(tmp_path / "second/ledger.jsonl")
    of_releases = sum(len(release.charges) for release in ledger.releases.values())
    assert len(ledger.charges) == of_releases + 1  # the step
    assert summary_of(tmp_path / "second")["epsilon"] == planned["epsilon"]
    assert_refused(cli(*again, "dataset.drop=c"), "other columns")


def test_a_resumed_run_finds_its_weights_again_and_refuses_others(cli, tmp_path, first, monkeypatch):
    apply = Trainer.apply_gradients
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "apply_gradients", lambda self: (apply(self), signal.raise_signal(signal.SIGTERM))
        )
        cli("noise.multiplier=2", "train.steps=3", "model.weights=first", "hydra.run.dir=second")
    cli("noise=none", "train.steps=1", "hydra.run.dir=other")
    (tmp_path / "first").rename(tmp_path / "moved")
    assert_refused(cli("resume", "second", "model.weights=other"), "no longer holds the weights")
    assert cli("resume", "second", "model.weights=moved").status == 0
    assert summary_of(tmp_path / "second")["earlier_runs"][0]["epsilon"] == first["epsilon"]
