"""A corpus a few texts at a time, so that it is never held whole as Python's strings."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from dptrain.formats.cells import Cells

Row = TypeVar("Row")

_ROWS_READ_AT_ONCE = 256
# A tokenizer keeps about 30 bytes for each character of a block, and shares its texts out among the cores.
_MOST_CHARACTERS = 2**20
_MOST_ROWS = 4096


def row_texts(columns: list[Cells], rows: np.ndarray) -> Iterator[tuple[str, ...]]:
    """The cells of each of these rows."""
    for start in range(0, len(rows), _ROWS_READ_AT_ONCE):
        part = rows[start : start + _ROWS_READ_AT_ONCE]
        yield from zip(*(cells.texts(cells.codes[part]).to_pylist() for cells in columns), strict=True)


def in_blocks(rows: Iterable[Row], characters: Callable[[Row], int]) -> Iterator[list[Row]]:
    """The rows in their order, as lists that are worth one call of a tokenizer."""
    block: list[Row] = []
    size = 0
    for row in rows:
        block.append(row)
        size += characters(row)
        if size >= _MOST_CHARACTERS or len(block) == _MOST_ROWS:
            yield block
            block = []
            size = 0
    if block:
        yield block


def characters_in(cells: Iterable[str]) -> int:
    """The length of a row of several texts."""
    return sum(map(len, cells))
