"""MNIST and Fashion-MNIST, in the IDX files that they are published as."""

import gzip
import math
import struct
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from dptrain.data.readers.benchmark import TAKES_GIVEN_ROWS, Benchmark, LabelledImages, read_new
from dptrain.data.readers.locate import Published, locate
from dptrain.data.source import Request
from dptrain.data.survey import Unsurveyed
from dptrain.errors import DptrainError, brief

__all__ = ["TAKES_GIVEN_ROWS", "read", "read_new"]

_CLOTHES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
BENCHMARKS = {
    "mnist": Benchmark(list("0123456789"), mean=[0.1307], std=[0.3081]),
    "fashion_mnist": Benchmark(_CLOTHES, mean=[0.2860], std=[0.3530]),
}
_TRAIN_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte")
_TEST_FILES = ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_FILES = _TRAIN_FILES + _TEST_FILES
_GZIP_START = b"\x1f\x8b"
_UNSIGNED_BYTES = 0x800  # an IDX file starts with the code of its type, plus its number of axes


def read(request: Request) -> Unsurveyed:
    """The published training and test sets."""
    folder = locate(_published(request.dataset.kind), request.dataset.path)
    train = _labelled(folder, *_TRAIN_FILES)
    test = _labelled(folder, *_TEST_FILES)
    if train.images.shape[1:] != test.images.shape[1:]:
        raise DptrainError(f"{folder}: the training and test images differ in size")
    return BENCHMARKS[request.dataset.kind].source(request, train, test)


def _published(kind: str) -> Published:
    if kind == "fashion_mnist":
        return Published(
            name=kind,
            files=f"{', '.join(_FILES)} (gzipped or not; Debian has them as dataset-fashion-mnist)",
            found_in=_has_files,
            url="http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
            download=partial(_download, "FashionMNIST"),
            subfolders=["raw", "FashionMNIST/raw"],
            system=Path("/usr/share/datasets/fashion-mnist"),
        )
    return Published(
        name=kind,
        files=f"{', '.join(_FILES)} (gzipped or not)",
        found_in=_has_files,
        url="https://ossci-datasets.s3.amazonaws.com",
        download=partial(_download, "MNIST"),
        subfolders=["raw", "MNIST/raw"],
    )


def _has_files(folder: Path) -> bool:
    return all(_find(folder, name) for name in _FILES)


def _download(name: str, folder: Path) -> None:
    from torchvision import datasets

    getattr(datasets, name)(folder, download=True)


def _find(folder: Path, name: str) -> Path | None:
    spellings = [name, name.replace("-idx", ".idx"), f"{name}.gz"]  # some unpackers turn the dash into a dot
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _labelled(folder: Path, images_name: str, labels_name: str) -> LabelledImages:
    images = _array(folder, images_name, axes=3)
    labels = _array(folder, labels_name, axes=1)
    if len(images) != len(labels) or len(labels) == 0:
        raise DptrainError(
            f"{folder}: {images_name} has {len(images)} images and {labels_name} {len(labels)} labels"
        )
    if labels.max() > 9:
        raise DptrainError(f"{folder}: {labels_name} has a label above 9")
    return LabelledImages(images[:, None], labels)


def _array(folder: Path, name: str, axes: int) -> np.ndarray:
    path = _find(folder, name)
    assert path is not None
    try:
        data = path.read_bytes()
        if data.startswith(_GZIP_START):
            data = gzip.decompress(data)
        magic, *shape = struct.unpack_from(f">{1 + axes}I", data)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise DptrainError(f"{path} is truncated or damaged ({brief(error)})") from error
    if magic != _UNSIGNED_BYTES + axes:
        raise DptrainError(f"{path} is not an IDX file of {axes}-dimensional bytes")
    values = np.frombuffer(data, np.uint8, offset=4 * (1 + axes))
    if len(values) != math.prod(shape):
        raise DptrainError(
            f"{path} is truncated or damaged: it has {len(values):,} of {math.prod(shape):,} values"
        )
    return values.reshape(shape)
