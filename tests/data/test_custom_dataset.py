import io
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from own_data import dense, read, read_new, settings, told
from PIL import Image
from torch.utils.data import Subset, TensorDataset, random_split
from torchvision import transforms
from torchvision.datasets import ImageFolder

from dptrain.errors import DptrainError

X, Y = torch.arange(200.0).view(100, 2), torch.arange(100) % 3


def source(data, **keys):
    return read(settings("custom", **keys), data)


def for_own_model(**keys):
    config = settings("custom", **keys)
    config.model.kind = "custom"
    return config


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
    made = read(for_own_model(test_share=0), TensorDataset(X.long(), Y))
    assert dense(made.train.inputs).dtype == torch.int64 and made.encoding.tokens == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(X[0], 0), (X[:2], 1)], r"item 1 is float32 \[2, 2\].*\n.*pad or resize"),
        ([(X[0], 0), (X[1], 0.5), (X[2], 1.5)], "item 1: the label .* is not a class.*objective=regression"),
        ([(X[0], 0), {"x": X[1]}], "item 1 is not like the first training item"),
        ([X[0], X[1]], "item 0: the label is missing"),
        ([([1.0, 10**400], 0), (X[1], 1)], "item 0 .*too large"),
        (iter([]), "__len__"),
        ((X, Y), "TensorDataset"),
    ],
)
def test_a_bad_item_is_named(data, message):
    with pytest.raises(DptrainError, match=message):
        source(data, test_share=0)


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


def halves(whole):
    return random_split(whole, [0.8, 0.2])


def hugging_face(start=0):
    datasets = pytest.importorskip("datasets", reason="needs the dev extra")
    return datasets.Dataset.from_dict({"x": (X + start).tolist(), "label": Y.tolist()})


SPLIT_BY_POSITION = {
    "random_split": lambda: halves(TensorDataset(X, Y)),
    "of a Subset": lambda: halves(Subset(TensorDataset(X, Y), range(90))),
    "opened twice": lambda: (Subset(Jittered(X), range(80)), Subset(Jittered(X), range(80, 100))),
    "one part": lambda: halves(TensorDataset(X, Y))[0],
    "one part beside other rows": lambda: (halves(TensorDataset(X, Y))[0], TensorDataset(X + 1, Y)),
    "train_test_split": lambda: hugging_face().train_test_split(0.2),
    "with a format": lambda: hugging_face().train_test_split(0.2).with_format("torch"),
    "one part of train_test_split": lambda: hugging_face().train_test_split(0.2)["train"],
}
SOUND = {
    "a range": lambda: Subset(TensorDataset(X, Y), range(80)),
    "a whole shuffle": lambda: Subset(TensorDataset(X, Y), torch.randperm(100)),
    "two Datasets": lambda: (TensorDataset(X, Y), TensorDataset(X + 1, Y)),
    "a range of each": lambda: tuple(Subset(TensorDataset(X + at, Y), range(50)) for at in (0, 1)),
    "two of Hugging Face": lambda: {"train": hugging_face().shuffle(), "test": hugging_face(1)},
    "a filter": lambda: hugging_face().filter(lambda row: row["x"][0] % 5),
}


@pytest.mark.parametrize("data", SPLIT_BY_POSITION.values(), ids=SPLIT_BY_POSITION)
def test_a_split_by_position_is_refused(data):
    with pytest.raises(DptrainError, match=r"by position.*\nGive the whole Dataset.*dataset\.test_share"):
        source(data())


@pytest.mark.parametrize("data", SOUND.values(), ids=SOUND)
def test_other_parts_and_pairs_are_read(data):
    made = source(data())
    assert len(made.train) >= 50 and len(made.test)


def test_a_split_by_position_is_the_users_own_where_test_rows_are_public():
    config = settings("custom")
    config.privacy.scope = "training"
    made = read(config, halves(TensorDataset(X, Y)))
    assert (len(made.train), len(made.test)) == (80, 20)


def with_attribute(name, values):
    data = TensorDataset(X, Y)
    setattr(data, name, values)
    return data


def with_key(name, values):
    return [{"x": x, "label": y, name: value} for x, y, value in zip(X, Y, values, strict=True)]


