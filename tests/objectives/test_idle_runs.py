"""A run in which every unit would add zero is refused before any step is charged."""

import json
import math

import pytest
import torch
from support import config_of, flat_weights, trainer_of
from torch import nn

import dptrain
from dptrain.data.items.item_tensors import ItemReader
from dptrain.data.items.scan import scan
from dptrain.data.source import Request
from dptrain.findings.about_objectives import ZeroGradients
from dptrain.findings.about_rows import NotFiniteItems
from dptrain.objectives.classification import Classification
from dptrain.observer import no_progress

X = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(16) % 2
WITH_NAN = X.index_fill(1, torch.tensor(2), math.nan)
BASE = ["train.batch_size=4", "train.steps=1", "noise.multiplier=1"]


def built(module, inputs=X, *overrides, targets=Y, **options):
    return trainer_of(config_of(*BASE, *overrides), module, inputs, targets, outputs=2, **options)


def broken_weights():
    module = nn.Linear(4, 2)
    nn.init.constant_(module.bias, math.nan)
    return module


@pytest.mark.parametrize(
    ("module", "inputs", "overrides", "message"),
    [
        (nn.Linear(4, 2), WITH_NAN, [], r"row 0 has such a number in its input, at \[2\]"),
        (nn.Linear(4, 2), X * 1e7, ["device.precision=fp16"], "fp16 may overflow"),
        (nn.Linear(4, 2), X * 1e30, [], "very large inputs"),
        (broken_weights(), X, [], "so is the model's bias"),
        (nn.Linear(4, 2), X, ["objective.class_weights=[0,0]"], "class_weights are all 0"),
    ],
)
def test_the_cause_is_named(module, inputs, overrides, message):
    with pytest.raises(dptrain.DptrainError, match=message):
        built(module, inputs, *overrides)


@pytest.mark.parametrize(
    ("labels", "overrides", "loss", "message"),
    [
        (torch.full((16, 1), -100), ["objective=tokens"], None, "every label is -100"),
        (Y, [], lambda model, batch: (-model(batch[0]).exp()).sqrt().flatten(1).sum(1), "a root"),
    ],
)
def test_no_step_is_charged(tmp_path, labels, overrides, loss, message):
    rows = torch.utils.data.TensorDataset(X[:, None], labels)
    with pytest.raises(dptrain.DptrainError, match=message):
        dptrain.run([*BASE, *overrides, f"hydra.run.dir={tmp_path}/run"], nn.Linear(4, 2), rows, loss)
    lines = [line for file in tmp_path.rglob("ledger*") for line in file.read_text().splitlines()]
    assert {json.loads(line).get("release") for line in lines} <= {"count", "survey"}


def test_units_that_all_fail_are_refused_with_their_error(tmp_path):
    def loss(model, batch):
        if batch[0].min() > 50:  # only on the real rows
            raise ValueError("out of range")
        return model(batch[0]).sum(1)

    rows = torch.utils.data.TensorDataset(X[:8] + 100)
    with pytest.raises(dptrain.DptrainError, match=r"learn nothing: a unit failed .* out of range"):
        dptrain.run([*BASE, f"hydra.run.dir={tmp_path}/run"], nn.Linear(4, 2), rows, loss)


def test_a_constant_loss_is_noted_but_not_in_the_folder():
    problem = built(nn.Sequential(nn.Linear(4, 2), nn.Threshold(1e3, 0))).problem
    assert problem.console_findings == [ZeroGradients()]
    assert ZeroGradients() not in problem.findings


def test_people_with_one_row_each_make_no_task(tmp_path):
    rows = [{"x": x, "label": y, "who": f"p{at}"} for at, (x, y) in enumerate(zip(X, Y, strict=True))]
    overrides = [
        "objective=meta",
        "dataset.user=who",
        "dataset.classes=2",
        "dataset.test_share=0",
        f"hydra.run.dir={tmp_path}/run",
    ]
    with pytest.raises(dptrain.DptrainError, match="a task needs two rows"):
        dptrain.run([*BASE, *overrides], nn.Linear(4, 2), rows)


def test_one_unit_that_adds_something_is_enough():
    built(nn.Linear(4, 2), torch.cat([WITH_NAN[:-1], X[-1:]]))


def test_a_flat_start_that_noise_would_leave_is_allowed_and_kept():
    module = nn.Sequential(nn.Linear(4, 3, bias=False), nn.Linear(3, 2, bias=False))
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    assert not flat_weights(built(module)).any()


class Notes(nn.Linear):
    """Scales its weights, and all later inputs, by any outlier that it has seen."""

    peak = 1.0

    def forward(self, x):
        if (largest := x.abs().max().item()) > 100:
            self.peak = largest
            self.weight.data.mul_(-largest)
        return super().forward(x * self.peak)


def test_the_unit_that_is_tried_reaches_no_other():
    sums = []
    for inputs in (X[1:], torch.cat([1e3 * X[:1], X[1:]])):
        torch.manual_seed(0)
        overrides = "dataset.size=16", "train.batch_size=16", "clip.norm=0.01"
        trainer = built(Notes(4, 2), inputs, *overrides, targets=Y[-len(inputs) :], noise=False)
        sums.append(16 * trainer.private_step.take())
    assert 0 < (sums[0] - sums[1]).norm() <= 0.01001


def test_a_dataset_with_some_such_items_has_a_note():
    rows = list(zip(torch.cat([X[:13], WITH_NAN[13:]]), Y, strict=True))
    config = config_of("dataset=custom")
    reader = ItemReader.from_first_item(rows[0], Request(config.dataset, config.model, Classification()))
    (finding,) = scan(rows, "the Dataset", reader, 1, no_progress).findings
    assert isinstance(finding, NotFiniteItems) and finding.place.endswith("item 13") and finding.count == 3
