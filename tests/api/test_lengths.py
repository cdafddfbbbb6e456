"""Rows of different lengths. What happens to a row depends on that row and on public settings alone."""

import json
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from per_example import assert_exact, assert_nothing_spent, noiseless_sum, reference_sum
from torch import nn

import dptrain
from dptrain.data.rows import Rows
from dptrain.gradients.checks import chunk_size
from dptrain.gradients.cutting import Cutter

BOUND = 0.05
PADDED = ("dataset.pad={0:0}", "dataset.lengths=[4,8]")


class IgnoresPadding(nn.Module):
    """It averages over every position, so padding changes its output."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = nn.Embedding(9, 6), nn.Linear(6, 2)

    def forward(self, ids):
        return self.head(self.table(ids).mean(1))


def sequences(lengths):
    generator = torch.Generator().manual_seed(0)
    ids = [torch.randint(1, 9, (length,), generator=generator) for length in lengths]
    return [(each, int(row % 10 == 1)) for row, each in enumerate(ids)]  # most gradients point one way


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def on_the_ladder(ids):
    length = 4 if len(ids) <= 4 else -(-len(ids) // 8) * 8
    return F.pad(ids, (0, length - len(ids)))


class Owned(list):
    def __init__(self, units):
        super().__init__(item for items in units for item in items)
        self.owner = [number for number, items in enumerate(units) for _ in items]


@pytest.mark.parametrize("extra", ["seed=0", "train.chunk_size=2", "dataset.memory_gb=0"])
def test_a_step_equals_one_pass_for_each_unpadded_row(tmp_path, extra):
    assert_exact(tmp_path, IgnoresPadding(), sequences([1, 5, 3, 5, 40, 3, 3, 9, 2]), cross_entropy, extra)


@pytest.mark.parametrize("extra", ["seed=0", "dataset.memory_gb=0"])
def test_padding_takes_each_row_to_its_own_rung(tmp_path, extra):
    def padded(model, batch):
        return cross_entropy(model, (on_the_ladder(batch[0][0])[None], batch[1]))

    assert_exact(tmp_path, IgnoresPadding(), sequences([1, 4, 5, 8, 9, 17, 3]), padded, *PADDED, extra)


@pytest.mark.parametrize("chunk", ["null", 1, 3, 5])
def test_a_persons_rows_of_any_lengths_are_averaged_and_then_clipped(tmp_path, chunk):
    lengths = [[3], [3, 3], [2, 5], [5, 2], [4, 4], [2, 3, 2, 7, 3, 2], [6, 6, 6, 6, 6, 1]]
    units, model = [sequences(each) for each in lengths], IgnoresPadding()
    overrides = "dataset.user=owner", f"train.chunk_size={chunk}"
    found, _ = noiseless_sum(tmp_path, model, Owned(units), *overrides, units=len(units), bound=BOUND)
    torch.testing.assert_close(found, reference_sum(model, units, cross_entropy, BOUND), rtol=1e-4, atol=1e-6)


def moved_by_one_row(tmp_path, others, *overrides):
    rows = [*sequences(others), (torch.full((60,), 3), 1)]
    whole, less = (
        noiseless_sum(tmp_path, IgnoresPadding(), each, *overrides, bound=BOUND)[0]
        for each in (rows, rows[:-1])
    )
    return float((whole - less).norm())


@pytest.mark.parametrize("overrides", [(), PADDED, ("train.engine=loop",), ("dataset.memory_gb=0", *PADDED)])
@pytest.mark.parametrize("others", [[3] * 30, [2, 3, 5] * 10], ids=["alike", "varied"])
def test_one_long_row_moves_the_sum_by_the_bound_at_most(tmp_path, others, overrides):
    """Among rows that are alike, it is also what makes the lengths vary at all."""
    assert 0.99 * BOUND < moved_by_one_row(tmp_path, others, *overrides) <= 1.001 * BOUND


def test_padding_to_the_longest_row_would_be_caught(tmp_path, monkeypatch):
    def padded_together(self, rows):
        each = [self.take(row[None]) for row in rows]
        inputs = nn.utils.rnn.pad_sequence([batch["input"][0] for batch in each], batch_first=True)
        yield torch.arange(len(rows)), {"input": inputs, "target": torch.cat([b["target"] for b in each])}

    monkeypatch.setattr(Rows, "batches", padded_together)
    monkeypatch.setattr(Cutter, "chunks", lambda self, step, lengths: [step])
    assert moved_by_one_row(tmp_path, [3] * 30) > 5 * BOUND


def test_a_person_is_divided_into_parts_whoever_shares_the_chunk(tmp_path):
    """This loss mixes a batch's rows only on real data, where the check before training cannot see it."""

    def loss(model, batch):
        rare = (batch[0] == 8).sum() > 3 * len(batch[0])
        return cross_entropy(model, batch) * torch.where(rare, batch[1].sum() * 5.0 - 2, 1.0)

    eights = torch.full((4,), 8)
    others, added = [[(eights, 0), (eights, 1)] for _ in range(10)], [(eights[:2], 0), (eights[:3], 0)]
    whole, less = (
        noiseless_sum(
            tmp_path,
            IgnoresPadding(),
            Owned(units),
            "dataset.user=owner",
            loss=loss,
            units=len(units),
            bound=BOUND,
        )[0]
        for units in ([added, *others], others)
    )
    assert (whole - less).norm() <= 1.001 * BOUND


