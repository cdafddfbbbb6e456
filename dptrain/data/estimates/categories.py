"""Choosing which categories get a model input of their own, by a private selection of their names.

Privacy: this is one release. Each row votes for its own cell's name. The Tally scales a unit's votes to an L2
norm of 1, adds the noise, and sets a threshold that keeps out a name that only one unit has. Keeping the
largest of the names that pass uses the noised counts alone.
"""

import numpy as np

from dptrain.formats.distinct import distinct_numbers
from dptrain.privacy.tally import Tally

MAX_KEPT = 512
_MOST_VOTES_A_PERSON = 8


def common_names(digests: np.ndarray, names: dict[int, str], tally: Tally, by_person: bool) -> list[str]:
    """The names of the categories that pass a private selection, sorted; at most the MAX_KEPT largest.

    `digests` is [rows], with 0 where the value is missing, and `names` has the name of each other digest.
    """
    first_rows, codes = distinct_numbers(digests)
    candidates = [names.get(digest, "") for digest in digests[first_rows].tolist()]
    codes[digests == 0] = -1
    most_votes = _MOST_VOTES_A_PERSON if by_person else 1
    counts = tally.select_one_each(candidates, codes, most_votes)
    smallest_first = sorted(counts, key=lambda name: counts[name])
    return sorted(smallest_first[-MAX_KEPT:])
