"""Text as hashed n-gram features. There is no vocabulary, so nothing is learned from the texts."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from torch import Tensor

from dptrain.devices import send
from dptrain.observer import Progress

DEFAULT_FEATURES = 4096
NORM = 4.0  # of each row: well above the 1 that multiplies the bias, so that the weights get most of the clip
_BLOCK = 4096
# Scripts without spaces give a token a character.
_TOKEN = re.compile(
    r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+|\S"
)
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class SparseRows:
    """Inputs kept as their non-zero entries on the CPU, and widened on the device a batch at a time."""

    matrix: sparse.csr_matrix
    device: torch.device | None = None

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def take(self, rows: Tensor) -> Tensor:
        device, taken = self.device or torch.device("cpu"), self.matrix[rows.numpy()].tocoo()
        places = torch.from_numpy(taken.row.astype(np.int64) * taken.shape[1] + taken.col)
        values = send(torch.from_numpy(taken.data), device)
        flat = values.new_zeros(taken.shape[0] * taken.shape[1])
        return flat.scatter_(0, send(places, device), values).view(taken.shape)

    def to(self, device: torch.device) -> "SparseRows":
        return replace(self, device=device)


def grams(text: str) -> set[str]:
    """Words, pairs of words, the starts of long words, and the shapes of numbers."""
    words = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    return {
        *words,
        *(f"{first} {second}" for first, second in pairwise(words)),
        *(f"{word[:5]}\t" for word in words if len(word) > 3),
        *(_DIGIT.sub("0", word) + "\n" for word in words if word[0].isdigit()),
    }


def hashed(texts: list[str], features: int, progress: Progress) -> SparseRows:
    hasher = FeatureHasher(features, input_type="string", dtype=np.float32)
    starts = range(0, len(texts), _BLOCK)
    blocks = [
        hasher.transform(map(grams, texts[start : start + _BLOCK]))
        for start in progress(starts, "Hashing text", len(starts))
    ]
    matrix = sparse.vstack(blocks, format="csr")
    norms = np.sqrt(np.asarray(matrix.power(2).sum(axis=1)).ravel()).clip(min=1)
    matrix.data *= np.repeat(NORM / norms, np.diff(matrix.indptr))
    return SparseRows(matrix)
