"""Which classes labels give, and how later labels are matched to them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy
import torch
from torch import nn

import dptrain
from dptrain.data.encoding import Encoding
from dptrain.data.labels import Labels
from dptrain.data.outputs import row_targets
from dptrain.data.readers.npz import labels_of
from dptrain.data.structure import Spec
from dptrain.errors import DptrainError
from dptrain.findings.about_rows import ManyUnfitLabels, UnfitLabels
from dptrain.objectives import build_objective
from dptrain.privacy.statistics import PublicFacts
from dptrain.privacy.tally import Tally

QUICK = ["train.batch_size=8", "train.steps=10", "noise=none"]


def labels(numbers, kind="classification", **fields):
    """As the reader of a Dataset gives them."""
    rows = [np.atleast_1d(number) for number in numbers]
    kept = Spec("target", "1", [1], "int64") if kind in ("tokens", "custom") else None
    return Labels(
        "the Dataset",
        lambda row: f"item {row}",
        numbers=rows,
        kept=kept,
        numbers_are_positions=True,
        **fields,
    )


def objective(kind):
    return build_objective({"kind": kind})


def fitted(kind, given, outputs):
    """Whose label fits, the targets, and the findings."""
    return row_targets(objective(kind), given, outputs, {})


def test_signs_are_two_classes(tmp_path):
    x = torch.linspace(-1, 1, 24)[:, None]
    rows = list(zip(x, x[:, 0].sign(), strict=True))
    model = nn.Linear(1, 2)
    dptrain.run([*QUICK, "optimizer.lr=5", f"hydra.run.dir={tmp_path}/run"], model, rows)
    trained = dptrain.load(tmp_path / "run", model=model)
    found = trained.predict([x[0], x[-1]])
    assert list(found.columns) == ["prediction", "p_-1", "p_1"] and list(found["prediction"]) == ["-1", "1"]
    assert trained.evaluate(rows[-4:])["test_accuracy"] == 1
    with pytest.raises(DptrainError, match="the label 0 is not one of the classes"):
        trained.evaluate([(x[0], 0)])


def test_signs_in_arrays_and_as_several_labels():
    signs = labels_of(np.array([1.0, -1, 1, -1]), "a.npz")
    selected = objective("classification").select_classes(signs, Tally.of(PublicFacts(), 4, None))
    assert selected["names"] == ["-1", "1"]
    assert objective("classification").targets(signs, selected["names"]).tolist() == [1, 0, 1, 0]
    fits, targets, (note,) = fitted("multilabel", labels([[-1, 1], [1, -1], [-1, 0]]), ["0", "1"])
    assert fits.tolist() == [True, True, False] and targets[fits].tolist() == [[0, 1], [1, 0]]
    assert note.place == "item 2" and "-1 or 1 throughout" in note.rule


@pytest.mark.parametrize("kind", ["classification", "tokens", "meta"])
def test_one_label_past_the_classes_gets_a_note_and_several_an_objection(kind):
    fits, _, (note,) = fitted(kind, labels([0, 1] * 4 + [7], kind), ["0", "1"])
    assert fits.tolist() == [True] * 8 + [False]
    assert isinstance(note, UnfitLabels) and note.place == "item 8" and "7" in note.label
    *_, (note, objection) = fitted(kind, labels([0, 1] * 4 + [7] * 3, kind), ["0", "1"])
    assert objection == ManyUnfitLabels(note)
    assert (note.place, note.count) == ("item 8", 3) and "dataset.classes" in note.rule


def test_such_a_label_is_named_under_a_loss_that_would_not_notice(tmp_path):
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
    with pytest.raises(DptrainError, match=r"the label 7 is not one of the classes \(0, 1\)"):
        dptrain.run(overrides, dataset=(rows, [(torch.zeros(3), 7)]), loss=loss)


def with_own_classes(kind, numbers, *names):
    """The targets of a Dataset with that list of classes, for a run whose classes are cat and dog."""
    own = labels(numbers, kind, class_names=list(names), users=np.arange(len(numbers)))
    return objective(kind).targets(replace(own, selected=True), ["cat", "dog"])


@pytest.mark.parametrize("kind", ["classification", "meta"])
def test_a_datasets_own_classes_are_matched_by_name(kind):
    assert with_own_classes(kind, [0, 1, 1], "Cat", "Dog").tolist() == [0, 1, 1]
    assert with_own_classes(kind, [0, 1, 1], "dog", "cat").tolist() == [1, 0, 0]
    assert with_own_classes(kind, [0, 1, 1], "cat", "puppy").tolist() == [0, -1, -1]


@pytest.mark.parametrize(("kind", "label"), [("classification", [0.25, 0.75]), ("multilabel", [0, 1])])
def test_so_are_the_columns_of_its_labels(kind, label):
    assert with_own_classes(kind, [label], "Cat", "Dog").tolist() == [label]
    assert with_own_classes(kind, [label], "dog", "cat").tolist() == [label[::-1]]
    with pytest.raises(DptrainError, match="'puppy'"):
        with_own_classes(kind, [label], "cat", "puppy")


@pytest.mark.parametrize("kind", ["tokens", "custom"])
def test_labels_that_are_kept_must_have_the_runs_classes_in_its_order(kind):
    assert with_own_classes(kind, [0, 1], "Cat", "Dog") is None
    with pytest.raises(DptrainError, match="'puppy'"):
        with_own_classes(kind, [0, 1], "cat", "puppy")
    with pytest.raises(DptrainError, match="calls its class 0 'dog'"):
        with_own_classes(kind, [0, 1], "dog", "cat")


def test_auroc_of_many_labels_is_not_computed_one_label_at_a_time(monkeypatch):
    calls = []
    rankdata = scipy.stats.rankdata
    monkeypatch.setattr("scipy.stats.rankdata", lambda *a, **k: calls.append(1) or rankdata(*a, **k))
    positive = torch.rand(16, 16384) < 0.5
    found = objective("multilabel").metrics(positive.float() - 0.5, positive.float(), None, True)
    assert found["auroc"] == 1 and 0 < len(calls) <= 64


def test_a_datasets_names_for_its_labels_leave_the_predictions_columns_numbered():
    multilabel = objective("multilabel")
    encoding = Encoding([1], multilabel.name_outputs(labels([[0, 1]], class_names=["cat", "dog"])).names)
    assert multilabel.columns(SimpleNamespace(encoding=encoding)) == ["prediction", "p_0", "p_1"]
    assert multilabel.predictions(torch.tensor([[-1.0, 1.0]]), encoding)[0][0] == "1"
