"""Rows that were padded to the longest of them before they were handed over, and have no mask to show it."""

import numpy as np

from dptrain.data.caveats import Fault, Objection


def objections(values: np.ndarray, owners: np.ndarray | None, what: str) -> list[Objection]:
    """Object if the length of `values` [rows, ..., length] seems to be that of one unit's longest row.

    Without that unit the shape would be another, and so would every other row's padding. Where two units
    reach the end, neither decides it. `owners` has a number for each row's person, if rows have ids.
    """
    if values.ndim < 2 or values.shape[-1] < 3 or len(values) < 3:
        return []
    lines = values.reshape(len(values), -1, values.shape[-1])
    units = np.arange(len(lines)) if owners is None else owners
    if not (_padded_to_one_unit(lines, units) or _padded_to_one_unit(lines[..., ::-1], units)):
        return []
    message = (
        f"{what} seems padded to the length of its one longest row, which would be saved and would set every "
        "row's padding.\n"
        "Pad to a fixed length that no row reaches; or give a Dataset unpadded, with dataset.pad."
    )
    return [Objection(Fault.LEAK, message)]


def _padded_to_one_unit(lines: np.ndarray, units: np.ndarray) -> bool:
    """For values [rows, lines in each, length] that may be padded at their end."""
    ends, counts = np.unique(lines[..., -1], return_counts=True)
    filler = ends[counts.argmax()]
    if len(np.unique(units[(lines[..., -1] != filler).any(1)])) != 1:
        return False
    # Padding is never followed by anything else. A text may begin with the token that pads it.
    is_filler = lines[..., 1:] == filler
    has_gaps = (is_filler[..., :-1] & ~is_filler[..., 1:]).any(-1)
    return bool(has_gaps.mean() < 0.1 and (~is_filler).any(-1).mean() > 0.5)
