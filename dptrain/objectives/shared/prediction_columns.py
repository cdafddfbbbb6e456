"""The predictions of a batch, held as columns, so that many rows need no Python object each."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dptrain.objectives.objective import Prediction


class PredictionColumns(Sequence[Prediction]):
    """Reads as a list of rows. Each of `columns` is [rows], of float64 or else of Python objects."""

    def __init__(self, *columns: np.ndarray) -> None:
        self.columns = list(columns)

    @staticmethod
    def of(lines: Sequence[Prediction]) -> "PredictionColumns":
        """The same rows, of which there is at least one, as columns."""
        if isinstance(lines, PredictionColumns):
            return lines
        return PredictionColumns(*map(as_column, zip(*lines, strict=True)))

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: Any) -> Prediction:  # type: ignore[override]
        return [column.item(row) for column in self.columns]

    def __iter__(self) -> Iterator[Prediction]:
        return map(list, zip(*(column.tolist() for column in self.columns), strict=True))

    def take(self, rows: np.ndarray) -> "PredictionColumns":
        """Some of the rows, by their numbers or by a mask."""
        return PredictionColumns(*(column[rows] for column in self.columns))

    def broken(self) -> np.ndarray:
        """bool [rows]: where the model's output was not finite, which leaves no prediction or no number."""
        broken = np.zeros(len(self), bool)
        for column in self.columns:
            if column.dtype != object:
                broken |= ~np.isfinite(column)
            elif len(self.columns) == 1:
                broken |= column == ""
            if column.dtype == object and not set(map(type, column)) <= {str}:
                broken |= [isinstance(cell, float) and not math.isfinite(cell) for cell in column]
        return broken


def as_column(cells: Sequence[Any]) -> np.ndarray:
    """[cells]: float64 if they are all floats, and otherwise the objects themselves."""
    are_floats = all(isinstance(cell, float) for cell in cells)
    return np.fromiter(cells, np.float64 if are_floats else object, len(cells))
