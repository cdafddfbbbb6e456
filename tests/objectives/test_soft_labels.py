"""Label smoothing, soft labels, and more classes than a table may have."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from per_example import assert_exact, noiseless_sum
from sklearn.metrics import roc_auc_score
from support import assert_refused, summary_of
from torch import nn

import dptrain
from dptrain.metrics.common import mean_defined
from dptrain.metrics.exact.ranking import ranking_metrics

X = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))
SOFT = X[:, :3].softmax(1)


@pytest.mark.parametrize("targets", [SOFT.argmax(1), SOFT], ids=["hard", "soft"])
@pytest.mark.parametrize(("smoothing", "weights"), [(0.0, None), (0.2, None), (0.2, [1.0, 4.0, 0.5])])
def test_the_loss_is_torchs_cross_entropy(tmp_path, targets, smoothing, weights):
    def loss(model, batch):
        weight = weights and torch.tensor(weights)
        return F.cross_entropy(model(batch[0]), batch[1], weight, reduction="none", label_smoothing=smoothing)

    overrides = f"objective.label_smoothing={smoothing}", f"objective.class_weights={weights or 'null'}"
    assert_exact(tmp_path, nn.Linear(4, 3), list(zip(X, targets, strict=True)), loss, *overrides)


def test_multilabel_takes_probabilities_and_smooths_them_towards_a_half(tmp_path):
    def loss(model, batch):
        return F.binary_cross_entropy_with_logits(model(batch[0]), 0.8 * batch[1] + 0.1)

    rows = list(zip(X, X[:, :3].sigmoid(), strict=True))
    assert_exact(
        tmp_path, nn.Linear(4, 3), rows, loss, "objective=multilabel", "objective.label_smoothing=0.2"
    )


def test_soft_labels_must_sum_to_one(tmp_path):
    def doubled(*places):
        return [(X[at], SOFT[at] * (2 if at in places else 1)) for at in range(24)]

    with pytest.warns(UserWarning, match="item 7 is left out.* is not probabilities"):
        noiseless_sum(tmp_path, nn.Linear(4, 3), doubled(7))
    with pytest.raises(dptrain.DptrainError, match=r"item 7 \(3 such.* is not probabilities"):
        noiseless_sum(tmp_path, nn.Linear(4, 3), doubled(7, 8, 20))


def test_arrays_and_tables_give_soft_labels_too(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=600)
    chance = (1 / (1 + np.exp(-3 * x))).round(2)
    np.savez("a.npz", x=x, y=np.stack([1 - chance, chance], 1))
    (tmp_path / "a.csv").write_text(
        "x,cat,dog\n" + "".join(f"{a:.3f},{1 - p:.2f},{p:.2f}\n" for a, p in zip(x, chance, strict=True))
    )
    data = {
        "a.npz": ("dataset=arrays", "dataset.classes=[cat,dog]"),
        "a.csv": ("dataset=table", "dataset.label=[cat,dog]"),
    }
    for file, overrides in data.items():
        result = cli(
            *overrides, f"dataset.path={file}", "noise=none", "clip=none", f"hydra.run.dir={file}.run"
        )
        assert result.status == 0, result.err
        assert summary_of(tmp_path / f"{file}.run")["test_accuracy"] > 0.95
        assert np.abs(dptrain.load(f"{file}.run").predict(file)["p_dog"] - chance).mean() < 0.03


def test_only_a_table_is_held_to_a_thousand_classes(cli, tmp_path):
    labels = np.arange(3600) % 1200
    np.savez("a.npz", x=labels / 1200, y=labels)
    (tmp_path / "a.csv").write_text(
        "x,y\n" + "".join(f"word{row},c{label}\n" for row, label in enumerate(labels))
    )
    quick = "model=linear", "noise=none", "train.steps=1", "dataset.test_share=0"
    assert cli("dataset=arrays", "dataset.path=a.npz", *quick, "hydra.run.dir=arrays").status == 0
    text = "dataset=text", "dataset.path=a.csv", "dataset.label=y", "dataset.features=16"
    assert cli(*text, *quick, "hydra.run.dir=text").status == 0
    dptrain.run([*quick, "hydra.run.dir=custom"], dataset=[(1.0, label) for label in labels])
    for run, inputs in (("arrays", 1), ("text", 16), ("custom", 1)):
        assert summary_of(tmp_path / run)["trainable_weights"] == 1200 * (inputs + 1)
    assert_refused(cli("dataset=table", "dataset.path=a.csv", "dataset.label=y"), "more than 1,000 classes")


def test_a_price_is_not_taken_for_the_number_of_a_class(tmp_path):
    with pytest.raises(dptrain.DptrainError, match="objective=regression"):
        dptrain.run([f"hydra.run.dir={tmp_path}/run"], dataset=[(1.0, 250_000 + row) for row in range(30)])


def test_the_auroc_is_scikit_learns_also_with_ties_and_one_sided_columns():
    scores, positive = (torch.randn(50, 300) * 2).round(), torch.rand(50, 300) < 0.3
    positive[:, 0] = False
    areas, _ = ranking_metrics(scores, positive)
    assert mean_defined(areas) == pytest.approx(roc_auc_score(positive[:, 1:], scores[:, 1:]))
    assert mean_defined(areas[:1]) is None
