"""scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak 1998)."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dptrain.data.readers.benchmark import TAKES_GIVEN_ROWS, Benchmark, LabelledImages, read_new
from dptrain.data.source import Request
from dptrain.data.survey import Unsurveyed

__all__ = ["TAKES_GIVEN_ROWS", "read", "read_new"]

DIGITS = Benchmark(list("0123456789"), mean=[0.305], std=[0.376], white=16)
_FILE = "datasets/data/digits.csv.gz"  # within scikit-learn


def read(request: Request) -> Unsurveyed:
    """The 8x8 digits, with every fifth image in the test set."""
    rows = _rows()
    images = rows[:, :-1].astype(np.uint8).reshape(-1, 1, 8, 8)
    digits = LabelledImages(images, labels=rows[:, -1].astype(np.int64))
    is_test = np.arange(len(rows)) % 5 == 0
    return DIGITS.source(request, digits.take(~is_test), digits.take(is_test))


def _rows() -> np.ndarray:
    """[1797, 65]: each image's pixels, then its label."""
    # Importing scikit-learn is far slower than reading its file, so it is imported only if that has moved.
    package = find_spec("sklearn")
    if package and package.origin:
        file = Path(package.origin).parent / _FILE
        if file.is_file():
            return np.loadtxt(file, delimiter=",")
    from sklearn.datasets import load_digits

    return np.column_stack(load_digits(return_X_y=True))
