"""scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak 1998)."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dptrain.data.readers.benchmark import TAKES_GIVEN_ROWS, Benchmark, read_new
from dptrain.data.source import Request, Source
from dptrain.data.survey import Unsurveyed

__all__ = ["TAKES_GIVEN_ROWS", "read", "read_new"]

DIGITS = Benchmark(list("0123456789"), mean=[0.305], std=[0.376], white=16)
_FILE = "datasets/data/digits.csv.gz"  # within scikit-learn


def read(request: Request) -> Source | Unsurveyed:
    """The 8x8 digits, with every fifth image in the test set."""
    rows = _rows()
    images, labels = rows[:, :-1].astype(np.uint8).reshape(-1, 1, 8, 8), rows[:, -1].astype(np.int64)
    test = np.arange(len(labels)) % 5 == 0
    return DIGITS.source(request, (images[~test], labels[~test]), (images[test], labels[test]))


def _rows() -> np.ndarray:
    """[1797, 65]: each image's pixels, then its label."""
    # Importing scikit-learn is far slower than reading its file, so it is imported only if that has moved.
    package = find_spec("sklearn")
    if package and package.origin and (file := Path(package.origin).parent / _FILE).is_file():
        return np.loadtxt(file, delimiter=",")
    from sklearn.datasets import load_digits

    return np.column_stack(load_digits(return_X_y=True))
