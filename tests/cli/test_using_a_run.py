"""From training to predictions, for each kind of target."""

import csv
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score
from support import assert_refused, summary_of
from torch import nn
from torch.utils.data import TensorDataset

import dptrain
from dptrain.reports.plots import Plot

X = np.random.default_rng(0).normal(size=(900, 5)).astype(np.float32)


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    """No test here reads a report, and drawing one takes longer than the training."""
    monkeypatch.setattr(Plot, "svg", lambda plot: b"")


def train(cli, tmp_path, y, *overrides):
    np.savez(tmp_path / "data.npz", x_train=X[:700], y_train=y[:700], x_test=X[700:], y_test=y[700:])
    np.savez(tmp_path / "new.npz", x=X[700:])
    result = cli(
        "dataset=arrays",
        "dataset.path=data.npz",
        "model=linear",
        "train.epochs=8",
        "optimizer.lr=0.05",
        "privacy.epsilon=8",
        "privacy.scope=training",  # whose exact metrics can be compared with the predictions
        *overrides,
        "hydra.run.dir=run",
    )
    assert result.status == 0, result.err
    assert cli("predict", "run", "new.npz", "-o", "out.csv").status == 0
    with open(tmp_path / "out.csv", newline="") as file:
        return summary_of(tmp_path / "run"), list(csv.DictReader(file))


def test_predictions_carry_the_original_labels_as_text_and_agree_with_the_metrics(cli, tmp_path):
    y = np.where(X[:, 0] > 0.5, "=1+1", "no, never")
    summary, rows = train(cli, tmp_path, y)
    predicted = [row["prediction"].removeprefix("'") for row in rows]
    assert list(rows[0]) == ["prediction", "p_=1+1", "p_no, never"]
    assert {row["prediction"] for row in rows} == {"'=1+1", "no, never"}
    assert summary["test_accuracy"] == np.mean(y[700:] == predicted) > 0.85
    assert summary["test_balanced_accuracy"] == pytest.approx(balanced_accuracy_score(y[700:], predicted))
    assert summary["test_confusion_matrix"] == confusion_matrix(y[700:], predicted).tolist()
    assert summary["test_auroc"] == pytest.approx(
        roc_auc_score(y[700:] == "=1+1", [float(row["p_=1+1"]) for row in rows])
    )
    assert json.loads(cli("evaluate", "run", "data.npz").out)["test_auroc"] == pytest.approx(
        summary["test_auroc"]
    )
    plain = nn.Sequential(nn.Flatten(), nn.Linear(5, 2))
    plain.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    assert plain(torch.from_numpy(X[700:])).softmax(1)[:, 0].tolist() == pytest.approx(
        [float(row["p_=1+1"]) for row in rows], abs=1e-5
    )

    assert_refused(cli("predict", "run", "new.npz", "-o", "data.npz"), "would overwrite")
    assert_refused(cli("predict", "run", "new.npz", "data.npz", "-o", "out.csv"), "one INPUT")
    assert_refused(cli("predict", "run", "new.npz", "-o", "out.xlsx"), "written as CSV")
    assert_refused(cli("predict", "run", "gone.npz", "-o", "x.csv"), "gone.npz")
    assert_refused(cli("evaluate", "run", "new.npz"), "no array named y")
    assert_refused(cli("evaluate", "elsewhere"), "not a run folder")


def test_regression(cli, tmp_path):
    y = X[:, 0] - X[:, 1]
    summary, rows = train(cli, tmp_path, y, "objective=regression")
    errors = np.array([float(row["prediction"]) for row in rows]) - y[700:]
    assert summary["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert summary["test_rmse"] < 0.5


def test_multilabel(cli, tmp_path):
    summary, rows = train(cli, tmp_path, X[:, :2] > 0, "objective=multilabel", "dataset.classes=[a,b]")
    assert {row["prediction"] for row in rows} == {"", "a", "b", "a;b"}
    assert summary["test_auroc"] > 0.95


def test_class_weights_favour_their_class(cli, tmp_path):
    y = X[:, 0] + 2 * np.random.default_rng(1).normal(size=900) > 0
    _, rows = train(cli, tmp_path, y.astype(int), "objective.class_weights=[0.02,1]")
    assert np.mean([row["prediction"] == "1" for row in rows]) > 0.9


def test_python_trains_the_callers_model_on_the_callers_data(tmp_path, capsys):
    x = torch.from_numpy(X)
    model, data = (
        nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2)),
        TensorDataset(x, (x[:, 0] > 0).long()),
    )
    state = torch.get_rng_state()
    summary = dptrain.run(
        {"privacy.epsilon": 8, "hydra.run.dir": tmp_path / "run"}, model=model, dataset=data
    )
    assert summary == summary_of(tmp_path / "run") | {"run_dir": str(tmp_path / "run")}
    assert summary["private"] and summary["test_accuracy"] > 0.85
    assert torch.equal(model[0].weight, load_file(tmp_path / "run/model.safetensors")["0.weight"])
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr().out == ""
    with pytest.raises(dptrain.DptrainError, match=r"noise\.multiplier"):
        dptrain.run(["noise.multipler=1"])


def test_a_run_that_diverges_says_so(cli):
    result = cli("dataset=digits", "optimizer=sgd", "optimizer.lr=1e38", "train.steps=200", "clip.norm=100")
    assert "Training diverged" in result.out + result.err


def test_a_row_with_infinite_outputs_is_noted_though_its_probabilities_are_finite(cli, tmp_path):
    train(cli, tmp_path, X[:, :2] > 0, "objective=multilabel", "train.steps=1")
    np.savez(tmp_path / "odd.npz", x=[[np.inf, 0, 0, 0, 0], [0, 0, 0, 0, 0]])
    assert "1 rows have no prediction" in cli("predict", "run", "odd.npz", "-o", "out.csv").err
