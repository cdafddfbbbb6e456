"""The training rows' values a block at a time, so that a question about many columns needs little memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

CELLS_AT_ONCE = 1 << 19


class TrainingValues(NamedTuple):
    """One column's values in the training rows."""

    columns: Sequence[np.ndarray]  # [all the file's rows] of each column
    at: int
    rows: np.ndarray

    def of(self, block: slice) -> np.ndarray:
        """The values of those training rows."""
        return self.columns[self.at][self.rows[block]]


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Consecutive parts of that many rows, of which each has `width` cells. There is at least one."""
    step = max(1, CELLS_AT_ONCE // max(1, width))
    for start in range(0, max(rows, 1), step):
        yield slice(start, start + step)
