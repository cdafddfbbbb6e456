"""A user's own loss: exact, on the fast engine, and isolated as the model is."""

import csv
import json
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from per_example import assert_exact, assert_nothing_spent, noiseless_sum, reference_sum
from support import assert_refused, summary_of
from torch import nn

import dptrain
from dptrain.data.labels import Labels
from dptrain.objectives import custom
from dptrain.objectives.shared import supervised_problem

BOUND = 0.05
FOCAL = """
import torch.nn.functional as F
def loss(model, batch):
    x, y = batch
    each = F.cross_entropy(model(x), y, reduction="none")
    return (1 - (-each).exp()) ** 2 * each
def absolute(model, batch):
    return (model(batch[0]) - batch[1]).abs().mean(1)
"""


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))


def pairs(count=20):
    generator = torch.Generator().manual_seed(0)
    return [
        (torch.randn(4, generator=generator), 1 + torch.rand(4, generator=generator)) for _ in range(count)
    ]


def squared(model, batch):
    return (model(batch[0]) - batch[1]).square().mean(1)


LOSSES = {
    "squared": squared,
    "a column": lambda model, batch: squared(model, batch)[:, None],
    "two passes": lambda model, batch: F.cosine_similarity(model(batch[0]), model(batch[1])),
    "one layer": lambda model, batch: model[0](batch[0]).square().sum(1),
    "weight penalty": lambda model, batch: (
        squared(model, batch) + sum(p.square().sum() for p in model.parameters())
    ),
    "torch's own": lambda model, batch: F.huber_loss(model(batch[0]), batch[1], reduction="none").sum(1),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_loss_runs_on_the_fast_engine_and_equals_one_pass_an_example(tmp_path, loss):
    assert assert_exact(tmp_path, net(), pairs(), loss, loss=loss)["notes"] == []


def test_an_item_that_is_one_tensor_reaches_the_loss_as_one(tmp_path):
    def loss(model, x):
        return (model(x) - x).square().sum(1)

    assert_exact(tmp_path, net(), [x for x, _ in pairs()], loss, loss=loss)


def test_a_loss_that_differentiates_the_model_falls_back_and_is_exact(tmp_path):
    def loss(model, batch):
        x = batch[0].requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return squared(model, batch) + slope.square().sum(1)

    assert_exact(tmp_path, net(), pairs(), loss, loss=loss, engine="loop")


def test_a_loss_that_samples_stays_on_the_fast_engine_and_draws_for_each_row(tmp_path):
    def loss(model, batch):
        outputs = model(batch[0])
        return (outputs * torch.randn_like(outputs)).sum(1)

    total, summary = noiseless_sum(tmp_path, nn.Linear(1, 500), [(torch.zeros(1),)] * 100, loss=loss)
    assert summary["engine"] == "fast"
    assert total[500:].std() == pytest.approx(10, rel=0.15)  # 100 if all the rows shared one draw


OVER_THE_BATCH = {
    "mean": lambda model, batch: squared(model, batch).mean().expand(len(batch[0])),
    "centred": lambda model, batch: (model(batch[0]) - batch[1] + batch[1].mean(0)).square().mean(1),
    "shares": lambda model, batch: squared(model, batch) * batch[1][:, 0] / batch[1][:, 0].sum(),
}


def moved_by_an_outlier(tmp_path, loss, *overrides):
    rows = [(torch.ones(4), torch.full((4,), -1e3)), *pairs()]
    whole, less = (
        noiseless_sum(tmp_path, net(), each, *overrides, loss=loss, bound=BOUND)[0]
        for each in (rows, rows[1:])
    )
    return float((whole - less).norm())


@pytest.mark.parametrize("engine", ["fast", "vmap", "loop"])
@pytest.mark.parametrize("loss", OVER_THE_BATCH.values(), ids=OVER_THE_BATCH)
def test_one_row_moves_the_sum_by_the_bound_under_a_loss_that_averages_over_the_batch(tmp_path, loss, engine):
    assert 0.99 * BOUND < moved_by_an_outlier(tmp_path, loss, f"train.engine={engine}") <= 1.001 * BOUND
    assert "one row at a time" in summary_of(tmp_path / "run0")["notes"][0]


def test_an_engine_that_showed_the_loss_the_whole_chunk_would_be_caught(tmp_path, monkeypatch):
    from dptrain.privacy.contribution import Dense

    def whole_chunk(unit_loss):
        def engine(units):
            parameters = list(unit_loss.trainable().values())
            losses = unit_loss.loss({name: tensor.flatten(0, 1) for name, tensor in units.items()})
            each = [torch.autograd.grad(loss, parameters, retain_graph=True) for loss in losses]
            return [Dense(torch.stack(gradients)) for gradients in zip(*each, strict=True)]

        return engine

    monkeypatch.setitem(supervised_problem.ENGINES, "loop", whole_chunk)
    monkeypatch.setattr(supervised_problem, "_row_by_row", lambda loss, batch: loss(batch))
    assert moved_by_an_outlier(tmp_path, OVER_THE_BATCH["mean"], "train.engine=loop") > 5 * BOUND


@pytest.mark.parametrize("chunk", ["null", 2])
def test_such_a_loss_gets_a_persons_rows_one_by_one_whatever_the_chunk_size(tmp_path, chunk):
    rows = [{"x": x, "y": y, "who": row // 5} for row, (x, y) in enumerate(pairs())]

    def loss(model, batch):
        return OVER_THE_BATCH["centred"](model, (batch["x"], batch["y"]))

    overrides = "dataset.user=who", f"train.chunk_size={chunk}"
    found, _ = noiseless_sum(tmp_path, net(), rows, *overrides, loss=loss, units=4)
    torch.testing.assert_close(
        found, reference_sum(net(), [rows[at : at + 5] for at in range(0, 20, 5)], loss)
    )


class Peak:
    """Turns every later row round after an outlier, which the check before training never shows it."""

    def __init__(self):
        self.signs = [1.0]

    def __call__(self, model, batch):
        losses = self.signs[-1] * squared(model, batch)
        if batch[1].abs().max() > 100:
            self.signs.append(-1.0)
        return losses


class PeakModule(Peak, nn.Module):
    def __init__(self):
        nn.Module.__init__(self)
        Peak.__init__(self)


@pytest.mark.parametrize(
    "make", [Peak, PeakModule, lambda: Peak().__call__, lambda: partial(Peak.__call__, Peak())]
)
def test_what_a_loss_notes_of_one_row_reaches_no_other(tmp_path, make, monkeypatch):
    def moved():
        rows = [(torch.ones(4), torch.full((4,), -1e3)), *pairs()]
        whole, less = (
            noiseless_sum(tmp_path, net(), each, loss=make(), bound=BOUND)[0] for each in (rows, rows[1:])
        )
        return (whole - less).norm()

    assert moved() <= 1.001 * BOUND
    monkeypatch.setattr(custom.Custom, "users_loss", None)
    assert moved() > 5 * BOUND


def remembering():
    last = [0.0]

    def loss(model, batch):
        last.append(float(batch[0].sum()))
        return squared(model, batch) + last[-2]

    return loss


class Learned(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, model, batch):
        return self.scale * squared(model, batch)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda model, batch: squared(model, batch).mean(), r"one value a row.* float32 \[\]"),
        (lambda model, batch: (model(batch[0]) - batch[1]).square(), r"one value a row.* \[4, 4\]"),
        (lambda model, batch: (model(batch[0]) - batch[1]).square().mean(0), "one value a row"),
        (lambda model, batch: model(batch[0])[:, :1] - batch[1][:, 0], "one value a row"),
        (lambda model, batch: (squared(model, batch), 0), "one value a row.* a tuple"),
        (lambda model, batch: None, "one value a row.* a NoneType"),
        (lambda model, batch: model(batch[0]).argmax(1), "one value a row.* int64"),
        (lambda model, batch: squared(model, batch).detach(), "no gradient"),
        (lambda model, batch: batch["x"], "the loss.* TypeError"),
        (nn.MSELoss(reduction="none"), r"loss\(model, batch\)"),
        (remembering(), "the loss gives two answers"),
        (Learned(), "parameters of its own"),
        ("mse", "loss must be a function"),
    ],
)
def test_a_bad_loss_is_refused_before_anything_is_spent(tmp_path, loss, message):
    with pytest.raises(dptrain.DptrainError, match=message):
        noiseless_sum(tmp_path, net(), pairs(), loss=loss)
    assert_nothing_spent(tmp_path / "run0")