@pytest.mark.parametrize(
    "data",
    [
        with_attribute("patient_id", torch.arange(100) // 5),
        with_attribute("patient_id", pd.Series(np.arange(100) // 5, index=range(100, 200))),
        Subset(with_attribute("patient_id", [f"P{row // 5}" for row in range(100)]), range(100)),
        with_key("patient_id", [f"P{row // 5}" for row in range(100)]),
        with_key("patient_id", torch.arange(100) // 5),
    ],
    ids=["tensor", "pandas", "Subset", "text key", "tensor key"],
)
def test_ids_that_repeat_must_be_answered_for(data):
    with pytest.raises(DptrainError, match=r"dataset\.user=patient_id .* dataset\.user=row"):
        read(for_own_model(), data)
    for user, units in (("patient_id", 20), ("row", 100)):
        assert read(for_own_model(user=user, test_share=0), data).units == units


def test_a_numbered_id_is_asked_about_before_it_is_taken_for_a_second_input():
    data = with_key("patient_id", [row // 5 for row in range(100)])
    with pytest.raises(DptrainError, match=r"dataset\.user"):
        source(data)
    with pytest.raises(DptrainError, match=r"dataset\.user=patient_id"):
        source(data, drop="patient_id")
    assert source(data, user="patient_id", test_share=0).units == 20


@pytest.mark.parametrize("make", [with_attribute, with_key])
def test_what_is_no_person_or_does_not_repeat_is_not_asked_about(make):
    for name, values in (("patient_id", range(100)), ("targets", Y.tolist()), ("age", [40, 50] * 50)):
        assert read(for_own_model(test_share=0), make(name, list(values))).units == 100
    assert read(for_own_model(test_share=0, user="row"), make("row", [1, 2, 3, 4] * 25)).units == 4


@pytest.mark.parametrize("count", [8, 40])
def test_a_few_items_of_many_lengths_are_found_to_vary_under_a_runs_noise(count):
    rows = [(torch.ones(1 + row % 7), row % 2) for row in range(count)]
    made = read(for_own_model(classes=["2"], test_share=0), rows, multiplier=10.0)
    assert made.encoding.input_shape == [-1] and made.units == count


def test_one_item_of_another_length_never_changes_the_saved_shape():
    alike, config = [(torch.ones(4), row % 2) for row in range(20)], for_own_model(test_share=0)
    config.dataset.classes, rows = ["2"], [*alike, (torch.ones(9), 0)]
    assert read(config, alike, multiplier=10.0).encoding.input_shape == [4]
    with pytest.raises(DptrainError, match=r"item 20 has length 9, not 4.*dataset\.pad"):
        read(config, rows, multiplier=10.0)
    made = read(config, alike * 20 + rows, multiplier=3.0)
    assert made.encoding.input_shape == [4] and "item 420 is left out" in told(made)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    pixels = np.random.default_rng(0).integers(256, size=(600, 4, 4), dtype=np.uint8)
    for row, picture in enumerate(pixels):
        folder = root / "ab"[row >= 250]
        folder.mkdir(exist_ok=True)
        Image.fromarray(picture).save(folder / f"{row:03}.png")
    return root


FLIPPED = [transforms.RandomHorizontalFlip(), transforms.ToTensor()]


@pytest.mark.parametrize(
    ("options", "keys", "is_sampled"),
    [
        ({}, {}, True),
        ({}, {"objective": "regression"}, True),
        ({"target_transform": lambda label: 1 - label}, {}, False),
        ({"transform": transforms.Compose([*FLIPPED, transforms.Lambda(torch.neg)])}, {}, False),
        ({"transform": transforms.ToTensor()}, {}, False),
        ({}, {"user": "owner"}, False),
    ],
)
def test_only_a_sample_is_opened_of_torchvisions_random_images(
    pictures, monkeypatch, options, keys, is_sampled
):
    data = ImageFolder(pictures, **{"transform": transforms.Compose(FLIPPED)} | options)
    if "user" in keys:
        data.owner = np.arange(600) // 2
    labels = [label for _, label in data][1:]
    opened = []
    monkeypatch.setattr(Image, "open", lambda *given, real=Image.open: opened.append(1) or real(*given))
    made = source(Subset(data, range(1, 600)), test_share=0, workers=0, **keys)
    assert (len(opened) < 200) if is_sampled else (len(opened) > 599)
    assert made.train.targets.flatten().tolist() == labels
    assert made.encoding.input_shape == [3, 4, 4]


def test_the_first_images_shape_is_not_saved_unless_those_after_it_agree(pictures, tmp_path):
    """The others of the sample are not the same ones once an item has been added."""
    data = ImageFolder(pictures, transforms.Compose(FLIPPED))
    Image.new("L", (5, 5)).save(tmp_path / "odd.png")
    data.samples[::4] = [(str(tmp_path / "odd.png"), label) for _, label in data.samples[::4]]
    with pytest.raises(DptrainError, match=r"item 1 is float32 \[3, 4, 4\]"):
        source(data, test_share=0, workers=0)


def test_test_images_that_are_copies_are_refused_although_few_images_are_opened(pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "copy")
    train = ImageFolder(pictures, transforms.Compose(FLIPPED))
    test = ImageFolder(tmp_path / "copy", transforms.Compose(FLIPPED[1:]))
    test.samples = test.samples[1::3]
    with pytest.raises(DptrainError, match="the test set is the training data"):
        source((train, test))


def test_a_file_that_is_cut_short_is_found_although_few_images_would_be_opened(pictures, tmp_path):
    data = ImageFolder(pictures, transforms.Compose(FLIPPED))
    path, label = data.samples[301]
    (tmp_path / "short.png").write_bytes(Path(path).read_bytes()[:40])
    data.samples[301] = str(tmp_path / "short.png"), label
    with pytest.raises(DptrainError, match="item 301 cannot be read"):
        source(data, test_share=0, workers=0)
