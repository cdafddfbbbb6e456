"""scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak 1998)."""

import numpy as np

from dptrain.data.readers.benchmark import TAKES_GIVEN_ROWS, Benchmark, read_new
from dptrain.data.source import Request, Source
from dptrain.data.survey import Unsurveyed

__all__ = ["TAKES_GIVEN_ROWS", "read", "read_new"]

DIGITS = Benchmark(list("0123456789"), mean=[0.305], std=[0.376], white=16)


def read(request: Request) -> Source | Unsurveyed:
    """The 8x8 digits, with every fifth image in the test set."""
    from sklearn.datasets import load_digits  # here, since scoring new rows does not need it

    digits = load_digits()
    images, labels = digits.images.astype(np.uint8)[:, None], digits.target
    test = np.arange(len(labels)) % 5 == 0
    return DIGITS.source(request, (images[~test], labels[~test]), (images[test], labels[test]))
