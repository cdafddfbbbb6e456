import io
import random

import numpy as np
import pytest
import torch
from own_data import dense, read, read_new, request, settings
from PIL import Image
from torch.utils.data import TensorDataset

from dptrain.data.readers.custom import from_datasets
from dptrain.errors import DptrainError

X, Y = torch.arange(200.0).view(100, 2), torch.arange(100) % 3


def source(data, **keys):
    return from_datasets(request(settings("custom", **keys)), data)


class Jittered(TensorDataset):
    def __getitem__(self, row):
        return X[row] + torch.rand(2), Y[row]


def test_a_target_gives_training_and_new_rows(tmp_path):
    code = """import numpy
def load():
    rows = [(numpy.full(2, i), "ba"[i % 2]) for i in range(6)]
    return rows[:4], rows[4:]
"""
    (tmp_path / "mine.py").write_text(code)
    config = settings("custom", target=f"{tmp_path}/mine.py:load")
    made = read(config)
    assert made.encoding.outputs == ["a", "b"] and made.train.targets.tolist() == [1, 0, 1, 0]
    new = read_new(config, made.encoding, config.dataset.target, labelled=True).rows
    assert dense(new.inputs).tolist() == [[4, 4], [5, 5]] and new.targets.tolist() == [1, 0]


def test_the_split_follows_content_not_position():
    first = source(TensorDataset(X, Y))
    second = source(TensorDataset(X.flip(0), Y.flip(0)), memory_gb=0)
    assert 10 < len(first.test) < 35
    assert torch.equal(dense(first.test.inputs), dense(second.test.inputs).flip(0))
    assert torch.equal(first.test.targets, dense(first.test.inputs)[:, 0].long() // 2 % 3)


def test_people_are_grouped_and_kept_on_one_side():
    data = TensorDataset(X, Y)
    data.owner = torch.arange(100) // 5
    made = source(data, user="owner")
    assert len(made.test) and torch.bincount(made.train.users).tolist() == [5] * made.units
    with pytest.raises(DptrainError, match="item 0: this person"):
        source((data, data), user="owner")


def test_random_items_stay_random_and_are_not_split():
    with pytest.raises(DptrainError, match="random"):
        source(Jittered(X))
    inputs = source(Jittered(X), test_share=0).train.inputs
    assert not torch.equal(dense(inputs), dense(inputs))


def test_tokens_pass_unchanged_and_their_maximum_is_not_saved():
    config = settings("custom", test_share=0)
    config.model.kind = "custom"
    made = from_datasets(request(config), TensorDataset(X.long(), Y))
    assert dense(made.train.inputs).dtype == torch.int64 and made.encoding.tokens == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(X[0], 0), (X[:2], 1)], r"item 1 is float32 \[2, 2\].*\n.*pad or resize"),
        ([(X[0], 0), (X[1], 0.5)], "item 1: the label .* is not a class.*objective=regression"),
        ([(X[0], 0), {"x": X[1]}], "item 1 is not like the first training item"),
        ([X[0], X[1]], "item 0: the label is missing"),
        ([([1.0, 10**400], 0), (X[1], 1)], "item 0 .*too large"),
        (iter([]), "__len__"),
        ((X, Y), "TensorDataset"),
    ],
)
def test_a_bad_item_is_named(data, message):
    with pytest.raises(DptrainError, match=message):
        source(data)


def test_a_function_that_shuffles_gives_the_same_rows_in_every_process(tmp_path):
    (tmp_path / "own.py").write_text(
        "import random, numpy, torch\n"
        "def load():\n"
        "    x = torch.randperm(9) + torch.tensor(random.random() + numpy.random.rand(9))\n"
        "    return torch.utils.data.TensorDataset(x, torch.arange(9) % 2)\n"
    )
    config, draws = settings("custom", target=f"{tmp_path / 'own.py'}:load", test_share=0), set()
    first = dense(read(config).train.inputs)
    for _ in range(2):
        assert torch.equal(dense(read(config).train.inputs), first)
        draws |= {torch.rand(1).item(), np.random.rand(), random.random()}
    assert len(draws) == 6  # the public seed does not outlive the call


@pytest.mark.parametrize("damaged", [0, 2])
def test_an_image_that_fails_only_when_its_pixels_are_read_is_named(damaged):
    file = io.BytesIO()
    Image.effect_noise((32, 32), 64).save(file, "png")
    contents = [file.getvalue()[: 200 if row == damaged else None] for row in range(4)]
    with pytest.raises(DptrainError, match=f"item {damaged} .*truncated"):
        source([(Image.open(io.BytesIO(each)), row % 2) for row, each in enumerate(contents)])


@pytest.mark.parametrize("position", ["0", "1"])
def test_the_input_or_the_label_of_a_pair_is_never_taken_for_its_person(position):
    with pytest.raises(DptrainError, match=rf"dataset\.user={position}"):
        source(TensorDataset(X, Y), user=position, test_share=0)
