"""Which columns of categories hold free text, such as a doctor's notes, by two noised votes.

The first vote counts the cells that have several words. Long names of categories have those too, so the
second measures how often the cells of such a column repeat.

Privacy: a row's votes come from its own cells, each judged alone, and the Tally bounds them. The second vote
is asked only where the noised answer to the first calls for it. No word reaches either.
"""

import math

import numpy as np
from scipy import sparse

from dptrain.data.estimates.row_blocks import TrainingValues, row_blocks
from dptrain.data.texts.ngrams import UNSPACED
from dptrain.formats.grid import Cells
from dptrain.privacy.tally import Tally, beyond_noise, one_hot

# Three words of two letters or more, or eight characters of a script that is written without spaces.
_PROSE = rf"[\pL\pM]{{2}}(?:.*\s.*[\pL\pM]{{2}}){{2}}|(?:[{UNSPACED}].*){{8}}"
_FIRST_SHARE = 0.3  # of the budget
_LEAST_PROSE = 0.02  # of the units, so that a few stray remarks do not make a text of a column
_FEWEST_TEXTS = 30  # a column that repeats as much as one of fewer equally common values holds categories
_SLOTS = 16
_COUNT_WEIGHT = 0.4  # of a cell's second vote; the rest of its norm goes to its slot
_SLOT_WEIGHT = math.sqrt(1 - _COUNT_WEIGHT**2)


def is_prose(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it has several words."""
    return cells.matching(f"(?s){_PROSE}", any_case=False)


def text_columns(
    cells: dict[int, Cells], digests: dict[int, TrainingValues], rows: np.ndarray, size: int, tally: Tally
) -> list[int]:
    """The columns that hold free text.

    Args:
        cells: By column, the cells of the whole file.
        digests: By column, each cell's uint64 digest, or 0 where it is missing.
        rows: The training rows.
        size: The public or noised number of units.
    """
    prose = {at: is_prose(cells[at]) for at in cells}
    counts, deviation = tally.part(_FIRST_SHARE).streamed_sums(
        np.column_stack([prose[at][cells[at].codes[rows[block]]] for at in cells])
        for block in row_blocks(len(rows), len(cells))
    )
    enough = max(beyond_noise(deviation, len(prose)), _LEAST_PROSE * size / math.sqrt(len(prose)))
    wordy = [column for column, count in zip(prose, counts, strict=True) if count > enough]
    if not wordy:
        return []
    sums, deviation = tally.part(1 - _FIRST_SHARE).streamed_sums(
        sparse.hstack([_sketch(digests[column].of(block)) for column in wordy]) / math.sqrt(len(wordy))
        for block in row_blocks(len(rows), len(wordy))
    )
    by_column = zip(wordy, sums.reshape(len(wordy), -1), strict=True)
    return [column for column, sketch in by_column if _seldom_repeats(sketch, deviation)]


def _sketch(digests: np.ndarray) -> sparse.csr_matrix:
    """[rows, 1 + _SLOTS]: a cell that is present counts itself, and adds to or takes from one slot.

    Its hash chooses the slot and the sign. Different values so tend to cancel, and equal ones add up: the
    slots' squares sum to about those of the values' counts (Alon, Matias and Szegedy 1996).
    """
    slots = 1 + (digests % np.uint64(_SLOTS)).astype(np.int64)
    signs = np.where(digests & np.uint64(_SLOTS), _SLOT_WEIGHT, -_SLOT_WEIGHT)
    places = np.column_stack([np.zeros_like(slots), slots])
    weights = np.column_stack([np.full(len(signs), _COUNT_WEIGHT), signs])
    return one_hot(places, 1 + _SLOTS, weights * (digests != 0)[:, None])


def _seldom_repeats(sketch: np.ndarray, deviation: float) -> bool:
    """Whether a column's noised sketch shows many different values, beside one such as "nothing to add"."""
    *others, commonest = np.sort(np.abs(sketch[1:])) / _SLOT_WEIGHT
    cells = sketch[0] / _COUNT_WEIGHT - commonest
    variance = (deviation / _SLOT_WEIGHT) ** 2
    repeats = np.square(others).sum() - len(others) * variance
    by_noise = 2.5 * math.sqrt(2 * len(others)) * variance
    return bool(cells > deviation / _COUNT_WEIGHT and repeats < max(cells**2 / _FEWEST_TEXTS, by_noise))