def test_a_row_that_makes_lengths_vary_changes_how_nobody_else_is_run(tmp_path, monkeypatch):
    """That row changes the chunk size. The check before training has too few rows to see this loss mix."""

    def four_hardest(model, batch):
        losses = cross_entropy(model, batch)
        return losses * (losses >= losses.topk(min(4, len(losses)))[0][-1]) * 1000

    monkeypatch.setattr(chunk_size, "_CPU_BYTES", 1 << 18)
    monkeypatch.setattr(chunk_size, "_CPU_BYTES_A_TENSOR", 0)
    items = [(ids, row % 2) for row, (ids, _) in enumerate(sequences([400] * 1200))]
    others = [items[start : start + 40] for start in range(0, len(items), 40)]
    options = {"loss": four_hardest, "bound": BOUND}
    whole, less = (
        noiseless_sum(
            tmp_path, IgnoresPadding(), Owned(units), "dataset.user=owner", units=len(units), **options
        )[0]
        for units in ([*others, sequences([401])], others)
    )
    assert (whole - less).norm() <= 1.001 * BOUND


def test_rows_whose_length_is_random_train(tmp_path):
    class Cropped(list):
        def __getitem__(self, row):
            return torch.full((int(torch.randint(1, 6, ())),), 1 + row), row % 2

    found, _ = noiseless_sum(tmp_path, IgnoresPadding(), Cropped(range(8)))
    units = [
        [(torch.tensor([1 + row]), row % 2)] for row in range(8)
    ]  # a mean of equal tokens is one of them
    torch.testing.assert_close(found, reference_sum(IgnoresPadding(), units, cross_entropy))


@pytest.mark.parametrize("padding", [(), PADDED])
def test_predict_pads_as_the_run_did_and_no_length_is_saved(tmp_path, padding):
    model, rows = IgnoresPadding(), sequences([37, *[2, 3, 5, 11] * 6])
    overrides = ["noise.multiplier=1", "train.steps=2", "dataset.classes=2", *padding]
    summary = dptrain.run([*overrides, f"hydra.run.dir={tmp_path}/run"], model, rows)
    new = [ids for ids, _ in sequences([7, 1, 50, 7, 4])]
    scores = dptrain.load(summary["run_dir"], model=IgnoresPadding()).predict(new)
    expected = [model((on_the_ladder(ids) if padding else ids)[None]).softmax(1)[0, 1].item() for ids in new]
    assert scores["p_1"].tolist() == pytest.approx(expected, abs=1e-6)
    saved = Path(summary["run_dir"], "preprocessing.json").read_text()
    assert json.loads(saved)["input_shape"] == [-1] and not re.search(r"\b37\b", saved)
    assert "whether their lengths vary" in Path(summary["run_dir"], "privacy.md").read_text()


def test_a_row_too_short_for_the_model_is_named_before_anything_is_spent(tmp_path):
    class Windows(IgnoresPadding):
        def forward(self, ids):
            return self.head(F.avg_pool1d(self.table(ids).mT, 3).mean(2))

    with pytest.raises(dptrain.DptrainError, match="fails on the training Dataset, item 2"):
        noiseless_sum(tmp_path, Windows(), sequences([5, 9, 2, 4]))
    assert_nothing_spent(tmp_path / "run0")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset.pad={ids:0}"], "ids is not one of the items' sequences"),
        (["dataset.pad=0"], "gives a number for each part"),
        (["dataset.lengths=[8]"], "does nothing without dataset.pad"),
        (["train.augmentations=2"], "train.augmentations"),
        (["objective=meta"], "one input of one shape"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, overrides, message):
    with pytest.raises(dptrain.DptrainError, match=message):
        noiseless_sum(tmp_path, IgnoresPadding(), sequences([2, 3, 4]), *overrides)