def test_a_parameter_that_the_loss_holds_itself_is_refused(tmp_path):
    model = net()
    weight = model[0].weight
    with pytest.raises(dptrain.DptrainError, match=r"holds the parameter 0\.weight"):
        dptrain.run(
            [f"hydra.run.dir={tmp_path}/run"],
            model,
            pairs(),
            lambda m, batch: squared(m, batch) + weight.sum(),
        )


def test_a_layer_that_mixes_rows_is_still_refused(tmp_path):
    with pytest.raises(dptrain.DptrainError, match=r"layer 1 \(Softmax\) lets one row"):
        noiseless_sum(tmp_path, nn.Sequential(nn.Linear(4, 4), nn.Softmax(0)), pairs(), loss=squared)


def test_the_test_loss_is_the_users_and_predictions_are_the_models_outputs(tmp_path):
    model, rows = net(), pairs(30)
    exact = ["train.steps=3", "noise.multiplier=1", "privacy.scope=training", f"hydra.run.dir={tmp_path}/run"]
    summary = dptrain.run(exact, model, (rows[:20], rows[20:]), squared)
    x, y = map(torch.stack, zip(*rows[20:], strict=True))
    assert summary["test_loss"] == pytest.approx(squared(model, (x, y)).mean().item())
    assert json.loads((tmp_path / "run/preprocessing.json").read_text())["outputs"] == []
    for new in (rows[20:], x):
        scores = dptrain.load(tmp_path / "run", model=net()).predict(new)
        assert list(scores.columns) == [f"prediction_{at}" for at in range(4)]
        torch.testing.assert_close(torch.tensor(scores.to_numpy()).float(), model(x).detach())


