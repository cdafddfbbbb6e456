"""Text as hashed n-gram features. There is no vocabulary, so nothing is learned from the texts."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise

import numpy as np
import scipy
import torch
from torch import Tensor

from dptrain.data.on_disk import RaggedStore
from dptrain.data.rows import Ragged
from dptrain.data.texts.text_blocks import in_blocks
from dptrain.privacy.transfer import send
from dptrain.privacy.whole_numbers import joined_ranges

DEFAULT_FEATURES = 4096
# The L2 norm of each row. It is well above the bias's constant input of 1, so that the weights' gradient gets
# most of the clip bound.
NORM = 4.0
_GROUP = 8  # the entries that are stored and gathered as one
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
    """A Column of rows that are mostly zero, which are made dense a batch at a time.

    A row's entries are stored in groups, as int32 [2, _GROUP]: their columns, and the bits of their values.
    Its last group is filled up with copies of its last entry.
    """

    groups: Ragged
    width: int

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: Tensor) -> Tensor:
        """Dense float32 [len(rows), width] on the device."""
        counts = self.groups.lengths[rows]
        groups = self.groups.positions.take(joined_ranges(self.groups.starts[rows], counts))
        row_starts = (torch.arange(len(rows)) * self.width).repeat_interleave(counts)
        places = send(row_starts, groups.device)[:, None] + groups[:, 0]
        values = groups[:, 1].flatten().view(torch.float32)
        flat = values.new_zeros(len(rows) * self.width)
        return flat.scatter_(0, places.flatten(), values).view(len(rows), self.width)

    def only(self, rows: np.ndarray) -> "SparseRows":
        """The column of these rows, which may repeat."""
        return replace(self, groups=self.groups.only(torch.from_numpy(rows.astype(np.int64))))

    def to(self, device: torch.device) -> "SparseRows":
        """The same column, building its batches on `device`."""
        return replace(self, groups=self.groups.to(device))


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


def hashed(texts: Iterable[str], features: int, marks: bool = True, norm: float = NORM) -> SparseRows:
    """The texts as a Column [texts, features] of hashed n-grams, each non-zero row scaled to that norm."""
    from sklearn.feature_extraction import FeatureHasher  # slow, and most tables have no text

    hasher = FeatureHasher(features, input_type="string", dtype=np.float32)
    store = RaggedStore()
    store.append(np.empty((0, 2, _GROUP), np.int32), np.empty(0, np.int64))
    for block in in_blocks(texts, len):
        matrix = hasher.transform(grams(text, marks) for text in block)
        norms = np.sqrt(np.asarray(matrix.power(2).sum(axis=1)).ravel()).clip(min=1)
        matrix.data *= np.repeat(norm / norms, np.diff(matrix.indptr))
        store.append(*_in_groups(matrix))
    return SparseRows(store.column(), features)


def _in_groups(matrix: "scipy.sparse.csr_matrix") -> tuple[np.ndarray, np.ndarray]:
    """The groups of SparseRows for all the matrix's rows, and how many each row has."""
    counts = -(-np.diff(matrix.indptr) // _GROUP)
    owners = np.repeat(np.arange(len(counts)), counts)
    numbers_in_row = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    firsts = matrix.indptr[owners] + _GROUP * numbers_in_row
    entries = np.minimum(firsts[:, None] + np.arange(_GROUP), matrix.indptr[owners + 1, None] - 1)
    return np.stack(
        [matrix.indices[entries].astype(np.int32), matrix.data[entries].view(np.int32)], 1
    ), counts
