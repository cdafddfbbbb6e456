"""The survey's questions about a follow-up: whether events compete, and whether people's rows repeat it.

Privacy: in each, a row votes in at most one of two counts, by its own cells or by those of its person. The
Tally takes the mean of a unit's votes, so a unit moves the counts by at most 1.
"""

import numpy as np

from dptrain.data.events import EventCoding, says_no_event
from dptrain.data.labels import Labels
from dptrain.data.periods import Timing
from dptrain.privacy.tally import Tally

_CLEAR = 2.0  # the deviations of noise that a count must pass
_FEWEST = 2.5  # units, even without noise


def has_competing_events(labels: Labels, coding: EventCoding, tally: Tally) -> bool:
    """Whether many rows have neither the event nor a plain value for none, while many others have that.

    Where no value plainly says so, the other one stands for no event, as 1 does in a coding by 1 and 2.
    """
    is_event = labels.parsed(lambda text: coding.listed(text) is not None)[:, 0]
    is_plain = labels.parsed(says_no_event)[:, 0]
    counts, deviation = tally.sums(np.stack([is_plain & ~is_event, ~is_plain & ~is_event], axis=1))
    plain, others = counts
    # To take censoring for a competing event would be a grave mistake, so noise must never cause it.
    return bool(plain > max(5 * deviation, _FEWEST, others / 50) and others > max(_CLEAR * deviation, _FEWEST))


def repeats_follow_up(timing: Timing, tally: Tally) -> bool:
    """Whether the people who have several rows nearly all have one time on all of them."""
    assert timing.owners is not None
    repeats = timing.repeats_its_time()
    has_several = np.bincount(timing.owners)[timing.owners] > 1
    (repeating, others), deviation = tally.sums(np.stack([repeats, has_several & ~repeats], axis=1))
    clear = max(_CLEAR * deviation, _FEWEST)
    return bool(repeating > clear and others < max(clear, repeating / 10))
