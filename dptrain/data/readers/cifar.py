"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009): the Python or the binary version, unpacked or as the archive."""

import io
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.data.readers.benchmark import TAKES_GIVEN_ROWS, Benchmark, LabelledImages, read_new
from dptrain.data.readers.locate import Published, locate
from dptrain.data.source import Request
from dptrain.data.survey import Unsurveyed
from dptrain.errors import DptrainError, brief

__all__ = ["TAKES_GIVEN_ROWS", "read", "read_new"]

_IMAGE_BYTES = 3 * 32 * 32
_ALLOWED_IN_PICKLES = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}


@dataclass(frozen=True)
class _Cifar:
    """What differs between the two datasets."""

    classes: int
    mean: list[float]
    std: list[float]
    subfolders: list[str]
    train_batches: list[str]  # the Python version's files; the binary version's names add ".bin"
    test_batch: str
    # In the Python version.
    labels_key: str
    names_pickle: str
    names_key: str
    # In the binary version.
    label_bytes: int  # before each image; the last of them is the class
    names_text: str


_DATASETS = {
    "cifar10": _Cifar(
        classes=10,
        mean=[0.4914, 0.4822, 0.4465],
        std=[0.247, 0.2435, 0.2616],
        subfolders=["cifar-10-batches-py", "cifar-10-batches-bin"],
        train_batches=[f"data_batch_{number}" for number in range(1, 6)],
        test_batch="test_batch",
        labels_key="labels",
        names_pickle="batches.meta",
        names_key="label_names",
        label_bytes=1,
        names_text="batches.meta.txt",
    ),
    "cifar100": _Cifar(
        classes=100,
        mean=[0.5071, 0.4865, 0.4409],
        std=[0.2673, 0.2564, 0.2762],
        subfolders=["cifar-100-python", "cifar-100-binary"],
        train_batches=["train"],
        test_batch="test",
        labels_key="fine_labels",
        names_pickle="meta",
        names_key="fine_label_names",
        label_bytes=2,
        names_text="fine_label_names.txt",
    ),
}


def read(request: Request) -> Unsurveyed:
    """The published training and test sets."""
    cifar = _DATASETS[request.dataset.kind]
    place = locate(_published(cifar), request.dataset.path)
    files = _contents(_archive(place, cifar) or place, cifar)
    batches = [_batch(files, name, cifar, place) for name in cifar.train_batches]
    train = LabelledImages(
        np.concatenate([batch.images for batch in batches]),
        np.concatenate([batch.labels for batch in batches]),
    )
    test = _batch(files, cifar.test_batch, cifar, place)
    benchmark = Benchmark(_class_names(files, cifar, place), cifar.mean, cifar.std)
    return benchmark.source(request, train, test)


def _published(cifar: _Cifar) -> Published:
    return Published(
        name=f"cifar{cifar.classes}",
        files=f"cifar-{cifar.classes}-python.tar.gz or cifar-{cifar.classes}-binary.tar.gz (unpacked or not)",
        found_in=lambda place: _is_unpacked(place, cifar) or _archive(place, cifar) is not None,
        url="https://www.cs.toronto.edu",
        download=partial(_download, cifar.classes),
        subfolders=cifar.subfolders,
    )


def _download(classes: int, folder: Path) -> None:
    from torchvision import datasets

    getattr(datasets, f"CIFAR{classes}")(folder, download=True)


def _is_unpacked(folder: Path, cifar: _Cifar) -> bool:
    return (folder / cifar.test_batch).is_file() or (folder / f"{cifar.test_batch}.bin").is_file()


def _archive(place: Path, cifar: _Cifar) -> Path | None:
    """The archive to read: `place` itself, or one in that folder if the files are not unpacked there."""
    if place.is_file():
        return place
    if _is_unpacked(place, cifar):
        return None
    return min(place.glob(f"cifar-{cifar.classes}-*.tar*"), default=None)


def _contents(place: Path, cifar: _Cifar) -> dict[str, bytes]:
    """The dataset's files in a folder or an archive, by name."""
    batches = [*cifar.train_batches, cifar.test_batch]
    wanted = {*batches, *(f"{name}.bin" for name in batches), cifar.names_pickle, cifar.names_text}
    try:
        if place.is_dir():
            return {name: (place / name).read_bytes() for name in wanted if (place / name).is_file()}
        files = {}
        with tarfile.open(place) as archive:
            for member in archive:
                name = Path(member.name).name
                if member.isfile() and name in wanted and (file := archive.extractfile(member)):
                    files[name] = file.read()
        return files
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise DptrainError(f"{place} is truncated or damaged ({brief(error)})") from error


def _batch(files: dict[str, bytes], name: str, cifar: _Cifar, place: Path) -> LabelledImages:
    if name not in files and f"{name}.bin" not in files:
        raise DptrainError(f"{place} lacks {name}")
    try:
        if name in files:
            batch = _unpickled(files[name])
            pixels = np.asarray(batch["data"], np.uint8)
            labels = np.array(batch[cifar.labels_key])
        else:
            record_bytes = cifar.label_bytes + _IMAGE_BYTES
            records = np.frombuffer(files[f"{name}.bin"], np.uint8).reshape(-1, record_bytes)
            pixels = records[:, cifar.label_bytes :]
            labels = records[:, cifar.label_bytes - 1]
        if not 0 <= labels.min() <= labels.max() < cifar.classes:
            raise ValueError("a label is out of range")
        return LabelledImages(pixels.reshape(len(labels), 3, 32, 32), labels)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DptrainError(f"{place}: {name} is truncated or damaged ({brief(error)})") from error


def _class_names(files: dict[str, bytes], cifar: _Cifar, place: Path) -> list[str]:
    try:
        if cifar.names_pickle in files:
            names = _unpickled(files[cifar.names_pickle])[cifar.names_key]
        elif cifar.names_text in files:
            names = files[cifar.names_text].decode().split()
        else:
            names = range(cifar.classes)
        return [str(names[number]) for number in range(cifar.classes)]
    except Exception as error:
        raise DptrainError(f"{place}: the list of class names is damaged ({brief(error)})") from error


def _unpickled(data: bytes) -> Any:
    return _ArraysOnly(io.BytesIO(data), encoding="latin1").load()


class _ArraysOnly(pickle.Unpickler):
    """An unpickler for CIFAR's Python version. It builds arrays and plain values, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        renamed = module.replace("numpy.core", "numpy._core")  # as NumPy 2 calls it
        if (renamed, name) not in _ALLOWED_IN_PICKLES:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(renamed if hasattr(np, "_core") else module, name)
