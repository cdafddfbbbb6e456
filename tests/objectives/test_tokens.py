"""objective=tokens, on sequences and on images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from per_example import assert_exact, assert_nothing_spent, noiseless_sum
from sklearn.metrics import accuracy_score, jaccard_score
from support import assert_refused, settings_of
from torch import nn

import dptrain
from dptrain.data.labels import Labels
from dptrain.objectives.tokens import Tokens
from dptrain.training.stages.specify_run import checked_objective

TOKENS = "objective=tokens"
PAD = "dataset.pad={ids:0,labels:-100}"


class Tagger(nn.Module):
    def __init__(self, classes=3, classes_first=False):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head, self.classes_first = nn.Embedding(9, 5), nn.Linear(5, classes), classes_first

    def forward(self, ids):
        outputs = self.head(self.table(ids))
        return outputs.mT if self.classes_first else outputs


def sentences(lengths=(1, 3, 3, 5, 9, 12, 2, 3), classes=3):
    """Every token 4 is unlabelled, and so is the whole of the second sentence."""
    generator = torch.Generator().manual_seed(0)
    ids = [torch.randint(9, (length,), generator=generator) for length in lengths]
    ids[1].fill_(4)
    return [{"ids": row, "labels": torch.where(row == 4, -100, row % classes)} for row in ids]


def own_mean(outputs, labels, **options):
    """For outputs [1, classes, ...]: the mean over the row's own labelled positions."""
    return F.cross_entropy(outputs, labels, reduction="sum", **options) / (labels != -100).sum().clamp(min=1)


@pytest.mark.parametrize("overrides", [(), (PAD,)])
@pytest.mark.parametrize("classes_first", [False, True])
@pytest.mark.parametrize(
    "classes", [3, 12]
)  # both are also the length of some rows, and 12 that of the probe
def test_a_rows_loss_is_the_mean_over_its_own_labels(tmp_path, classes, classes_first, overrides):
    def loss(model, batch):
        outputs = model(batch["ids"])
        return own_mean(outputs if classes_first else outputs.mT, batch["labels"])

    assert_exact(tmp_path, Tagger(classes, classes_first), sentences(), loss, TOKENS, *overrides)


def test_class_weights_and_smoothing_are_torchs(tmp_path):
    def loss(model, batch):
        return own_mean(
            model(batch["ids"]).mT, batch["labels"], weight=torch.tensor([1.0, 3, 2]), label_smoothing=0.2
        )

    overrides = "objective.class_weights=[1,3,2]", "objective.label_smoothing=0.2"
    assert_exact(tmp_path, Tagger(), sentences(), loss, TOKENS, *overrides)


def test_each_pixel_has_a_class_also_when_the_mask_is_bytes_and_both_are_cropped_at_random(tmp_path):
    class Flipped(list):
        def __getitem__(self, row):
            image = super().__getitem__(row)
            image = image.flip(2) if torch.rand(()) < 0.5 else image
            return image, (image[0] > 0).byte()

    def loss(model, batch):
        return own_mean(model(batch[0]), batch[1].long())

    # A flip changes no gradient of a 1x1 convolution, provided that the mask is flipped with its image.
    images = Flipped(torch.randn(12, 1, 4, 5))
    assert_exact(tmp_path, nn.Conv2d(1, 2, 1), [images[row] for row in range(12)], loss, TOKENS)
    model = nn.Conv2d(1, 2, 1)
    random, fixed = (
        noiseless_sum(tmp_path, model, rows, TOKENS)[0]
        for rows in (images, [images[row] for row in range(12)])
    )
    torch.testing.assert_close(random, fixed)


@pytest.mark.parametrize("overrides", [(), (PAD,)])
def test_metrics_and_predictions_cover_each_rows_own_positions(tmp_path, overrides):
    model, rows = Tagger(), sentences()
    quick = [TOKENS, "noise=none", "train.steps=2", "dataset.classes=[O,B PER,I]", *overrides]
    summary = dptrain.run([*quick, f"hydra.run.dir={tmp_path}/run"], model, (rows, rows[1:]))
    chosen = [model(row["ids"]).argmax(1) for row in rows]
    truth, found = torch.cat([row["labels"] for row in rows[1:]]), torch.cat(chosen[1:])
    truth, found = truth[truth != -100], found[truth != -100]
    assert summary["test_accuracy"] == pytest.approx(accuracy_score(truth, found))
    assert summary["test_mean_iou"] == pytest.approx(jaccard_score(truth, found, average="macro"))

    scores = dptrain.load(tmp_path / "run", model=Tagger()).predict([{"ids": row["ids"]} for row in rows])
    assert scores["prediction"].tolist() == [
        " ".join(["O", "B_PER", "I"][at] for at in row) for row in chosen
    ]


