"""Whole runs: what the calibration does for them, what it costs, and that it is drawn once."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from support import assert_refused, summary_of, weights_of
from torch import nn

import dptrain
from dptrain.metrics import sampled_units
from dptrain.objectives import build_objective
from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.statistics import Statistics

OFF = "objective.calibration_share=0"
EXACT = "privacy.scope=training"  # the test metrics and the count


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    random = np.random.default_rng(0)
    age, dose = random.normal(size=(2, 6000))
    frame = pd.DataFrame({"age": 50 + 10 * age, "dose": 5 + dose}).round(2)
    frame["rare"] = (random.random(6000) < expit(1.5 * age - 3.8)) * 1
    frame["cost"] = (1000 * np.exp(0.4 * age + 0.9 * random.normal(size=6000))).round()
    frame["both"] = (age * dose + 0.2 * random.normal(size=6000) > 0) * 1
    frame.to_csv(path := tmp_path_factory.mktemp("patients") / "patients.csv", index=False)
    return path, frame


def train(patients, folder, label, *overrides):
    dropped = ",".join({"rare", "cost", "both"} - {label})
    table = ["dataset=table", f"dataset.path={patients[0]}", f"dataset.label={label}"]
    settings = [f"dataset.drop=[{dropped}]", "privacy.epsilon=1", "device=cpu"]
    settings += [] if any(word.startswith("train.") for word in overrides) else ["train.steps=60"]
    return dptrain.run([*table, *settings, f"hydra.run.dir={folder}", *overrides])


def predicted(patients, folder, *arguments):
    train(patients, folder, *arguments)
    return dptrain.load(folder).predict(patients[0])


def test_a_rare_outcome_gets_its_rate_and_class_weights_act(patients, tmp_path):
    rate = patients[1]["rare"].mean()
    raw, plain, weighted = (
        predicted(patients, tmp_path / str(at), "rare", *overrides)
        for at, overrides in enumerate([[OFF, EXACT], [], ["objective.class_weights=[1,15]", EXACT]])
    )
    assert raw["p_1"].mean() < 0.7 * rate
    assert plain["p_1"].mean() == pytest.approx(rate, rel=0.2)
    caught = [(each["prediction"] == "1")[patients[1]["rare"] == 1].mean() for each in (plain, weighted)]
    assert caught[0] < 0.3 and caught[1] > 0.6


def test_a_cost_gets_its_mean_and_the_summary_is_of_the_calibrated_model(patients, tmp_path):
    found = predicted(patients, tmp_path, "cost", "objective=regression", EXACT)
    assert found["prediction"].mean() == pytest.approx(patients[1]["cost"].mean(), rel=0.08)
    assert dptrain.load(tmp_path).evaluate()["test_rmse"] == pytest.approx(summary_of(tmp_path)["test_rmse"])


def test_the_table_model_learns_an_interaction_only_from_a_public_size_up(patients, tmp_path):
    large = train(patients, tmp_path / "large", "both", "train.steps=160", EXACT)
    small = train(patients, tmp_path / "small", "both", "dataset.size=2999", EXACT)
    assert large["test_auroc"] > 0.85 and small["test_auroc"] < 0.6
    assert set(dptrain.load(tmp_path / "small").model.state_dict()) == {"1.weight", "1.bias"}


def test_the_calibration_has_the_noise_that_the_ledger_charges(patients, tmp_path, monkeypatch):
    precisions, release = {}, Statistics.release

    def watched(self, values, sensitivity, share):
        if deviation := self.deviation(1, share):
            precisions[self] = precisions.get(self, 0) + deviation**-2
        return release(self, values, sensitivity, share)

    monkeypatch.setattr(Statistics, "release", watched)
    summary = train(patients, tmp_path, "rare", "train.steps=3", EXACT)
    multipliers = [summary["statistics_multiplier"], summary["calibration_multiplier"]]
    assert [each**-0.5 for each in precisions.values()] == pytest.approx(multipliers)
    steps = Charge("gaussian", summary["noise_multiplier"], summary["sample_rate"], 3)
    all_three = [steps, *(Charge("gaussian", each, 1.0, 1) for each in multipliers)]
    assert 0.98 < spent(all_three, 1e-5).epsilon <= summary["epsilon"] <= 1
    assert "recalibrated" in (tmp_path / "privacy.md").read_text()


@pytest.mark.parametrize("label", [["rare"], ["cost", "objective=regression"]])
def test_a_resumed_run_keeps_its_one_calibration(patients, tmp_path, cli, monkeypatch, label):
    folder = tmp_path / "run"
    summary = train(patients, folder, *label, "train.steps=3")
    weights, encoding = weights_of(folder), (folder / "preprocessing.json").read_text()
    (folder / "summary.json").unlink()
    monkeypatch.setattr("dptrain.releases.final_releases.noised_calibration", None)
    assert cli("resume", folder).status == 0
    assert torch.equal(weights_of(folder), weights)
    assert (folder / "preprocessing.json").read_text() == encoding
    assert [summary_of(folder)[key] for key in ("epsilon", "test_loss")] == [
        summary["epsilon"],
        summary["test_loss"],
    ]


def test_a_search_pays_for_the_calibration_of_every_run(patients, tmp_path, cli):
    table = ["dataset=table", f"dataset.path={patients[0]}", "dataset.label=rare", "train.steps=2"]
    result = cli("tune", *table, "optimizer.lr=0.01,0.1", "--mean-runs", "1.5", "hydra.run.dir=run")
    assert result.status == 0, result.err
    summary, ledger = summary_of(tmp_path / "run"), Ledger(tmp_path / "run" / "ledger.jsonl")
    (charge,) = (each for each in ledger.charges if each.multiplier == summary["calibration_multiplier"])
    assert charge.mean_runs == 1.5 and summary["epsilon"] <= 3 and "calibration" in ledger.releases


@pytest.mark.parametrize("last", [nn.Identity(), nn.Hardtanh(-50, 50), nn.Hardtanh(-50, 50, inplace=True)])
def test_a_callers_module_is_calibrated_itself_if_it_ends_in_a_linear_layer(tmp_path, last):
    inputs = torch.randn(300, 3)
    model, blank = (nn.Sequential(nn.Linear(3, 2), last) for _ in range(2))
    rows = torch.utils.data.TensorDataset(inputs, (inputs[:, 0] > 1).long())
    settings = ["objective.class_weights=[1,8]", "train.steps=5", "device=cpu", f"hydra.run.dir={tmp_path}"]
    settings.append(EXACT)  # noised test metrics would cost more than the steps taken
    for step in (steps := dptrain.steps(settings, model=model, dataset=rows)):
        if step.number == 2:
            break
    assert steps.summary["epsilon_of_steps_taken"] == pytest.approx(step.epsilon)
    found = dptrain.load(tmp_path, model=blank).predict(rows)["p_1"].to_numpy()
    own = model(inputs).softmax(1)[:, 1].detach().numpy()
    saved_apart = "calibration" in json.loads((tmp_path / "preprocessing.json").read_text())
    assert saved_apart == isinstance(last, nn.Hardtanh) != np.allclose(found, own, atol=1e-5)


def test_a_model_that_only_its_loss_can_call_finishes_without_effects(patients, tmp_path):
    def loss(model, batch):
        return (model["head"](batch[0])[:, 0] - batch[1]).square()

    table = ["dataset=table", f"dataset.path={patients[0]}", "dataset.label=rare", "train.steps=1"]
    table += ["dataset.bins=0", "dataset.drop=[cost,both]", EXACT, f"hydra.run.dir={tmp_path}"]
    dptrain.run(table, model=nn.ModuleDict({"head": nn.Linear(4, 1)}), loss=loss)
    assert (tmp_path / "model.safetensors").exists() and not (tmp_path / "effects.json").exists()


def test_very_many_outputs_are_calibrated_on_a_part_of_the_rows(patients, tmp_path, monkeypatch):
    monkeypatch.setattr(sampled_units, "_MOST_OUTPUTS", 5000)
    found = predicted(patients, tmp_path, "rare", "privacy.epsilon=8", EXACT)
    assert found["p_1"].mean() == pytest.approx(patients[1]["rare"].mean(), rel=0.25)


def test_which_runs_are_calibrated(cli):
    def multiplier(*overrides):
        result = cli("epsilon", "--json", "dataset.size=1000", "train.steps=1", *overrides)
        return json.loads(result.out)["calibration_multiplier"]

    assert multiplier("dataset=text") == multiplier("dataset=image_folder") > 0
    assert multiplier("objective.calibration_share=0.3") == multiplier("dataset=text")
    assert multiplier() is multiplier("dataset=text", OFF) is None
    assert multiplier("dataset=text", "clip=none", "noise=none") is None
    assert_refused(cli("objective=tokens", "objective.calibration_share=0.3"), "calibration_share")
    with pytest.raises(dptrain.DptrainError, match="calibration_share"):
        build_objective({"kind": "classification", "calibration_share": 1.0})
