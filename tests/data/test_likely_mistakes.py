"""Layouts and slips that could be misread without a word."""

import numpy as np
import openpyxl
import pytest
import torch
from own_data import dense, encoded, findings_of, read, read_new, settings, told, write
from PIL import Image
from torch.utils.data import Subset, TensorDataset, random_split

from dptrain.errors import DptrainError
from dptrain.findings.about_cells import CategoriesDeclaredTwice, UnfamiliarColumn
from dptrain.findings.about_rows import UnusedArrays

ROWS = [["kind", "share", "y"], *(["ab"[row % 2], f"{row + 7}%", row % 2] for row in range(60))]


def table(path, **keys):
    return settings("table", path, label="y", test_share=0, **keys)


def images(root, *folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for row in range(2):
            Image.new("L", (4, 4), 2 * number + row).save(root / folder / f"{row}.png")
    return root


@pytest.mark.parametrize(
    "splits",
    [("Training", "Testing"), ("training_set", "test_set"), ("seg_train", "seg_test"), ("train", "dev")],
)
def test_split_folders_are_not_classes(tmp_path, splits):
    root = images(tmp_path, *(f"{split}/{name}" for split in splits for name in "ab"))
    encoding, train, test = encoded(settings("image_folder", root))
    assert (encoding.outputs, len(train), len(test)) == (["a", "b"], 4, 4)


def test_classes_may_be_named_like_splits(tmp_path):
    names = ["blood_test", "bullet_train", "car"]
    with pytest.raises(DptrainError, match=r"dataset\.classes"):
        read(settings("image_folder", images(tmp_path, *names)))
    assert read(settings("image_folder", tmp_path, classes=names, test_share=0)).units == 6


def test_unused_arrays_are_named(tmp_path):
    x, y = np.zeros((8, 2)), np.arange(8) % 2
    np.savez(tmp_path / "a.npz", x=x, y=y, x_test=x + 1, y_test=y, X_val=x)
    (unused,) = findings_of(UnusedArrays, read(settings("arrays", tmp_path / "a.npz")))
    assert unused.names == ("X_val",)


def test_a_subset_keeps_its_people_and_a_random_split_is_refused():
    whole = TensorDataset(torch.arange(40.0)[:, None], torch.arange(40) % 2)
    whole.person = torch.arange(40) // 4
    parts = random_split(whole, [30, 10], torch.Generator().manual_seed(0))
    with pytest.raises(DptrainError, match="Give the whole Dataset"):
        read(settings("custom", user="row"), parts)
    source = read(settings("custom", user="person", test_share=0), Subset(whole, range(2, 32)))
    train, _ = source.encode(source.fit(None))
    pairs = set(zip((dense(train.inputs)[:, 0] // 4).tolist(), train.users.tolist(), strict=True))
    assert len(pairs) == len({first for first, _ in pairs}) == source.units
    with pytest.raises(DptrainError, match="also in the training data"):
        read(settings("custom", user="person"), parts)


def test_a_percentage_in_a_sheet_reads_as_in_its_csv(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(ROWS[0])
    for at, (kind, share, label) in enumerate(ROWS[1:], 2):
        book.active.append([kind, int(share[:-1]) / 100, label])
        book.active.cell(at, 2).number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    config = table(write(tmp_path / "a.csv", ROWS))
    encoding, train, _ = encoded(config)
    new = read_new(config, encoding, tmp_path / "a.xlsx").rows
    assert torch.equal(dense(new.inputs), dense(train.inputs))


def test_new_rows_with_other_codes_or_units_are_noted(tmp_path):
    config = table(write(tmp_path / "a.csv", ROWS))
    encoding = encoded(config)[0]
    assert not read_new(config, encoding, tmp_path / "a.csv").findings
    other = write(tmp_path / "b.csv", [["kind", "share"], ["first", 700], ["second", 900]])
    unfamiliar = findings_of(UnfamiliarColumn, read_new(config, encoding, other))
    assert [finding.name for finding in unfamiliar] == ["kind", "share"]


def test_subtotals_and_merged_categories_are_noted(tmp_path):
    path = write(tmp_path / "a.csv", [*ROWS[:9], ["Subtotal", "", 1], *ROWS[9:]])
    source = read(table(path, categories={"kind": ["a", "A", "b"]}))
    assert "line 10 looks like a subtotal" in told(source)
    assert CategoriesDeclaredTwice("kind") in source.findings