def test_arrays_are_segmented_from_the_command(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 1, 3, 4)).astype(np.float32)
    np.savez("a.npz", x=x, y=(x[:, 0] > 0).astype(np.uint8))
    (tmp_path / "net.py").write_text(
        "import torch\ndef build(shape, n): return torch.nn.Conv2d(shape[0], n, 1)"
    )
    arrays = "dataset=arrays", "dataset.path=a.npz", TOKENS
    own_model = "model=custom", "model.target=net.py:build"
    result = cli(*arrays, *own_model, "optimizer.lr=0.1", "train.steps=40", "hydra.run.dir=run")
    assert result.status == 0, result.err
    assert dptrain.load("run").evaluate()["test_accuracy"] > 0.9
    lines = dptrain.load("run").predict(np.where(x[:1] > 0, 5.0, -5.0))["prediction"][0].split(";")
    assert [list(map(int, line.split())) for line in lines] == (x[0, 0] > 0).tolist()
    assert_refused(cli(*arrays, "dataset.classes=2"), "needs outputs [2, 3, 4, 2] or [2, 2, 3, 4]")


def test_one_class_a_row_and_random_views_are_refused():
    labels = Labels("the digits", str, numbers=np.arange(4))
    with pytest.raises(dptrain.DptrainError, match="tensor of whole class numbers"):
        Tokens().selects_classes(labels)
    with pytest.raises(dptrain.DptrainError, match="not its labels"):
        checked_objective(settings_of(TOKENS, "train.augmentations=2"))


def changed(row, **parts):
    rows = sentences()
    rows[row] = rows[row] | parts
    return rows


@pytest.mark.parametrize(
    ("rows", "model", "message"),
    [
        (
            [{"ids": row["ids"], "labels": row["ids"] % 4 - 1} for row in sentences()],
            Tagger(),
            r"item \d .*must be a class from 0 to 2",
        ),
        (changed(3, labels=torch.tensor([0, 1, 1, 0])), Tagger(), r"item 3.* labels are \[1, 4\]"),
        (sentences(), Tagger(2), "in 3 classes"),
        (sentences([3] * 8), Tagger(), "objective.class_axis"),
        ([row | {"labels": row["labels"].float()} for row in sentences()], Tagger(), "whole class numbers"),
    ],
)
def test_labels_that_do_not_fit_are_refused_before_anything_is_spent(tmp_path, rows, model, message):
    with pytest.raises(dptrain.DptrainError, match=message):
        noiseless_sum(tmp_path, model, rows, TOKENS)
    assert_nothing_spent(tmp_path / "run0")


def test_one_row_with_a_label_that_is_no_class_is_left_out_with_a_note(tmp_path):
    rows = changed(2, labels=torch.tensor([0, -1, 1]))
    with pytest.warns(UserWarning, match="item 2 is left out.*the label must be a class"):
        found, _ = noiseless_sum(tmp_path, Tagger(), rows, TOKENS)
    torch.testing.assert_close(found, noiseless_sum(tmp_path, Tagger(), rows[:2] + rows[3:], TOKENS)[0])


def test_labels_are_not_padded_with_a_value_that_is_no_label(tmp_path):
    with pytest.raises(dptrain.DptrainError, match="the label must be a class"):
        noiseless_sum(tmp_path, Tagger(), sentences(), TOKENS, "dataset.pad={ids:0,labels:-1}")


def test_the_class_axis_can_be_stated(tmp_path):
    def loss(model, batch):
        return own_mean(model(batch["ids"]).mT, batch["labels"])

    assert_exact(tmp_path, Tagger(), sentences([3] * 8), loss, TOKENS, "objective.class_axis=last")
