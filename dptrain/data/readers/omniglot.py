"""dataset=omniglot: handwritten characters (Lake, Salakhutdinov and Tenenbaum 2015)."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.images import pictures
from dptrain.data.outputs import required_targets
from dptrain.data.readers import image_folder, npz
from dptrain.data.readers.locate import Published, locate
from dptrain.data.rows import Rows, Stored
from dptrain.data.source import EncodedSource, NewRows, Request
from dptrain.data.survey import Unsurveyed
from dptrain.errors import DptrainError, brief
from dptrain.findings.about_rows import AlphabetsChosen
from dptrain.observer import Progress

SIDE = 28
SOURCE = "https://github.com/brendenlake/omniglot/tree/master/python"
# The training and the test part, in order of preference.
SPLITS = (
    ("images_background", "images_evaluation"),
    ("images_background_small1", "images_background_small2"),
)
_DRAWING = re.compile(r"(?:^|/)([^/]+/character\d+)/[^/.][^/]*\.png$")


def read(request: Request) -> Unsurveyed:
    """The drawings at 28x28, split so that no test alphabet occurs in training. Each character is a class."""
    if not request.objective.tests_on_new_classes:
        raise DptrainError(
            "dataset=omniglot tests on classes that training never sees: it needs objective=meta"
        )
    training, testing = _parts(locate(PUBLISHED, request.dataset.path))
    train_labels, train_pixels = _drawings(training, set(), request.progress)
    # The minimal splits share two alphabets, which the test side leaves out.
    seen = {label.partition("/")[0] for label in train_labels}
    test_labels, test_pixels = _drawings(testing, seen, request.progress)
    outputs = sorted(set(train_labels)) + sorted(set(test_labels))
    numbers = {name: number for number, name in enumerate(outputs)}

    def as_rows(labels: list[str], pixels: Tensor) -> Rows:
        return Rows.of(Stored(pixels, _ink), torch.tensor([numbers[label] for label in labels]))

    encoding = Encoding([1, SIDE, SIDE], outputs, public=["the list of classes"])
    train = as_rows(train_labels, train_pixels)
    test = as_rows(test_labels, test_pixels)
    return Unsurveyed.without_questions(
        EncodedSource(train, test, encoding, [AlphabetsChosen(training, testing)])
    )


def read_new(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows:
    """The rows of image files, or of an .npz with x (0 to 255) and y: dark ink on white, of any size."""
    if path.suffix.lower() == ".npz":
        return _read_arrays(request, encoding, path, labelled)
    images = image_folder.read_new(request, encoding, path, labelled)
    brightness = images.rows.inputs.take(torch.arange(len(images.rows))) * pictures.STD + pictures.MEAN
    inputs = Stored((brightness * 255).round().byte(), _ink)
    return replace(images, rows=Rows.of(inputs, images.rows.targets if labelled else None))


def _ink(pixels: Tensor) -> Tensor:
    """The pixels as floats in which ink is 1 and paper is 0, like the padding of a convolution."""
    return 1 - pixels.float() / 255


def _shrunk(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC))[None]


def _parts(folder: Path) -> list[Path]:
    """The training and the test part, each a zip file or a folder; empty if there is no whole pair."""
    for names in SPLITS:
        places = [
            [path for path in (folder / f"{name}.zip", folder / name) if path.exists()] for name in names
        ]
        if all(places):
            return [paths[0] for paths in places]
    return []


def _download(folder: Path) -> None:
    from torchvision.datasets import Omniglot

    for background in (True, False):
        Omniglot(folder, background=background, download=True)


PUBLISHED = Published(
    "omniglot",
    f"images_background.zip and images_evaluation.zip, or the two images_background_small zips ({SOURCE})",
    found_in=lambda folder: bool(_parts(folder)),
    url="https://raw.githubusercontent.com/brendenlake/omniglot/master/python",
    download=_download,
    subfolders=("omniglot-py", "python"),  # torchvision's folder, and that of a clone
)


@contextmanager
def _files(path: Path) -> Iterator[tuple[list[str], Callable[[str], bytes]]]:
    """The names in a zip file or below a folder, and a way to read one."""
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*.png")]
        yield names, lambda name: (path / name).read_bytes()
    else:
        with zipfile.ZipFile(path) as archive:
            yield archive.namelist(), archive.read


def _drawings(path: Path, skipped: set[str], progress: Progress) -> tuple[list[str], Tensor]:
    """Each drawing's class, as Alphabet/character01, and its pixels, as uint8 [drawings, 1, 28, 28].

    The `skipped` alphabets are left out.
    """
    labels = []
    pixels = []
    name = ""  # of the file that is being read, for the message
    try:
        with _files(path) as (names, content):
            drawings = sorted((match[1], name) for name in names if (match := _DRAWING.search(name)))
            wanted = [(label, name) for label, name in drawings if label.partition("/")[0] not in skipped]
            for label, name in progress(wanted, f"Reading {path.name}", len(wanted)):
                labels.append(label)
                pixels.append(_shrunk(Image.open(io.BytesIO(content(name)), formats=["PNG"])))
    except Exception as error:  # zipfile and Pillow raise many types
        raise DptrainError(
            f"{path / name} cannot be read ({brief(error)}): fetch it again from {SOURCE}"
        ) from error
    if not labels:
        unseen = " of an alphabet that training lacks" if skipped else ""
        raise DptrainError(f"{path} holds no drawing{unseen}, as ALPHABET/character01/NAME.png")
    return labels, torch.from_numpy(np.stack(pixels))


def _read_arrays(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows:
    x, y = npz.new_rows(path, labelled, request.dataset.memory_gb)
    if x.ndim == 4 and x.shape[1] == 1:  # an axis for the one channel
        x = x[:, 0]
    if x.dtype != np.uint8 or x.ndim != 3 or not x.size:
        raise DptrainError(
            f"{path}: x must be uint8 [rows, height, width], dark on white, not {x.dtype} {x.shape}"
        )
    inputs = Stored(torch.from_numpy(np.stack([_shrunk(Image.fromarray(image)) for image in x])), _ink)
    if y is None:
        return NewRows(Rows.of(inputs))
    if y.size != len(x):
        raise DptrainError(f"{path}: y must hold one label a row")
    targets = required_targets(request.objective, npz.labels_of(y, path), encoding.outputs)
    return NewRows(Rows.of(inputs, targets))
