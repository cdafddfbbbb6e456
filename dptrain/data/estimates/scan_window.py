"""The one window of a dataset of scans, from noised histograms of each scan's lowest and highest value.

The first histogram finds the magnitude of the values, whatever their unit is. Two more each divide the window
so far into cells, and cut off those at either end in which no scans stand out from the noise.

Privacy: a scan's vote depends on its own range and on the earlier releases, and `Tally.sums` bounds each
unit's votes to a norm of 1. The three shares add up to the tally's. All the rest is post-processing.
"""

import numpy as np

from dptrain.privacy.tally import Noised, Tally, beyond_noise, one_hot

_MAGNITUDE_SHARE = 0.4
_NARROWING_SHARES = (0.3, 0.3)
_POWERS = np.arange(-40, 41)  # of 2, which bound the magnitudes
_MOST_POWERS_FROM_THE_COMMONEST = 4
_CELLS = 16
_DEVIATIONS_OF_A_PEAK = 3.0
_DEVIATIONS_OF_A_NEIGHBOUR = 1.5
_LEAST_SHARE = 0.01  # of the fullest cell's scans, that can widen the window
_SHARE_TO_ACCOUNT_FOR = 0.75  # An end stays where it is, unless the cells that stand out hold this much.


def estimate(ranges: np.ndarray, voting: np.ndarray, tally: Tally) -> tuple[float, float] | None:
    """The values for black and white, or None if nothing stands out from the noise.

    `ranges` is [rows, 2], each scan's lowest and highest value, and `voting` is bool [rows].
    """
    magnitudes = np.abs(ranges).max(axis=1)
    voting = voting & (magnitudes > 0)
    places = np.searchsorted(2.0**_POWERS, magnitudes).clip(max=len(_POWERS) - 1)
    found = _magnitude(tally.part(_MAGNITUDE_SHARE).sums(one_hot(places, len(_POWERS), voting)))
    if found is None:
        return None
    bound, scans = found
    low, high = -bound, bound
    for share in _NARROWING_SHARES:
        edges = np.linspace(low, high, _CELLS + 1)
        lowest = np.searchsorted(edges[1:-1], ranges[:, 0], side="right")
        highest = np.searchsorted(edges[1:-1], ranges[:, 1], side="left").clip(min=lowest)
        votes = one_hot(np.stack([lowest, _CELLS + highest], axis=1), 2 * _CELLS, voting[:, None] / 2**0.5)
        noised = tally.part(share).sums(votes)
        deviation = noised.deviation * 2**0.5
        lows, highs = (
            _cells_of_most(counts, deviation, scans) for counts in noised.values.reshape(2, -1) * 2**0.5
        )
        first = lows[0] if len(lows) else 0
        last = highs[-1] if len(highs) else _CELLS - 1
        if first <= last:
            low, high = float(edges[first]), float(edges[last + 1])
    return low, high


def _magnitude(noised: Noised) -> tuple[float, float] | None:
    """A power of 2 that bounds nearly all the scans' values, and about how many scans there are."""
    counts, deviation = noised
    commonest = int(counts.argmax())
    if counts[commonest] <= beyond_noise(deviation, len(counts)):
        return None
    filled = _filled_cells(counts, deviation)
    filled = filled[np.abs(filled - commonest) <= _MOST_POWERS_FROM_THE_COMMONEST]
    return float(2.0 ** _POWERS[filled].max()), float(counts[filled].sum())


def _cells_of_most(counts: np.ndarray, deviation: float, scans: float) -> np.ndarray:
    """The `_filled_cells`, or none if they clearly do not hold most of the `scans`."""
    filled = _filled_cells(counts, deviation)
    is_clear = counts.max() > _DEVIATIONS_OF_A_PEAK * deviation
    holds_most = counts[filled].sum() + deviation >= _SHARE_TO_ACCOUNT_FOR * scans
    return filled if is_clear and holds_most else filled[:0]


def _filled_cells(counts: np.ndarray, deviation: float) -> np.ndarray:
    """In order: the fullest cell, the unbroken run of likely ones around it, and any others that are sure.

    A far cell that noise alone has filled would widen the window many times, so it has to stand out more.
    """
    fullest = int(counts.argmax())
    least = _LEAST_SHARE * counts[fullest]
    is_likely = counts > max(_DEVIATIONS_OF_A_NEIGHBOUR * deviation, least)
    gaps_before = np.cumsum(~is_likely)
    is_filled = is_likely & (gaps_before == gaps_before[fullest])
    is_filled |= counts > max(beyond_noise(deviation, len(counts)), least)
    is_filled[fullest] = True
    return np.flatnonzero(is_filled)
