"""One column of a table, as its distinct values and each row's place among them."""

import copy
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.formats import plain_numbers
from dptrain.formats.distinct import distinct_numbers, text_buffers
from dptrain.formats.long_texts import LongTexts, distinct_of_any_size
from dptrain.formats.shelf import Shelved

TRIMMED = " \t\r\n\0\xa0\ufeff\u200b\u3000"  # from both ends of every cell
BLOCK = 1 << 17  # the distinct values that are worked on at once
_BYTES_IN_A_BLOCK = 1 << 24  # Long texts come in smaller blocks.
_DECIMAL = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
# By a byte, whether a text that starts or ends with it may need trimming.
_MAY_BE_TRIMMED = np.isin(np.arange(256), list(TRIMMED.encode()))

Result = TypeVar("Result")


class Words(NamedTuple):
    """Those of a column's distinct values that are no plain numbers."""

    places: Shelved[np.ndarray]
    cells: "Cells"


class Cells:
    """One column of text. Row i holds values[codes[i]], so each distinct value is processed only once.

    A column may be larger than memory. So its arrays are shelved, and `each` works on a block at a time.
    Numbers that a file stores as such stay numbers, and are written out only where their text is asked for.

    Args:
        stored: The distinct values, as large_string or as numbers of 64 bits, whose null is the empty text.
        codes: [rows]. Without it, each value is one row.
        declared: What a typed file says that the column holds: NUMBER, CATEGORY or TEXT.
    """

    def __init__(
        self, stored: pa.Array | LongTexts, codes: np.ndarray | None = None, declared: str | None = None
    ) -> None:
        self.declared = declared
        self.distinct = len(stored)  # how many values there are
        self.is_text = pa.types.is_large_string(stored.type)
        self._stored = stored if isinstance(stored, LongTexts) else Shelved(stored)
        self._in_a_block = min(BLOCK, max(1, _BYTES_IN_A_BLOCK * len(stored) // max(stored.nbytes, 1)))
        self._start = 0  # a block has only a part of `_stored`
        self._codes = None if codes is None else Shelved(codes)
        self._results: dict[object, Any] = {}

    @classmethod
    def of(cls, texts: pa.ChunkedArray, declared: str | None = None) -> "Cells":
        """The column of these large_string texts, without surrounding white space. A null becomes empty."""
        return cls.of_chunks(texts.chunks, len(texts), declared)

    @classmethod
    def of_chunks(cls, chunks: Iterable[pa.Array], rows: int, declared: str | None = None) -> "Cells":
        """As `of`, for that many `rows` in chunks that are read one at a time."""
        return cls(*distinct_of_any_size(map(_trimmed, chunks), rows), declared)

    @classmethod
    def of_numbers(cls, chunks: Iterable[pa.Array], rows: int, stored: pa.DataType, declared: str) -> "Cells":
        """The column that `of_chunks` would make of the texts of these integers or floats."""
        if pa.types.is_floating(stored):
            numbers = np.zeros(rows, np.float64)
        else:
            numbers = np.zeros(rows, np.uint64 if pa.types.is_unsigned_integer(stored) else np.int64)
        present = np.ones(rows, bool)
        start = 0
        for chunk in chunks:
            part = slice(start, start + len(chunk))
            start = part.stop
            if chunk.null_count:
                present[part] = flags(chunk.is_valid())
                chunk = chunk.fill_null(0)
            if pa.types.is_float32(stored):  # 0.1 is to stay 0.1, and not become 0.10000000149
                short = chunk.dictionary_encode()
                chunk = short.dictionary.cast(pa.large_string()).cast(pa.float64()).take(short.indices)
            numbers[part] = chunk.to_numpy()
        if pa.types.is_floating(stored):
            numbers[np.isnan(numbers)] = np.nan  # which has many forms in bits, and one as text
        first_rows, codes = distinct_numbers(numbers, present)
        absent = None if present.all() else ~present[first_rows]
        return cls(pa.array(numbers[first_rows], mask=absent), codes, declared)

    def declared_as(self, declared: str | None) -> "Cells":
        """The same column with another `declared`."""
        cells = copy.copy(self)
        cells.declared = declared
        cells._results = {}
        return cells

    @property
    def codes(self) -> np.ndarray:
        """[rows]: the place of each row's value."""
        return np.arange(self.distinct) if self._codes is None else self._codes.read()

    @property
    def counts(self) -> np.ndarray:
        """[distinct values]: the number of rows that hold each."""
        return self.remembered("counts", lambda: Shelved(np.bincount(self.codes, None, self.distinct))).read()

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """bool [rows], from bool [distinct values]."""
        codes = self.codes
        return chosen[codes] if chosen.any() else np.zeros(len(codes), bool)

    def take(self, rows: np.ndarray) -> "Cells":
        """The column of the given rows, without the values that no longer occur."""
        codes = self.codes[rows]
        is_used = np.zeros(self.distinct, bool)
        is_used[codes] = True
        new_codes = np.cumsum(is_used, dtype=np.int32) - 1
        stored = self._stored if isinstance(self._stored, LongTexts) else self._distinct()
        return Cells(stored.filter(is_used), new_codes[codes], self.declared)

    # The texts.

    @property
    def values(self) -> pa.Array:
        """[distinct values], of large_string. For a column that may be long, use `texts` or `each`."""
        return _as_texts(self._distinct())

    def texts(self, places: np.ndarray) -> pa.Array:
        """Some of `values`."""
        return _as_texts(self._distinct().take(places))

    def text(self, row: int) -> str:
        """The trimmed text of the cell in one row."""
        return _as_texts(self._distinct().slice(int(self.codes[row]), 1))[0].as_py()

    @property
    def plain(self) -> pa.Array:
        """`values` in lower case, with full-width digits, special spaces and the like made ordinary."""
        if not self.is_text:
            return self.values
        if isinstance(self._stored, LongTexts):  # Remembering would keep a second copy of a corpus.
            return _in_plain_letters(self.values)
        return self.remembered("plain", lambda: Shelved(_in_plain_letters(self.values))).read()

    def plain_texts(self, places: np.ndarray) -> pa.Array:
        """Some of `plain`."""
        if isinstance(self._stored, LongTexts):
            return _in_plain_letters(self.texts(places))
        return self.plain.take(places) if self.is_text else self.texts(places)

    def _distinct(self) -> pa.Array:
        return self._stored.read().slice(self._start, self.distinct)

    # Work on the distinct values.

    def blocks(self) -> list["Cells"]:
        """The distinct values in their order, as columns of at most BLOCK, whose `codes` mean nothing."""
        return [self] if self.distinct <= self._in_a_block else self._blocks

    @cached_property
    def _blocks(self) -> list["Cells"]:
        blocks = []
        for start in range(0, self.distinct, self._in_a_block):
            block = self.declared_as(self.declared)
            block._start = start
            block.distinct = min(self._in_a_block, self.distinct - start)
            blocks.append(block)
        return blocks

    def each(self, function: Callable[["Cells"], np.ndarray]) -> np.ndarray:
        """[..., distinct values]: what a function that judges each value alone gives for the `blocks`."""
        first, *others = self.blocks()
        result = function(first)
        if not others:
            return result
        whole = np.empty((*result.shape[:-1], self.distinct), result.dtype)
        whole[..., : first.distinct] = result
        for block in others:
            whole[..., block._start : block._start + block.distinct] = function(block)
        return whole

    def once(self, function: Callable[["Cells"], np.ndarray]) -> np.ndarray:
        """As `each`, for a slow function. The result is remembered, so no caller may change it."""
        return self.each(lambda block: block.remembered(function, lambda: Shelved(function(block))).read())

    def remembered(self, key: object, make: Callable[[], Result]) -> Result:
        """What `make` gave when this column was first asked for `key`."""
        if key not in self._results:
            self._results[key] = make()
        return self._results[key]

    # The plain numbers, and the other values.

    @property
    def shapes(self) -> np.ndarray:
        """uint8 [distinct values]: the `plain_numbers.Shape` of each."""
        return self.once(_shapes)

    @property
    def numbers(self) -> np.ndarray:
        """float64 [distinct values]: each plain number, and NaN for every other value."""
        return self.once(_numbers) if self.is_text else self.each(_numbers)

    def for_words(self, function: Callable[["Cells"], np.ndarray], for_numbers: np.ndarray) -> np.ndarray:
        """`for_numbers` [..., distinct values], with the function's result for each that is not plain."""
        for block in self.blocks():
            words = block.remembered("words", block._words)
            if words is not None:
                part = for_numbers[..., block._start - self._start :]
                part[..., words.places.read()] = function(words.cells)
        return for_numbers

    def _words(self) -> Words | None:
        places = np.flatnonzero(self.shapes == 0).astype(np.int32)
        if not len(places):
            return None
        if self.is_text and len(places) == self.distinct:
            return Words(Shelved(places), self.declared_as(None))
        return Words(Shelved(places), Cells(self.texts(places)))

    def matching(self, pattern: str, any_case: bool = True) -> np.ndarray:
        """For each distinct value, whether it is no plain number and matches; with `any_case`, as `plain`."""

        def matches(words: Cells) -> np.ndarray:
            return flags(pc.match_substring_regex(words.plain if any_case else words.values, pattern))

        return self.for_words(matches, np.zeros(self.distinct, bool))

    def among(self, words: set[str]) -> np.ndarray:
        """For each distinct value, whether it is one of the lower-case `words`."""
        wanted, numbers = _sought(frozenset(words))
        found = self.for_words(
            lambda cells: flags(pc.is_in(cells.plain, wanted)), np.zeros(self.distinct, bool)
        )
        if len(numbers):
            places = np.flatnonzero(self.each(lambda block: np.isin(block.numbers, numbers)))
            found[places] = flags(pc.is_in(self.texts(places), wanted))
        return found


class LazyTexts(Sequence[str]):
    """A column's distinct values as Python's strings, which are made only as they are asked for."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return self._cells.distinct

    def __getitem__(self, place: Any) -> str:
        return self._cells.texts(np.array([range(len(self))[place]]))[0].as_py()

    def __iter__(self) -> Iterator[str]:
        for block in self._cells.blocks():
            yield from block.values.to_pylist()


def flags(mask: pa.Array) -> np.ndarray:
    """An Arrow boolean array as a NumPy one, with False for null."""
    if mask.null_count:
        mask = mask.fill_null(False)
    return mask.to_numpy(zero_copy_only=False)


def _trimmed(texts: pa.Array) -> pa.Array:
    if texts.null_count:
        texts = texts.fill_null("")
    ends, letters = text_buffers(texts)
    if not len(letters):
        return texts
    firsts = letters.take(ends[:-1], mode="clip")
    lasts = letters.take(ends[1:] - 1, mode="clip")
    if _MAY_BE_TRIMMED.take(firsts).any() or _MAY_BE_TRIMMED.take(lasts).any():
        return pc.utf8_trim(texts, TRIMMED)
    return texts


def _as_texts(stored: pa.Array) -> pa.Array:
    if pa.types.is_large_string(stored.type):
        return stored
    return stored.cast(pa.large_string()).fill_null("")


def _in_plain_letters(texts: pa.Array) -> pa.Array:
    lower = pc.ascii_lower(texts)
    special = ~flags(pc.string_is_ascii(texts))
    if not special.any():
        return lower
    ordinary = [unicodedata.normalize("NFKC", text).lower() for text in texts.filter(special).to_pylist()]
    return pc.replace_with_mask(lower, special, pa.array(ordinary, lower.type))


def _shapes(block: Cells) -> np.ndarray:
    return plain_numbers.shapes_of(block._distinct())


def _numbers(block: Cells) -> np.ndarray:
    return plain_numbers.numbers_of(block._distinct(), block.shapes)


@lru_cache(maxsize=64)
def _sought(words: frozenset[str]) -> tuple[pa.Array, np.ndarray]:
    """The words for Arrow, and the values of those that may be plain numbers."""
    numbers = [float(word) for word in words if _DECIMAL.fullmatch(word)]
    return pa.array(sorted(words), pa.large_string()), np.unique(numbers)
