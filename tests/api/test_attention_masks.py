"""Items that a tokenizer padded are read as if it had not, so the longest row decides nothing."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from per_example import noiseless_sum, reference_sum
from torch import nn

import dptrain
from dptrain.data.items.unpadding import unpadded

LENGTHS = [3, 1, 37, 5, 2, 8, 4, 4, 6, 7]
FILLERS = {"labels": -100, "tags": 9}  # and 0 for any other part
QUICK = ["noise.multiplier=1", "train.steps=1", "dataset.classes=2"]


class IgnoresMask(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = nn.Embedding(9, 4), nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask=None):
        return self.head(self.table(input_ids).mean(1))


class Tagger(IgnoresMask):
    def forward(self, input_ids, attention_mask=None):
        states = self.table(input_ids)
        return self.head(states + states.mean(1, keepdim=True))


def text(length, prefix=""):
    ids = [1 + (length + at * at) % 8 for at in range(length)]
    return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": [1] * length}


def texts():
    return [text(length) | {"label": row % 2} for row, length in enumerate(LENGTHS)]


def padded(rows, left=False):
    """Each list padded to the longest of its name, as a tokenizer or a collator does."""

    def filled(name, value):
        if not isinstance(value, list):
            return value
        filler = [FILLERS.get(name, 0)] * (max(len(row[name]) for row in rows) - len(value))
        return filler + value if left else value + filler

    return [{name: filled(name, value) for name, value in row.items()} for row in rows]


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch["input_ids"]), batch["label"], reduction="none")


def assert_step(tmp_path, model, given, plain, reference_loss, *overrides, loss=None):
    """A step on the `given` items is the one that plain PyTorch takes on the `plain` ones."""
    found, _ = noiseless_sum(tmp_path, model, given, *overrides, loss=loss)
    torch.testing.assert_close(found, reference_sum(model, [[row] for row in plain], reference_loss))


@pytest.mark.parametrize(
    ("left", "override"),
    [(False, "seed=0"), (True, "dataset.memory_gb=0"), (False, "dataset.drop=attention_mask")],
)
def test_a_step_is_that_of_the_unpadded_items(tmp_path, left, override):
    assert_step(tmp_path, IgnoresMask(), padded(texts(), left), texts(), cross_entropy, override)


@pytest.mark.parametrize("form", [None, "torch"])
def test_so_it_is_for_a_hugging_face_dataset(tmp_path, form):
    datasets = pytest.importorskip("datasets", reason="needs the dev extra")
    rows = datasets.Dataset.from_list(padded(texts())).with_format(form)
    assert_step(tmp_path, IgnoresMask(), rows, texts(), cross_entropy)


@pytest.mark.parametrize(("left", "name"), [(False, "labels"), (True, "labels"), (False, "tags")])
def test_a_label_for_each_token_is_cut_with_its_text(tmp_path, left, name):
    def loss(model, batch):
        return F.cross_entropy(model(batch["input_ids"])[0], batch[name][0])

    # The last token has no label, as a separator has none.
    rows = [text(length + 1) | {name: [*(at % 2 for at in range(length)), -100]} for length in LENGTHS]
    overrides = "objective=tokens", f"dataset.label={name}"
    assert_step(tmp_path, Tagger(), padded(rows, left), rows, loss, *overrides)


def test_a_target_text_that_was_padded_apart_is_cut_to_its_own_length(tmp_path):
    def loss(model, batch):
        return model(batch["input_ids"])[:, 0] * batch["labels"].float().mean(1)

    rows = [text(length) | {"labels": [1 + row] * (10 - row)} for row, length in enumerate(LENGTHS)]
    assert_step(tmp_path, IgnoresMask(), padded(rows), rows, loss, loss=loss)


@pytest.mark.parametrize("memory", [4, 0])
def test_parts_that_are_as_long_as_the_padded_text_by_chance_keep_all_their_values(tmp_path, memory):
    def loss(model, batch):
        scale = batch["labels"].float().sum(1) + batch["features"].sum(1)
        return model(batch["input_ids"])[:, 0] * scale

    lengths = [(7, 8), (3, 6), (8, 2), (2, 5), (5, 5), (4, 7)]
    rows = [
        text(source) | {"labels": list(range(1, target + 1)), "features": [at / 8 for at in range(8)]}
        for source, target in lengths
    ]
    assert_step(tmp_path, IgnoresMask(), padded(rows), rows, loss, f"dataset.memory_gb={memory}", loss=loss)


def test_such_a_part_stays_whole_in_a_single_row_that_is_scored(tmp_path):
    class WithFeatures(IgnoresMask):
        def forward(self, input_ids, attention_mask, features):
            return super().forward(input_ids) + features @ torch.arange(74.0).view(37, 2) / 1000

    rows = [row | {"features": [at / 37 for at in range(37)]} for row in [*texts(), text(36) | {"label": 0}]]
    model = WithFeatures()
    summary = dptrain.run([*QUICK, f"hydra.run.dir={tmp_path}/run"], model, padded(rows))
    trained = dptrain.load(summary["run_dir"], model=WithFeatures())
    expected = model(torch.tensor([rows[-1]["input_ids"]]), None, torch.tensor([rows[-1]["features"]]))
    scored = trained.predict(padded(rows)[-1:])["p_1"].item()
    assert scored == pytest.approx(expected.softmax(1)[0, 1].item(), abs=1e-6)


def test_dataset_pad_then_pads_each_row_to_its_own_rung(tmp_path):
    def loss(model, batch):
        ids = batch["input_ids"]
        return cross_entropy(model, batch | {"input_ids": F.pad(ids, (0, -ids.shape[1] % 4))})

    overrides = "dataset.pad={input_ids:0,attention_mask:0}", "dataset.lengths=[4]"
    assert_step(tmp_path, IgnoresMask(), padded(texts(), left=True), texts(), loss, *overrides)


SEVERAL_PARTS = {
    "a decoder's mask": lambda n: text(n) | text(38 - n, "decoder_") | {"labels": [5] * (38 - n)},
    "a decoder's ids": lambda n: text(n) | {"decoder_input_ids": [2] * (38 - n), "labels": [5] * (38 - n)},
    "two texts": lambda n: text(n, "chosen_") | text(38 - n, "rejected_") | {"rejected_tags": [1] * (38 - n)},
    "a global mask": lambda n: text(n) | {"global_attention_mask": [1] + [0] * (n - 1)},
    "audio": lambda n: {"input_values": [0.5] * n, "attention_mask": [1] * n, "vector": [1.0, 0.0, 0.0]},
    "a second copy": lambda n: text(n) | {"original_input_ids": [3] * n},
}


@pytest.mark.parametrize("row", SEVERAL_PARTS.values(), ids=SEVERAL_PARTS)
def test_each_part_is_cut_by_its_own_mask(row):
    rows = list(map(row, LENGTHS))
    for plain, given in zip(rows, padded(rows), strict=True):
        cut, _ = unpadded({name: torch.tensor(value) for name, value in given.items()}, given)
        assert {name: tensor.tolist() for name, tensor in cut.items()} == plain


def test_no_length_is_saved_and_predict_takes_the_padding_off_too(tmp_path):
    model = IgnoresMask()
    summary = dptrain.run([*QUICK, f"hydra.run.dir={tmp_path}/run"], model, padded(texts()))
    saved = json.loads(Path(summary["run_dir"], "preprocessing.json").read_text())
    assert [spec["shape"] for spec in saved["details"]["items"]["specs"]] == [[None], [None]]
    trained, new = dptrain.load(summary["run_dir"], model=IgnoresMask()), [text(2), text(50), text(9)]
    expected = [model(torch.tensor([row["input_ids"]])).softmax(1)[0, 1].item() for row in new]
    for rows in (new, padded(new), padded(new, left=True)):
        assert trained.predict(rows)["p_1"].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_model_of_one_length_gets_it_from_dataset_pad(tmp_path):
    class Positions(IgnoresMask):
        def forward(self, input_ids, attention_mask):
            return self.head((self.table(input_ids) * torch.arange(37.0)[:, None]).mean(1))

    rows, fixed = padded(texts()), ("dataset.pad={input_ids:0,attention_mask:0}", "dataset.lengths=[37]")
    with pytest.raises(dptrain.DptrainError, match="any length must do"):
        noiseless_sum(tmp_path, Positions(), rows)

    def loss(model, batch):
        return F.cross_entropy(model(batch["input_ids"], None), batch["label"])

    assert_step(tmp_path, Positions(), rows, rows, loss, *fixed)
