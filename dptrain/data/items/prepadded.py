"""Rows that were padded to the longest of them before they were handed over, and have no mask to show it.

Without the unit that has that row, the shape would be another, and so would every other row's padding. Where
two units reach the end, neither decides it.
"""

from collections.abc import Sequence

import numpy as np

from dptrain.findings import Finding
from dptrain.findings.about_rows import PaddedToOneUnit

# One side's values [rows, ...], and a number for each row's person if rows have ids.
Side = tuple[np.ndarray, np.ndarray | None]

# A column that one row fills, such as a rare category's, stays below both of these.
_FEWEST_LENGTHS = 4  # distinct ones among the rows
_LEAST_LEAD = 3  # positions that the longest row alone fills
_MOST_WITH_GAPS = 0.1  # the share of rows in which the filler is followed by something else


def objections(sides: Sequence[Side], source: str, part: str | None = None) -> list[Finding]:
    """Object if the rows seem padded to one unit's length, along their first or last axis and at either end.

    The training side comes first. A test side of the same shape may have been padded together with it.
    `source` names the file or the Dataset, and `part` is the path of the items' part, if the rows are items.
    """
    training = sides[0][0]
    if training.ndim < 2 or len(training) < 3 or training.dtype.kind not in "iuf":
        return []
    alike = [side for side in sides if side[0].shape[1:] == training.shape[1:]]
    units = _unit_numbers(alike)
    for axis in {1, training.ndim - 1}:
        for direction in (1, -1):
            arrays = [np.moveaxis(values, axis, 1)[:, ::direction] for values, _ in alike]
            if _padded_to_one_unit(arrays, units):
                return [PaddedToOneUnit(source, part)]
    return []


def _unit_numbers(sides: Sequence[Side]) -> np.ndarray:
    """A number for the unit of each row of all the sides."""
    numbers = []
    start = 0
    for values, owners in sides:
        numbers.append(start + (np.arange(len(values)) if owners is None else owners))
        start += len(values)
    return np.concatenate(numbers)


def _padded_to_one_unit(arrays: list[np.ndarray], units: np.ndarray) -> bool:
    """For each side's values [rows, positions, ...], which may be padded at their end."""
    if arrays[0].shape[1] <= _LEAST_LEAD:
        return False
    ends, counts = np.unique(arrays[0][:, -1], return_counts=True)
    filler = ends[counts.argmax()]
    # Every text may end with the token that pads it, so that no row seems to reach the last position.
    at_the_end = _filled([values[:, -2:] for values in arrays], filler)
    longest = at_the_end[:, 1] if at_the_end[:, 1].any() else at_the_end[:, 0]
    if len(np.unique(units[longest])) != 1:
        return False

    filled = _filled(arrays, filler)
    lengths = np.where(filled.any(1), filled.shape[1] - filled[:, ::-1].argmax(1), 0)
    of_the_others = lengths[units != units[longest][0]].max(initial=0)
    leads = filled[longest, of_the_others:].sum(1).max() >= _LEAST_LEAD
    # A text may also begin with the token that pads it, so the first position is no gap.
    has_gaps = (~filled[:, 1:-1] & filled[:, 2:]).any(1)
    if has_gaps.mean() < _MOST_WITH_GAPS and np.mean(lengths > 1) > 0.5:
        return bool(leads or len(np.unique(lengths)) >= _FEWEST_LENGTHS)
    # Among tokens the filler may also be an ordinary one, so gaps prove nothing. Unsigned values are pixels.
    return bool(leads and arrays[0].ndim == 2 and arrays[0].dtype.kind == "i")


def _filled(arrays: list[np.ndarray], filler: float) -> np.ndarray:
    """bool [all the sides' rows, positions]: where there is anything but the filler."""
    differing = [~np.isnan(values) if np.isnan(filler) else values != filler for values in arrays]
    return np.concatenate([differs.any(tuple(range(2, differs.ndim))) for differs in differing])
