"""Choosing which categories get a model input of their own, by a private selection of their names."""

import numpy as np

from dptrain.privacy.tally import Tally

MAX_KEPT = 512
_MOST_VALUES_A_PERSON = 8  # that get a vote


def common_names(digests: np.ndarray, names: dict[int, str], tally: Tally, by_person: bool) -> list[str]:
    """The names of the categories that pass a private selection, sorted; at most the MAX_KEPT largest.

    `digests` is [rows], with 0 where the value is missing, and `names` has the name of each other digest.
    """
    distinct, codes = np.unique(digests, return_inverse=True)
    counts = tally.select_one_each(
        [names.get(digest, "") for digest in distinct.tolist()],
        np.where(digests == 0, -1, codes),
        _MOST_VALUES_A_PERSON if by_person else 1,
    )
    return sorted(sorted(counts, key=counts.__getitem__)[-MAX_KEPT:])
