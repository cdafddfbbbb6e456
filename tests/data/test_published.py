"""The built-in image datasets, read from files in their published formats."""

import gzip
import os
import pickle
import struct
import tarfile

import numpy as np
import own_data
import pytest
import torch
from support import config_of

from dptrain.data.readers import idx, locate
from dptrain.data.rows import INPUT, TARGET
from dptrain.errors import DptrainError

PIXELS = np.random.default_rng(0).integers(256, size=(6, 3072), dtype=np.uint8)


def read(kind, *overrides):
    return own_data.read(config_of(f"dataset={kind}", *overrides))


def write_idx(folder, ending=""):
    folder.mkdir(parents=True, exist_ok=True)
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 6, 28, 28) + PIXELS[:, :784].tobytes()
        for name, data in {
            "images-idx3": images,
            "labels-idx1": struct.pack(">2I", 0x801, 6) + bytes(range(6)),
        }.items():
            (folder / f"{part}-{name}-ubyte{ending}").write_bytes(gzip.compress(data) if ending else data)


@pytest.mark.parametrize(("place", "ending"), [("", ""), ("", ".gz"), ("MNIST/raw", ".gz")])
def test_idx_files(tmp_path, place, ending):
    write_idx(tmp_path / place, ending)
    batch = read("mnist", f"dataset.path={tmp_path}").train.take(torch.tensor([4]))
    assert batch[TARGET].tolist() == [4]
    np.testing.assert_allclose(batch[INPUT].flatten(), (PIXELS[4, :784] / 255 - 0.1307) / 0.3081, atol=1e-5)


@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("kept", [0, 3, 100, -1])
def test_a_truncated_idx_file_is_named(tmp_path, ending, kept):
    write_idx(tmp_path, ending)
    file = tmp_path / f"t10k-images-idx3-ubyte{ending}"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(DptrainError, match=f"{file.name} is truncated"):
        read("mnist", f"dataset.path={tmp_path}")


def test_the_cache_then_a_download_and_offline_says_what_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(locate, "_reachable", lambda url: False)
    with pytest.raises(DptrainError, match=rf"Put train-images-idx3-ubyte.* in {tmp_path}/dptrain/mnist"):
        read("mnist")
    monkeypatch.setattr(locate, "_reachable", lambda url: True)
    monkeypatch.setattr(idx, "_download", lambda name, folder: write_idx(folder / name / "raw"))
    assert read("mnist").units == 6
    monkeypatch.setattr(idx, "_download", lambda *_: pytest.fail("downloaded twice"))
    assert read("mnist").units == 6
    with pytest.raises(DptrainError, match="does not hold"):
        read("mnist", f"dataset.path={tmp_path}")


def write_cifar(folder, classes, binary):
    folder.mkdir()
    labels = [0, 1, 2, 3, 4, classes - 1]
    if classes == 10:
        names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
        labels_key = "labels"
        label_bytes = [[label] for label in labels]
    else:
        names = ["train", "test"]
        labels_key = "fine_labels"
        label_bytes = [[0, label] for label in labels]  # the coarse label comes first
    for name in names:
        if binary:
            records = np.hstack([np.array(label_bytes, np.uint8), PIXELS])
            (folder / f"{name}.bin").write_bytes(records.tobytes())
        else:
            (folder / name).write_bytes(pickle.dumps({"data": PIXELS, labels_key: labels}, protocol=2))


@pytest.mark.parametrize(
    ("classes", "file", "key"),
    [
        (10, "batches.meta", "label_names"),
        (10, "batches.meta.txt", None),
        (100, "meta", "fine_label_names"),
        (100, "fine_label_names.txt", None),
    ],
)
def test_cifar_classes_have_their_published_names(tmp_path, classes, file, key):
    write_cifar(tmp_path / "files", classes, binary=key is None)
    names = [f"thing_{number}" for number in range(classes)]
    contents = "\n".join(names).encode() if key is None else pickle.dumps({key: names}, protocol=2)
    (tmp_path / "files" / file).write_bytes(contents)
    assert read(f"cifar{classes}", f"dataset.path={tmp_path / 'files'}").encoding.outputs == names


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("binary", [False, True])
def test_cifar_unpacked_and_archived(tmp_path, classes, binary):
    write_cifar(tmp_path / "files", classes, binary)
    archive = tmp_path / f"cifar-{classes}-python.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(tmp_path / "files", "cifar")
    for path in (tmp_path / "files", archive, tmp_path):
        source = read(f"cifar{classes}", f"dataset.path={path}")
        assert source.units == (30 if classes == 10 else 6)
        assert source.test.targets.tolist() == [0, 1, 2, 3, 4, classes - 1]
        assert np.array_equal(source.test.inputs.values.flatten(1), PIXELS)
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(DptrainError, match="truncated"):
        read(f"cifar{classes}", f"dataset.path={archive}")


def test_a_cifar_pickle_runs_no_code(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_cifar(tmp_path / "files", 100, binary=False)
    (tmp_path / "files/train").write_bytes(pickle.dumps(Call()))
    with pytest.raises(DptrainError, match="mkdir"):
        read("cifar100", f"dataset.path={tmp_path / 'files'}")
    assert not (tmp_path / "made").exists()


def test_tuning_tests_on_training_rows():
    source = read("digits", "dataset.test_share=0.25")
    assert len(source.train) + len(source.test) == len(read("digits").train)
    assert 300 < len(source.test) < 420


def test_new_rows_with_several_labels_each_are_not_read_as_one_long_list(tmp_path):
    np.savez(tmp_path / "new.npz", x=np.zeros((4, 8, 8)), y=np.ones((4, 10), int))
    with pytest.raises(DptrainError, match=r"new\.npz.*label"):
        own_data.read_new(config_of("dataset=digits"), read("digits").encoding, tmp_path / "new.npz", True)
