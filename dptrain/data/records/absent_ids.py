"""Rows without a person: the ids that only stand in for one, and whether their loss skews the labels."""

import numpy as np
import pyarrow.compute as pc

from dptrain.formats.cells import Cells, flags
from dptrain.tables.material_loss import is_material
from dptrain.tables.numerals import read_numbers

# Nobody is called this, so the cell alone says that the id is missing.
_NO_ID = (
    r"^\W*(?:unk|nil|tb[acd]|blank|empty|pending|invalid|anon|anonymous|anonymi[sz]ed|unknown|missing|refused"
    r"|withheld|redacted|removed|suppressed|un(?:available|specified|recorded|defined|assigned|identified|matched)"
    r"|(?:not|no)[ _-](?:id|mrn|known|given|recorded|available|applicable|assigned|found|provided|stated)"
    r"|n/[adkr]|unbekannt|inconnu|desconocido|onbekend|)\W*$"
)
# Somebody may have one of these ids, but not with far more rows than anybody else.
_MAYBE_NO_ID = (
    r"^(?:[a-z]{0,4}[ _-]?(?:0[0 .,-]*|9[9 -]+(?:[.,]0+)?)|-\d+(?:[.,]0+)?|x+|[a-z]{2}|1{6,}|123456\d*)$"
)
_TIMES_MORE_ROWS = 3
_FEWEST_ROWS = 5
_FEWEST_LOST = 3
_LEAST_SHARE_OF_A_GROUP = 0.05
_MOST_CLASSES = 100
_TAIL = 0.05  # the share of the lowest numbers, and that of the highest, that count as a group


def placeholders(ids: Cells) -> np.ndarray:
    """For each distinct value, whether it is a word such as "anonymous", or nothing but punctuation."""
    return ids.matching(_NO_ID.replace(r"\W", "[[:punct:] ]"))


def shared_placeholders(ids: Cells, missing: np.ndarray) -> np.ndarray:
    """For each distinct value, whether it is an id such as 0 or 99999 that many people seem to share.

    Other rows decide this, so it may stop a run, and must not change how a row is read.
    """
    suspects = ids.each(lambda block: flags(pc.match_substring_regex(block.plain, _MAYBE_NO_ID))) & ~missing
    others = ids.counts[~suspects & ~missing]
    if not len(others):
        return np.zeros(len(suspects), bool)
    return suspects & (ids.counts >= max(_FEWEST_ROWS, _TIMES_MORE_ROWS * others.max() + 1))


def loss_matters(lost: np.ndarray, classes: list[Cells], quantities: list[Cells]) -> bool:
    """Whether the `lost` rows are many of all, or of one class, or of the lowest or highest targets."""
    if is_material(lost, owners=None):
        return True
    if np.count_nonzero(lost) < _FEWEST_LOST:
        return False
    groupings = [cells.codes for cells in classes if cells.distinct <= _MOST_CLASSES]
    groupings += map(_tails, quantities)
    for groups in groupings:
        sizes = np.bincount(groups)
        losses = np.bincount(groups[lost], minlength=len(sizes))
        if ((losses >= _FEWEST_LOST) & (losses > _LEAST_SHARE_OF_A_GROUP * sizes)).any():
            return True
    return False


def _tails(cells: Cells) -> np.ndarray:
    """[rows]: 1 for the lowest numbers, 2 for the highest, and 0 for the other cells."""
    numbers = np.fmin(*read_numbers(cells))[cells.codes]
    if np.isnan(numbers).all():
        return np.zeros(len(numbers), np.int64)
    low, high = np.nanquantile(numbers, [_TAIL, 1 - _TAIL])
    return (numbers < low) + 2 * (numbers > high)
