"""Noised sums and names over rows. The sensitivity is enforced here.

A caller promises only that what it hands over for a row depends on that row, on public settings and on
earlier releases. Each unit then moves a release by at most 1 in L2, however many rows it has and whatever is
in them.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from dptrain.privacy.statistics import Statistics

_SENSITIVITY = 1.0  # of every release here, in L2
_FALSE_ALARMS = 1e-3  # the chance that noise alone decides anything in one release
_AT_ONCE = 1 << 18  # rows or votes that are worked on


class Noised(NamedTuple):
    """Released numbers, and the standard deviation of the independent Gaussian noise on each."""

    values: np.ndarray
    deviation: float


@dataclass(frozen=True)
class Tally:
    """Releases about some rows, which together spend `share` of the budget of `statistics`."""

    statistics: Statistics
    weights: np.ndarray  # [rows]: one over the number of rows of each row's unit, so a unit's sum to 1
    owners: np.ndarray  # [rows]: the number of each row's unit
    share: float = 1 - 1e-9  # the margin keeps rounding from taking a sum of shares past 1

    @staticmethod
    def of(statistics: Statistics, rows: int, users: np.ndarray | None) -> "Tally":
        """A tally of that many rows. `users` is int64 [rows], their people, or None if rows are units."""
        if users is None:
            return Tally(statistics, np.broadcast_to(1.0, rows), np.arange(rows, dtype=np.int32))
        return Tally(statistics, (1 / np.bincount(users).clip(min=1))[users], users)

    def part(self, share: float) -> "Tally":
        """The same rows, with that share of this budget. Each part pays for one release."""
        return replace(self, share=self.share * share)

    @property
    def deviation(self) -> float:
        """The standard deviation of the noise on a release that spends all of this budget."""
        return self.statistics.deviation(_SENSITIVITY, self.share)

    def sums(self, *blocks: Any) -> Noised:
        """The noised sum [width] of each unit's mean vector.

        The vectors are arrays or sparse matrices [rows, width], in one block or in several consecutive ones.
        Each is scaled down to a norm of at most 1, and one that is not finite counts as zero.
        """
        return self.streamed_sums(blocks)

    def streamed_sums(self, blocks: Iterable[Any]) -> Noised:
        """As `sums`, for blocks that are made one at a time."""
        total = np.zeros(())
        start = 0
        for block in blocks:
            for rows in _in_parts(block):
                with np.errstate(over="ignore", invalid="ignore"):
                    norms = np.sqrt((rows * rows) @ np.ones(rows.shape[1]))
                # A unit's weights sum to 1 and each row is clipped to a norm of 1, so its mean is within 1.
                is_finite = np.isfinite(norms)
                factors = np.where(is_finite, 1 / np.fmax(norms, 1), 0.0)
                if not is_finite.all():
                    entries = rows.data if scipy.sparse.issparse(rows) else rows
                    entries[~np.isfinite(entries)] = 0.0
                total = total + rows.T @ (factors * self.weights[start : start + len(norms)])
                start += len(norms)
        if start != len(self.weights):
            raise RuntimeError(f"{start} rows were handed to a tally of {len(self.weights)}")
        return Noised(self.statistics.release(total, _SENSITIVITY, self.share), self.deviation)

    def threshold(self, most: int) -> float:
        """The noised count that a name must pass, if a unit votes for `most` names at most."""
        return self.statistics.threshold(self.share, most)

    def select(
        self, names: Sequence[str], rows: np.ndarray, codes: np.ndarray, most: int
    ) -> dict[str, float]:
        """The names that many units have, in sorted order, each with its noised count.

        Row rows[i] has the name names[codes[i]]. A unit gives 1 / sqrt(k) to each of its k distinct names,
        and to the first `most` in sorted order if it has more (Gopi et al. 2020, "weighted Gaussian").
        """
        distinct = sorted(set(names))
        rank_of_name = {name: rank for rank, name in enumerate(distinct)}
        ranks = np.array([rank_of_name[name] for name in names], np.int32)

        # A pair is a unit and a name in one number. The pairs are sorted by unit, and then by name.
        width = max(len(distinct), 1)
        pairs = self.owners[rows].astype(np.int64, copy=False)
        pairs *= width
        pairs += ranks[codes]
        pairs.sort()
        exact = np.zeros(len(distinct))
        start = 0
        while start < len(pairs):
            last_unit = pairs[min(start + _AT_ONCE, len(pairs)) - 1] // width
            stop = int(pairs.searchsorted((last_unit + 1) * width))  # so that a unit's votes stay together
            np.add.at(exact, *_weighted_votes(pairs[start:stop], width, most))
            start = stop
        counts = self.statistics.release(exact, _SENSITIVITY, self.share)
        # A name without a vote, such as one that only test rows have, is no candidate.
        passed = np.flatnonzero((exact > 0) & (counts > self.threshold(most)))
        return {distinct[rank]: float(counts[rank]) for rank in passed}

    def select_one_each(self, names: Sequence[str], codes: np.ndarray, most: int) -> dict[str, float]:
        """As `select`, where row i has the name names[codes[i]], or none if that code is negative."""
        rows = np.flatnonzero(codes >= 0)
        return self.select(names, rows, codes[rows], most)


def _in_parts(block: Any) -> Iterator[Any]:
    """A copy in float64 of an array or a sparse matrix [rows, width], some rows at a time."""
    if scipy.sparse.issparse(block):
        rows = scipy.sparse.csr_array(block, dtype=np.float64, copy=True)
        rows.sum_duplicates()  # a place that is listed twice would make the norm too low
        yield rows
        return
    block = np.atleast_2d(np.asarray(block))
    step = max(1, _AT_ONCE // max(1, block.shape[1]))
    for start in range(0, max(1, len(block)), step):
        yield block[start : start + step].astype(np.float64)


def _weighted_votes(pairs: np.ndarray, width: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The name's rank and the weight of each vote, from all the sorted pairs of some units."""
    is_new = np.diff(pairs, prepend=-1) > 0  # A vote is a distinct pair. np.unique takes many times as long.
    units, ranks = np.divmod(pairs[is_new], width)
    units -= units[0]
    votes_of_unit = np.bincount(units)
    first_vote_of_unit = votes_of_unit.cumsum() - votes_of_unit
    earlier_votes_of_unit = np.arange(len(units)) - first_vote_of_unit[units]
    kept = earlier_votes_of_unit < most
    kept_of_unit = np.minimum(votes_of_unit, most)[units[kept]]
    return ranks[kept], 1 / np.sqrt(kept_of_unit)  # k votes of 1 / sqrt(k) have a norm of 1


def beyond_noise(deviation: float, counts: int) -> float:
    """A level that noise of that deviation hardly ever lifts any of that many empty `counts` above."""
    return -deviation * float(scipy.special.ndtri(_FALSE_ALARMS / counts))


def one_hot(places: np.ndarray, width: int, values: np.ndarray | float = 1.0) -> "scipy.sparse.csr_matrix":
    """A sparse matrix [rows, width] with `values` at each row's `places`, which are [rows] or [rows, k]."""
    places_per_row = math.prod(places.shape[1:])
    row_starts = places_per_row * np.arange(len(places) + 1)
    data = np.broadcast_to(values, places.shape).astype(np.float64).ravel()
    return scipy.sparse.csr_matrix((data, places.ravel(), row_starts), shape=(len(places), width))
