"""Which classes labels give, and how later labels are matched to them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import dptrain
from dptrain.data.labels import Labels
from dptrain.data.readers.npz import labels_of
from dptrain.data.source import Encoding
from dptrain.data.structure import Spec
from dptrain.errors import DptrainError
from dptrain.objectives import build_objective

RARE = [0, 1] * 4 + [7]
QUICK = ["train.batch_size=8", "train.steps=10", "noise=none"]


def labels(numbers, kind="classification", **fields):
    """As the reader of a Dataset gives them."""
    rows = [np.atleast_1d(number) for number in numbers]
    kept = Spec("target", "1", [1], "int64") if kind in ("tokens", "custom") else None
    return Labels("the Dataset", lambda row: f"item {row}", numbers=rows, kept=kept, **fields)


def objective(kind):
    return build_objective({"kind": kind})


@pytest.mark.parametrize("kind", ["classification", "tokens", "custom", "meta"])
def test_a_label_that_one_unit_has_and_that_sets_the_outputs_is_a_caveat(kind):
    def notes(numbers, **fields):
        return objective(kind).name_outputs(labels(numbers, kind, **fields)).notes

    (caveat,) = notes(RARE)
    assert "item 8: no other row has the label 7" in caveat
    assert "dataset.classes" in caveat.saved and not any(map(str.isdigit, caveat.saved))
    assert not notes([*RARE, 7])
    assert "no other person" in notes([*RARE, 7], users=np.arange(10) // 2)[0]
    assert not notes(RARE, declared=["8"])
    assert not notes(RARE, class_names=list("abcdefgh"))


def test_so_it_is_in_arrays_and_where_it_makes_labels_no_classes():
    counted = replace(labels_of(np.array(RARE), "a.npz"), class_names=list("01234567"))
    assert "a.npz, row 8" in objective("classification").name_outputs(counted).notes[0]
    assert objective("custom").name_outputs(labels([0, 1, 0, 1, 700], "custom")).notes


def test_signs_are_two_classes(tmp_path):
    x = torch.linspace(-1, 1, 24)[:, None]
    rows = list(zip(x, x[:, 0].sign(), strict=True))
    model = nn.Linear(1, 2)
    dptrain.run([*QUICK, "optimizer.lr=5", f"hydra.run.dir={tmp_path}/run"], model, rows)
    trained = dptrain.load(tmp_path / "run", model=model)
    found = trained.predict([x[0], x[-1]])
    assert list(found.columns) == ["prediction", "p_-1", "p_1"] and list(found["prediction"]) == ["-1", "1"]
    assert trained.evaluate(rows[-4:])["test_accuracy"] == 1
    with pytest.raises(DptrainError, match="the label '0' is not one of the classes"):
        trained.evaluate([(x[0], 0)])


def test_signs_in_arrays_and_as_several_labels():
    signs = labels_of(np.array([1.0, -1, 1, -1]), "a.npz")
    assert objective("classification").name_outputs(signs).names == ["-1", "1"]
    assert objective("multilabel").targets(labels([[-1, 1], [1, -1]]), ["0", "1"]).tolist() == [
        [0, 1],
        [1, 0],
    ]
    with pytest.raises(DptrainError, match="the label -1"):
        objective("multilabel").targets(labels([[-1, 0], [1, 1]]), ["0", "1"])
    with pytest.raises(DptrainError, match="the label -1 is not a class"):
        objective("classification").name_outputs(labels([-1, 0, 1]))


@pytest.mark.parametrize("kind", ["classification", "tokens", "meta"])
def test_a_label_past_the_saved_classes_is_named(kind):
    with pytest.raises(DptrainError, match=r"item 8.* the label 7"):
        objective(kind).targets(labels(RARE, kind), ["0", "1"])


def test_so_it_is_under_a_loss_that_would_not_notice(tmp_path):
    def loss(model, batch):
        return -(model(batch[0]).log_softmax(1) * (batch[1][:, None] == torch.arange(2))).sum(1)

    rows = [(torch.ones(3) * at, at % 2) for at in range(8)]
    (tmp_path / "net.py").write_text("import torch\nbuild = lambda shape, n: torch.nn.Linear(3, n)")
    overrides = [
        *QUICK,
        "model=custom",
        f"model.target={tmp_path}/net.py:build",
        f"hydra.run.dir={tmp_path}/r",
    ]
    with pytest.raises(DptrainError, match="the label 7 is not one of the model's classes"):
        dptrain.run(overrides, dataset=(rows, [(torch.zeros(3), 7)]), loss=loss)


@pytest.mark.parametrize(
    ("kind", "numbers", "mapped"),
    [
        ("classification", [0, 1, 1], [1, 0, 0]),
        ("meta", [0, 1, 1], [1, 0, 0]),
        ("classification", [[0.25, 0.75]], [[0.75, 0.25]]),
        ("multilabel", [[0, 1]], [[1, 0]]),
        ("tokens", [0, 1], None),
        ("custom", [0, 1], None),
    ],
)
def test_a_datasets_own_classes_are_matched_by_name_or_refused(kind, numbers, mapped):
    own = labels(numbers, kind, class_names=["cat", "dog"], users=np.arange(len(numbers)))
    saved = objective(kind).name_outputs(own).names

    def targets(*names, **fields):
        return objective(kind).targets(replace(own, class_names=list(names), **fields), saved)

    targets("Cat", "Dog")
    with pytest.raises(DptrainError, match="'puppy'"):
        targets("cat", "puppy")
    with pytest.raises(DptrainError, match="'dog'"):
        targets("dog", "cat", declared=saved)
    if mapped is None:
        with pytest.raises(DptrainError, match="calls its class 0 'dog'"):
            targets("dog", "cat")
    else:
        assert targets("dog", "cat").tolist() == mapped


def test_auroc_of_many_labels_is_not_computed_one_label_at_a_time(monkeypatch):
    from dptrain.objectives import metrics

    calls, rankdata = [], metrics.scipy.stats.rankdata
    monkeypatch.setattr("scipy.stats.rankdata", lambda *a, **k: calls.append(1) or rankdata(*a, **k))
    positive = torch.rand(16, 16384) < 0.5
    found = objective("multilabel").metrics(positive.float() - 0.5, positive.float(), None, True)
    assert found["auroc"] == 1 and 0 < len(calls) <= 64


def test_a_datasets_names_for_its_labels_leave_the_predictions_columns_numbered():
    multilabel = objective("multilabel")
    names, public, _ = multilabel.name_outputs(labels([[0, 1]], class_names=["cat", "dog"]))
    encoding = Encoding([1], names, public=list(public))
    assert multilabel.columns(SimpleNamespace(encoding=encoding)) == ["prediction", "p_0", "p_1"]
    assert multilabel.predictions(torch.tensor([[-1.0, 1.0]]), encoding)[0][0] == "1"
