"""Omniglot's folders and archives, and the support sets that are read like them."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from meta_examples import configured, objective_of
from PIL import Image

from dptrain.data.readers import omniglot
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.objectives.meta.adapt import SupportLabels


def read(path):
    config = configured()
    config.dataset.kind = "omniglot"
    config.dataset.path = None if path is None else str(path)
    return omniglot.read(Request(config.dataset, config.model, objective_of(config))).under({})


def read_support(encoding, path, ways):
    """The classes of a support set, and its rows."""
    config = configured()
    labels = SupportLabels(ways=ways)
    request = Request(config.dataset, config.model, labels)
    rows = omniglot.read_new(request, replace(encoding, outputs=[]), path, True).rows
    return labels.classes, rows


def everything(inputs):
    return inputs.take(torch.arange(len(inputs)))


@pytest.fixture
def folder(tmp_path):
    state = np.random.RandomState(0)
    for part, alphabets in zip(omniglot.SPLITS[1], (["Greek", "Korean"], ["Greek", "Tagalog"]), strict=True):
        for path in (tmp_path / "data" / part / a / f"character0{n}" for a in alphabets for n in (1, 2)):
            path.mkdir(parents=True)
            for drawing in range(3):
                Image.fromarray(state.rand(105, 105) > 0.1).save(path / f"{drawing}.png")
    return tmp_path / "data"


def test_zips_read_like_folders_and_a_shared_alphabet_is_not_tested(folder, tmp_path, monkeypatch):
    for part in omniglot.SPLITS[1]:
        shutil.make_archive(str(tmp_path / "dptrain" / "omniglot" / part), "zip", folder, part)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    unpacked = read(folder)
    zipped = read(None)
    assert torch.equal(everything(unpacked.train.inputs), everything(zipped.train.inputs))
    tested = [zipped.encoding.outputs[number] for number in zipped.test.targets.unique()]
    assert tested == ["Tagalog/character01", "Tagalog/character02"]
    assert len(zipped.train) == 12
    assert everything(zipped.train.inputs).mean() == pytest.approx(0.1, abs=0.01)


def test_new_rows_are_encoded_like_test_rows(folder, tmp_path):
    source = read(folder)
    drawings = folder / omniglot.SPLITS[1][1] / "Tagalog"
    x = np.stack([np.asarray(Image.open(path).convert("L")) for path in sorted(drawings.rglob("*.png"))])
    np.savez(tmp_path / "new.npz", x=x, y=[9] * 3 + [10] * 3)
    for path, expected in ((drawings, ["character01", "character02"]), (tmp_path / "new.npz", ["9", "10"])):
        names, rows = read_support(source.encoding, path, ways=3)
        assert names == expected
        assert rows.targets.tolist() == [0, 0, 0, 1, 1, 1]
        assert torch.equal(everything(rows.inputs), everything(source.test.inputs))


def test_a_support_set_needs_two_classes_and_no_more_than_the_ways(folder, tmp_path):
    encoding = read(folder).encoding
    for labels in ([0, 0], [0, 1, 2]):
        np.savez(tmp_path / "new.npz", x=np.full((len(labels), 28, 28), 255, np.uint8), y=labels)
        with pytest.raises(DptrainError, match=r"takes 2$"):
            read_support(encoding, tmp_path / "new.npz", ways=2)


def test_missing_and_damaged_files_are_named(folder, tmp_path):
    with pytest.raises(DptrainError, match=r"does not hold images_background\.zip"):
        read(tmp_path)
    (folder / omniglot.SPLITS[1][0] / "Korean" / "character02" / "1.png").write_text("no")
    with pytest.raises(DptrainError, match=r"character02/1\.png cannot be read"):
        read(folder)


def test_the_minimal_splits():
    data = Path(os.environ.get("DPTRAIN_TEST_DATA", "absent")) / "omniglot"
    if not (data / "images_background_small1.zip").exists():
        pytest.skip("needs Omniglot's minimal splits in $DPTRAIN_TEST_DATA/omniglot")
    source = read(data)
    assert source.train.targets.bincount().tolist() == [20] * 136
    assert source.test.targets.bincount().tolist() == [0] * 136 + [20] * 106


@pytest.mark.parametrize("classes", [[1.0, 2.0], [0.5, 1.5]], ids=str)
def test_support_classes_that_are_floats_keep_their_spelling(folder, tmp_path, classes):
    np.savez(tmp_path / "new.npz", x=np.full((4, 28, 28), 255, np.uint8), y=classes * 2)
    names, rows = read_support(read(folder).encoding, tmp_path / "new.npz", ways=2)
    assert names == list(map(str, classes)) and rows.targets.tolist() == [0, 1, 0, 1]