def test_the_command_takes_a_loss_and_scores_classes_as_usual(cli, tmp_path):
    (tmp_path / "own.py").write_text(FOCAL)
    result = cli("objective=custom", "objective.target=own.py:loss", "train.epochs=8", "hydra.run.dir=run")
    summary = summary_of(tmp_path / "run")
    assert result.status == 0 and summary["engine"] == "fast" and summary["test_accuracy"] > 0.7
    assert json.loads(cli("evaluate", "run").out)["test_loss"] == pytest.approx(summary["test_loss"])
    assert_refused(cli("objective=custom"), "objective.target=FILE.py:NAME")


@pytest.mark.parametrize("like", ["meta", "custom"])
def test_like_must_name_an_objective_that_scores_rows(like):
    with pytest.raises(dptrain.DptrainError, match=f"like={like} cannot score"):
        custom.Custom(like=like).name_outputs(Labels("the labels", str))


def test_like_reads_a_tables_quantities_and_predicts_in_their_units(cli, tmp_path):
    (tmp_path / "own.py").write_text(FOCAL)
    (tmp_path / "a.csv").write_text(
        "x,y\n" + "".join(f"{row % 50},{1000 + 10 * (row % 50)}\n" for row in range(400))
    )
    table = (
        "dataset=table",
        "dataset.path=a.csv",
        "dataset.label=y",
        "dataset.bounds={x:[0,50],y:[1000,1500]}",
    )
    own = "objective=custom", "objective.target=own.py:absolute", "objective.like=regression"
    assert cli(*table, *own, "noise=none", "hydra.run.dir=run").status == 0
    assert summary_of(tmp_path / "run")["test_mae"] < 15
    (tmp_path / "own.py").unlink()  # predicting needs no loss
    assert cli("predict", "run", "a.csv", "-o", "out.csv").status == 0
    with open("out.csv") as file:
        assert float(list(csv.DictReader(file))[20]["prediction"]) == pytest.approx(1200, abs=25)
