"""Columns whose file gives them a type. Values pass through text, so one set of rules reads them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dptrain.formats.grid import CATEGORY, NUMBER, TEXT, Cells
from dptrain.formats.nonanswers import is_nonanswer

_DECLARED: dict[str, tuple[Callable[[pa.DataType], bool], ...]] = {
    CATEGORY: (pa.types.is_dictionary, pa.types.is_boolean),
    NUMBER: (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration),
    TEXT: (lambda kind: str(kind) in ("string", "large_string", "string_view"),),
}
# How a format with a type for each cell marks that cell.
OTHER_CELL, NUMBER_CELL, TEXT_CELL, NO_CELL = range(4)


def declared_by(kind: pa.DataType) -> str | None:
    """What an Arrow type says that its column holds: CATEGORY, NUMBER, TEXT, or None."""
    return next((name for name, tests in _DECLARED.items() if any(test(kind) for test in tests)), None)


def by_majority(cells: Cells, marks: np.ndarray) -> Cells:
    """The column, declared as NUMBER or TEXT if most of its filled cells have that mark.

    A word such as NA does not count, since it stands for a missing number as well as a missing text.
    """
    short = [len(text) < 20 and is_nonanswer(text.lower()) for text in cells.values.to_pylist()]
    counts = np.bincount(marks[~np.array(short, bool)[cells.codes]], minlength=NO_CELL)[:NO_CELL]
    winners = (
        kind for kind, at in ((NUMBER, NUMBER_CELL), (TEXT, TEXT_CELL)) if 2 * counts[at] > counts.sum()
    )
    return replace(cells, declared=next(winners, None))
