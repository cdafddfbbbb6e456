"""Whether rows that are lost or misread are enough to stop a run."""

import numpy as np

_FEWEST_LOST = 3
_LEAST_SHARE_LOST = 0.01


def units_among(chosen: np.ndarray, owners: np.ndarray | None) -> float:
    """How many units the `chosen` rows amount to. All the rows of one person together count as one.

    `chosen` is bool [rows], and `owners` has a number for each row's person, if rows have ids.
    """
    if owners is None:
        return float(np.count_nonzero(chosen))
    rows_of_each = np.bincount(owners)
    chosen_of_each = np.bincount(owners[chosen], minlength=len(rows_of_each))
    return float((chosen_of_each / rows_of_each.clip(min=1)).sum())


def is_material(lost: np.ndarray, owners: np.ndarray | None) -> bool:
    """Whether the `lost` rows matter: three units and a hundredth of all, or else most of them."""
    if not lost.any():
        return False
    if lost.all():
        return True
    units = units_among(lost, owners)
    share = units / (len(lost) if owners is None else np.count_nonzero(np.bincount(owners)))
    # A person's rows count as fractions, whose sum may fall just short of a whole number.
    return share > 0.5 or (round(units, 6) >= _FEWEST_LOST and share > _LEAST_SHARE_LOST)
