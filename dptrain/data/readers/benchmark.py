"""What the built-in image datasets share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dptrain.data.encoding import Encoding, Pixels, required
from dptrain.data.images.pixels import channels_first, stored_pixels
from dptrain.data.labels import Labels
from dptrain.data.outputs import required_targets
from dptrain.data.readers import npz
from dptrain.data.rows import Rows, Stored
from dptrain.data.source import EncodedSource, NewRows, Request
from dptrain.data.split import held_out
from dptrain.data.survey import Unsurveyed
from dptrain.errors import DptrainError
from dptrain.formats.given_rows import GivenRows

TAKES_GIVEN_ROWS = True


class LabelledImages(NamedTuple):
    """The training set or the test set of a benchmark."""

    images: np.ndarray  # uint8 [rows, channels, height, width]
    labels: np.ndarray  # [rows]: class numbers

    def take(self, chosen: np.ndarray) -> "LabelledImages":
        """The rows at which `chosen`, which is bool [rows], is true."""
        return LabelledImages(self.images[chosen], self.labels[chosen])


@dataclass(frozen=True)
class Benchmark:
    """A built-in image dataset's class names and pixel scale, on which `white` is the largest value.

    `mean` and `std` are the dataset's published constants, not estimates from the files given.
    """

    classes: Sequence[str]
    mean: Sequence[float]
    std: Sequence[float]
    white: int = 255

    def source(self, request: Request, train: LabelledImages, test: LabelledImages) -> Unsurveyed:
        """The published training and test sets as rows.

        With dataset.test_share, rows held out from the training set take the place of the test set.
        """
        outputs = request.objective.name_outputs(self._labels(request, train)).names
        share = request.dataset.test_share or 0.0
        if share:
            is_test = held_out((image.tobytes() for image in train.images), share)
            test = train.take(is_test)
            train = train.take(~is_test)
        encoding = Encoding(
            list(train.images.shape[1:]),
            outputs,
            public=["the class list", "the image size", "the published mean and deviation of the pixels"],
            pixels=Pixels(list(self.mean), list(self.std), self.white),
        )
        train_rows = self._rows(request, train, encoding)
        test_rows = self._rows(request, test, encoding)
        source = EncodedSource(train_rows, test_rows if len(test_rows) else None, encoding, held_out=share)
        return Unsurveyed.without_questions(source)  # a benchmark's shapes and classes are public

    def _labels(self, request: Request, side: LabelledImages) -> Labels:
        source = f"dataset={request.dataset.kind}"
        names = list(self.classes)
        return Labels(source, lambda row: f"{source}, row {row}", [(names, side.labels)], declared=names)

    def _rows(self, request: Request, side: LabelledImages, encoding: Encoding) -> Rows:
        targets = required_targets(request.objective, self._labels(request, side), encoding.outputs)
        return Rows.of(_inputs(side.images, encoding), targets)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """The rows of an .npz file or array of pixels on the dataset's own scale. Labels are names or numbers."""
    images, labels = npz.new_rows(path, labelled, request.dataset.memory_gb)
    images = channels_first(images)
    white = required(encoding.pixels).white
    if list(images.shape[1:]) != encoding.input_shape or images.dtype.kind not in "uif":
        raise DptrainError(
            f"{path} has rows shaped {list(images.shape[1:])}; the run takes pixels {encoding.input_shape}"
        )
    if not 0 <= images.min() <= images.max() <= white or not np.array_equal(images, images.round()):
        raise DptrainError(
            f"{path}: pixels must be whole numbers from 0 to {white}, as in the published files"
        )
    inputs = _inputs(images.astype(np.uint8), encoding)
    if labels is None:
        return NewRows(Rows.of(inputs))
    if labels.size != len(labels):
        raise DptrainError(f"{path} has {labels[0].size} labels a row, and this dataset takes one")
    values, codes = np.unique(labels.ravel(), return_inverse=True)
    names = [str(value) for value in values]
    if not set(names) <= set(encoding.outputs):
        by_number = {str(number): name for number, name in enumerate(encoding.outputs)}
        names = [by_number.get(name, name) for name in names]
    named = Labels(str(path), lambda row: f"{path}, row {row}", [(names, codes)])
    return NewRows(Rows.of(inputs, required_targets(request.objective, named, encoding.outputs)))


def _inputs(images: np.ndarray, encoding: Encoding) -> Stored:
    pixels = required(encoding.pixels)
    return stored_pixels(images, pixels.white, pixels.mean, pixels.std)
