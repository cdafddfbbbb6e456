"""A column of long texts, such as a corpus, whose letters are never all in memory at once.

The texts are told apart by their digests, so that none has to be kept at hand for a comparison.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from dptrain.formats.distinct import distinct_texts, text_buffers
from dptrain.scratch_file import ScratchFile

IN_MEMORY = 2**26  # the bytes up to which any column's texts are compared in memory
_LONG = 64  # the mean bytes of texts that take much more memory than their digests and positions do
_BYTES_AT_ONCE = 2**24
_DIGEST_BYTES = 16


class LongTexts:
    """Texts in a file. It stands in for a Shelved array of large_string."""

    type = pa.large_string()

    def __init__(self, chunks: Iterable[pa.Array]) -> None:
        self._letters = ScratchFile()
        all_ends = [np.zeros(1, np.int64)]
        for chunk in chunks:
            ends, letters = text_buffers(chunk)
            all_ends.append(ends[1:] - ends[0] + self._letters.size)
            self._letters.append(letters[ends[0] : ends[-1]].data)
        self._ends = np.concatenate(all_ends)
        self.nbytes = self._letters.size

    def __len__(self) -> int:
        return len(self._ends) - 1

    def read(self) -> pa.Array:
        """The array. Whoever keeps it also keeps in memory the parts of it that were touched."""
        letters = self._letters.mapped(0, self.nbytes) if self.nbytes else b""
        return pa.LargeStringArray.from_buffers(len(self), pa.py_buffer(self._ends), pa.py_buffer(letters))

    def filter(self, is_kept: np.ndarray) -> "LongTexts":
        """The texts for which bool [texts] is true."""
        if is_kept.all():
            return self
        return LongTexts(self.read()[part].filter(is_kept[part]) for part in self._parts())

    def digests(self) -> Iterator[pa.Array]:
        """Chunks of large_binary, with a digest of each text."""
        for part in self._parts():
            ends, letters = text_buffers(self.read()[part])
            texts = (letters.data[start:end] for start, end in pairwise(ends.tolist()))
            digests = [hashlib.blake2b(text, digest_size=_DIGEST_BYTES).digest() for text in texts]
            yield pa.array(digests, pa.large_binary())

    def _parts(self) -> Iterator[slice]:
        starts = np.flatnonzero(np.diff(self._ends[:-1] // _BYTES_AT_ONCE, prepend=-1))
        return (slice(*bounds) for bounds in pairwise([*starts.tolist(), len(self)]))


def distinct_of_any_size(chunks: Iterable[pa.Array], rows: int) -> tuple[pa.Array | LongTexts, np.ndarray]:
    """As `distinct_texts`, but with the distinct texts in a file if the first chunks show a large corpus."""
    later = iter(chunks)
    first: deque[pa.Array] = deque()
    size = 0
    while size <= IN_MEMORY and (chunk := next(later, None)) is not None:
        first.append(chunk)
        size += chunk.nbytes
    is_large = size > IN_MEMORY and size > _LONG * sum(map(len, first))
    all_chunks = chain((first.popleft() for _ in range(len(first))), later)
    if not is_large:
        return distinct_texts(all_chunks, rows)
    texts = LongTexts(all_chunks)
    _, codes = distinct_texts(texts.digests(), rows)
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0  # since codes are given out in order
    return texts.filter(is_first), codes
