"""A shape or a type that one unit would decide is refused, and ordinary data that resembles it is not."""

import datetime

import clinic
import numpy as np
import pandas
import pytest
from torch import nn

import dptrain
from dptrain.data.items import prepadded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
USUAL = [3 + row % 5 for row in range(60)]
LINEAR = ["dataset.classes=2", "model=linear"]


def padded_to_the_longest(rows, filler=0, left=False):
    def padded(row):
        gap = np.full((max(map(len, rows)) - len(row), *row.shape[1:]), filler, row.dtype)
        return np.concatenate([gap, row] if left else [row, gap])

    return np.stack(list(map(padded, rows)))


def tokens(length):
    return np.arange(1, length + 1)


def signal(length):
    return np.arange(1.0, 1 + 3 * length).reshape(length, 3)


PADDINGS = {
    "tokens": lambda lengths: padded_to_the_longest(list(map(tokens, lengths))),
    "on the left": lambda lengths: padded_to_the_longest(list(map(tokens, lengths)), left=True),
    "steps by channels": lambda lengths: padded_to_the_longest(list(map(signal, lengths))),
    "channels by steps": lambda lengths: padded_to_the_longest(list(map(signal, lengths))).swapaxes(1, 2),
    "with NaN": lambda lengths: padded_to_the_longest(list(map(signal, lengths)), np.nan),
    "ending in the filler": lambda lengths: padded_to_the_longest([np.r_[tokens(n), 0] for n in lengths]),
    "with a token": lambda lengths: padded_to_the_longest([tokens(n) % 3 for n in lengths]),
}


@pytest.mark.parametrize("padding", PADDINGS.values(), ids=PADDINGS)
def test_padding_is_found_where_one_unit_set_its_length(padding):
    assert prepadded.objections([(padding([*USUAL, 20]), None)], "x")
    assert not prepadded.objections([(padding([*USUAL, 20, 20]), None)], "x")
    assert prepadded.objections([(padding([*USUAL, 20, 20]), np.r_[np.arange(61), 60])], "x")


def test_so_it_is_where_all_the_others_are_equally_long_or_only_just_shorter():
    assert prepadded.objections([(PADDINGS["tokens"]([9] * 60 + [23]), None)], "x")
    assert prepadded.objections([(PADDINGS["tokens"]([*USUAL, 8]), None)], "x")


def ordinary_features():
    dice, once = np.random.default_rng(0), np.arange(300) == 17
    dense = dice.normal(size=(300, 6))
    sex = pandas.get_dummies(np.where(once, "Other", dice.choice(["F", "M"], 300)), drop_first=True)
    wards = np.c_[dense, pandas.get_dummies(np.where(once, "z", dice.choice(list("abcd"), 300)))]
    images = np.pad(dice.integers(1, 255, (300, 6, 6), np.uint8), ((0, 0), (4, 4), (4, 4)))
    images[17] = 255
    return {
        "a flag that is set once": np.c_[dense, once],
        "the same, first": np.c_[once, dense],
        "dummies": np.c_[dense, sex],
        "scaled dummies": (wards - wards.mean(0)) / wards.std(0),
        "counts": np.c_[dice.poisson(0.3, (300, 30)), once],
        "one-hot labels": np.eye(6, dtype=int)[np.where(once, 5, dice.integers(0, 5, 300))],
        "centred images and a white one": images,
    }


@pytest.mark.parametrize("name", ordinary_features())
def test_a_column_that_one_row_fills_is_not_taken_for_padding(name):
    assert not prepadded.objections([(ordinary_features()[name], None)], "x")


@pytest.mark.parametrize("form", ["items", "arrays"])
@pytest.mark.parametrize("padding", ["tokens", "steps by channels"])
@pytest.mark.parametrize("side", ["training", "test"])
def test_a_run_is_refused_whichever_side_the_longest_row_is_on(taped, tmp_path, form, padding, side):
    lengths = [19, *USUAL] if side == "training" else [*USUAL, 19]
    x, y = PADDINGS[padding](lengths), np.arange(61) % 2
    x = x * np.arange(1, 62).reshape(-1, *[1] * (x.ndim - 1))  # so that no row is on both sides
    np.savez(tmp_path / "a.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    items = list(zip(x, y, strict=True))
    with pytest.raises(dptrain.DptrainError, match="one longest row"):
        if form == "arrays":
            taped([*LINEAR, "dataset=arrays", f"dataset.path={tmp_path}/a.npz"])
        else:
            taped(LINEAR, dataset=(items[:40], items[40:]))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 2)

    def forward(self, input_ids, attention_mask):
        return self.words(input_ids).mean(1)


