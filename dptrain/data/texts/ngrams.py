"""Text as hashed n-gram features. There is no vocabulary, so nothing is learned from the texts."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from torch import Tensor

from dptrain.observer import Progress
from dptrain.privacy.transfer import send

DEFAULT_FEATURES = 4096
# The L2 norm of each row. It is well above the bias's constant input of 1, so that the weights' gradient gets
# most of the clip bound.
NORM = 4.0
_BLOCK = 4096
# In scripts written without spaces (Thai, Japanese, Chinese), each character is a token, with its marks.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
LETTER = rf"[^\W{UNSPACED}]"  # or digit, of any other script
_TOKEN = re.compile(rf"[{UNSPACED}]|{LETTER}+|\S")
# Thai, Lao, Myanmar and Khmer. Their marks end a token, which would otherwise be a whole phrase.
_UNSPACED_WITH_MARKS = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_JOINERS = "\u200c\u200d"
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class SparseRows:
    """A Column stored as a sparse matrix on the CPU, and made dense on the device a batch at a time."""

    matrix: sparse.csr_matrix
    device: torch.device | None = None

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def take(self, rows: Tensor) -> Tensor:
        """Dense float32 [len(rows), features] on the device."""
        device = self.device or torch.device("cpu")
        taken = self.matrix[rows.numpy()].tocoo()
        places = torch.from_numpy(taken.row.astype(np.int64) * taken.shape[1] + taken.col)
        values = send(torch.from_numpy(taken.data), device)
        flat = values.new_zeros(taken.shape[0] * taken.shape[1])
        return flat.scatter_(0, send(places, device), values).view(taken.shape)

    def to(self, device: torch.device) -> "SparseRows":
        """The same column, building its batches on `device`. The matrix stays on the CPU."""
        return replace(self, device=device)


@cache
def token_with_marks() -> re.Pattern[str]:
    """As _TOKEN, but a word keeps its combining marks and joiners, which `re` does not count as letters."""
    characters = map(chr, chain(range(0x20000), range(0xE0100, 0xE01F0)))  # no other plane has any
    marks = "".join(character for character in characters if unicodedata.category(character)[0] == "M")
    within_word = _UNSPACED_WITH_MARKS.sub("", marks) + _JOINERS
    word = rf"{LETTER}+(?:[{within_word}]+{LETTER}*)*"
    return re.compile(rf"(?:[{UNSPACED}]|{word})[{marks}]*|\S")


def grams(text: str, marks: bool = True) -> set[str]:
    """The text's features: words, word pairs, the first five letters of long words, and digit patterns.

    Without `marks` a word ends at each combining mark, as it did in earlier releases. Saved runs depend on
    these exact strings. The tab and the line break keep a prefix or a pattern apart from an equal word.
    """
    token = token_with_marks() if marks and not text.isascii() else _TOKEN
    words = token.findall(unicodedata.normalize("NFKC", text).casefold())
    return {
        *words,
        *(f"{first} {second}" for first, second in pairwise(words)),
        *(f"{word[:5]}\t" for word in words if len(word) > 3),
        *(_DIGIT.sub("0", word) + "\n" for word in words if word[0].isdigit()),
    }


def hashed(
    texts: list[str], features: int, progress: Progress, marks: bool = True, norm: float = NORM
) -> SparseRows:
    """The texts as a Column [texts, features] of hashed n-grams, each non-zero row scaled to that norm."""
    hasher = FeatureHasher(features, input_type="string", dtype=np.float32)
    starts = range(0, len(texts), _BLOCK)
    blocks = [
        hasher.transform(grams(text, marks) for text in texts[start : start + _BLOCK])
        for start in progress(starts, "Hashing text", len(starts))
    ]
    matrix = sparse.vstack(blocks, format="csr")
    norms = np.sqrt(np.asarray(matrix.power(2).sum(axis=1)).ravel()).clip(min=1)
    matrix.data *= np.repeat(norm / norms, np.diff(matrix.indptr))
    return SparseRows(matrix)