def summed(model, batch):
    return model(batch["input_ids"], None).sum(1)


def with_labels(texts, labels):
    return [
        {"input_ids": ids, "attention_mask": (ids > 0) * 1, "labels": each}
        for ids, each in zip(texts, labels, strict=True)
    ]


def test_targets_that_were_padded_to_the_longest_are_refused_too(taped):
    items = with_labels(np.ones((61, 4), int), PADDINGS["tokens"]([*USUAL, 19]))
    with pytest.raises(dptrain.DptrainError, match="one longest row"):
        taped([], model=Reader(), dataset=items, loss=summed)


def test_one_unit_does_not_decide_whether_a_part_is_cut_with_the_mask(taped):
    texts = PADDINGS["tokens"](USUAL)
    labels = texts % 2
    labels[0, -1] = 1
    with pytest.raises(dptrain.DptrainError, match="as long as the attention mask"):
        taped([], model=Reader(), dataset=with_labels(texts, labels), loss=summed)
    taped([], model=Reader(), dataset=with_labels(texts, texts % 2), loss=summed)


def flagged():
    return [
        {"id": row, "x": np.ones(4, np.float32) * row, "flag": np.bool_(row % 2), "label": row % 2}
        for row in range(60)
    ]


class Flagged(nn.Linear):
    def forward(self, x, flag=None):
        return super().forward(x)


@pytest.mark.parametrize("name", ["flag", "id", "label"])
def test_the_first_item_does_not_decide_which_parts_are_numbers(taped, name):
    items = [flagged()[0] | {name: "1"}, *flagged()[1:]]
    with pytest.raises(dptrain.DptrainError, match=rf"item 1 .* {name} is not text"):
        taped(["dataset.user=id"], model=Flagged(4, 2), dataset=items, loss=lambda m, b: m(b["x"]).sum(1))


def test_the_first_item_does_not_decide_the_order_of_the_parts(taped):
    items = [dict(reversed(flagged()[0].items())), *flagged()[1:]]
    with pytest.raises(dptrain.DptrainError, match=r"item 1 has its keys in another order"):
        taped(["dataset.user=id", "dataset.classes=2"], model=Flagged(4, 2), dataset=items)


def test_class_numbers_without_names_are_not_guessed_to_be_the_sorted_classes(tmp_path):
    class Named(list):
        classes = ("zebra", "ant")

    items = [(np.full(4, row / 600, np.float32), row % 2) for row in range(600)]
    dptrain.run([*clinic.FOLDER, "model=linear", f"hydra.run.dir={tmp_path}/run"], dataset=Named(items))
    with pytest.raises(dptrain.DptrainError, match=r"numbers as labels.*ant, zebra.*\n.*list of `classes`"):
        dptrain.load(tmp_path / "run").evaluate(items)


def visits():
    return pandas.DataFrame(clinic.visits()).drop(columns=["note", "seen", "dose"])


def in_parts(tmp_path, frames):
    for name, frame in frames.items():
        (tmp_path / "parts" / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(tmp_path / "parts" / name, index=False)
    return ["dataset=table", f"dataset.path={tmp_path}/parts", "dataset.label=outcome", "dataset.user=id"]


def test_one_part_does_not_decide_the_type_of_a_column_that_folders_name(taped, tmp_path):
    rows = visits()
    frames = {"year=2001/a.parquet": rows[1:], "year=2002/b.parquet": rows[:1].assign(year="2002")}
    with pytest.raises(dptrain.DptrainError, match=r"different types to the column 'year'"):
        taped(in_parts(tmp_path, frames))


@pytest.mark.parametrize("value", [datetime.date(2020, 1, 5), True])
def test_a_column_that_is_empty_in_a_part_needs_two_units_to_give_its_type(taped, tmp_path, value):
    rows = visits()
    filled = rows.assign(extra=value)

    def run(typed):
        frames = {"a.parquet": filled[typed], "b.parquet": rows[~typed].assign(extra=None)}
        return taped(in_parts(tmp_path, frames | {"no rows.parquet": filled[:0]}))

    assert b'"extra"' in run(rows.index < 400)[1]["preprocessing.json"]
    filled.loc[:2, "id"] = rows.loc[:2, "id"] = rows["id"][0]
    with pytest.raises(dptrain.DptrainError, match="'extra'"):
        run(rows["id"] == rows["id"][0])
