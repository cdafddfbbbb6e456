"""Where a numeric column's values lie, from noised histograms.

Nothing is assumed about the values. They are put on a signed logarithmic axis that covers every
magnitude, and each round counts them in finer cells where the last round found mass. So a skewed
column and a narrow one far from zero are both resolved, as far as the noise allows.

Privacy: each round releases one histogram, whose cells are disjoint and were chosen from earlier noised
counts. A row adds its weight to one cell at most, and a unit's weights sum to 1 at most. So adding or
removing a unit moves the counts by at most 1 in L1, and so in L2. Every round is made, whatever the earlier
ones found, and their shares add up to the column's. `_OnAxis` is the only code here that uses values, and its
counts go straight to `Statistics.release`. All the rest is post-processing.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dptrain.data.estimates.row_blocks import row_blocks
from dptrain.privacy.statistics import Statistics

ROUNDS = (0.4, 0.2, 0.2, 0.2)  # the share of the column's budget that each round spends
# The noise is treated as having at least this standard deviation, so that finer structure is ignored even in
# a run without noise.
LEAST_DEVIATION = 2.0
ABOVE_ZERO = 1e-300  # the upper edge of the bin that common zeros get
# The axis is asinh(x * gain). It covers magnitudes up to 1e19, and each coarse cell spans a factor of 3.
_AXIS_GAIN = 2.0**40
_AXIS_LIMIT = 72.0
_COARSE_CELLS = 128
_FRACTIONAL_SHARE = 0.5  # Noise alone puts up to about a third of a whole column's mass between its values.
_QUANTILE_LEVELS = (np.arange(512) + 0.5) / 512


class Cell(NamedTuple):
    """An interval of the axis, and the estimated number of units in it."""

    left: float
    right: float
    mass: float
    sharp: bool = False  # the mass filled at most two pieces when last counted, so it may be far narrower


@dataclass(frozen=True)
class NoisedDistribution:
    """A noised estimate of a column's distribution: some exact zeros, and uniform mass within each cell."""

    zeros: float
    cells: list[Cell]
    clear: bool  # whether the mass stood out so far that it can hardly be noise

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The quantiles of the non-zero values at `levels` in [0, 1], in the column's own units."""
        left, right, mass, _ = np.array(self.cells).T
        wanted = levels * mass.sum()
        reached = mass.cumsum()
        cell = np.searchsorted(reached, wanted).clip(max=len(mass) - 1)
        on_axis = right[cell] - (right - left)[cell] * (reached[cell] - wanted) / mass[cell]
        return np.sinh(on_axis) / _AXIS_GAIN

    def centre_and_scale(self) -> tuple[float, float]:
        """The mean and the standard deviation, with the non-zero values winsorised by 2% at each end."""
        points = self.quantiles(_QUANTILE_LEVELS.clip(0.02, 0.98))
        nonzero_share = 1 - self.zeros / (self.zeros + sum(cell.mass for cell in self.cells))
        centre = nonzero_share * points.mean()
        variance = nonzero_share * ((points - centre) ** 2).mean() + (1 - nonzero_share) * centre**2
        return float(centre), max(math.sqrt(variance), 1e-12 * abs(centre), 1e-30)

    def ends(self) -> list[float]:
        """About the lowest and the highest value: the non-zero ones' middle 96%, and any common zeros."""
        ends = self.quantiles(np.array([0.02, 0.98])).tolist()
        if self.zeros:
            ends.append(0.0)
        return [min(ends), max(ends)]

    def may_be_whole(self) -> bool:
        """False if much of the mass lies in cells that hold no whole number."""
        left, right, mass, _ = np.array(self.cells).T
        between_wholes = np.ceil(np.sinh(left) / _AXIS_GAIN) > np.sinh(right) / _AXIS_GAIN
        return bool(mass[between_wholes].sum() < _FRACTIONAL_SHARE * (mass.sum() + self.zeros))

    def edges(self, bins: int) -> list[float]:
        """Boundaries of about equally full bins. Zero, if it is common, has a bin of its own."""
        centre, scale = self.centre_and_scale()
        step = scale / 4096  # merges the edges that fall on one common value
        edges = centre + step * np.ceil((self.quantiles(np.arange(1, bins) / bins) - centre) / step)
        if self.zeros:
            edges = np.append(edges, [-ABOVE_ZERO, ABOVE_ZERO])
        return np.unique(edges).tolist()


def estimate(
    values: np.ndarray, weights: np.ndarray, statistics: Statistics, share: float, certain: bool = False
) -> NoisedDistribution | None:
    """The column's noised distribution, or None if nothing stands out from the noise.

    `values` and `weights` are [rows], with NaN for a missing value. This spends `share` of the budget. Pure
    noise is mistaken for a distribution about once in 14 tries. `certain` lowers that to under once in 1,000,
    but misses more columns whose signal is weak.
    """
    on_axis = [_OnAxis.of(values[block], weights[block]) for block in row_blocks(len(values), width=4)]
    coarse_edges = np.linspace(-_AXIS_LIMIT, _AXIS_LIMIT, _COARSE_CELLS + 1)
    cells: list[Cell] = []
    clear = False
    # The zeros and the coarse cells can be counted in several rounds. Those counts are pooled by their
    # precisions, which are the inverses of their noise's variances.
    weighted_zeros = 0.0
    zero_precision = 0.0
    weighted_coarse = np.zeros(_COARSE_CELLS)
    coarse_precision = 0.0
    for round_share in ROUNDS:
        noise = max(statistics.deviation(sensitivity=1.0, share=share * round_share), LEAST_DEVIATION)
        # Until some mass is found, every round counts the whole axis again.
        cuts = [_piece_edges(cell, noise) for cell in cells] if cells else [coarse_edges]
        edges = np.unique(np.concatenate(cuts))
        exact = np.sum([block.count(edges) for block in on_axis], axis=0)
        counts = statistics.release(exact, sensitivity=1.0, share=share * round_share)
        weighted_zeros += counts[-1] / noise**2
        zero_precision += 1 / noise**2
        if cells:
            refined: list[Cell] = []
            for cell, cut in zip(cells, cuts, strict=True):
                piece_counts = counts[np.searchsorted(edges, cut[:-1])]
                refined += _refine(cell, cut, piece_counts, noise)
            if refined:
                cells = refined
        else:
            weighted_coarse += counts[:-1] / noise**2
            coarse_precision += 1 / noise**2
            coarse_counts = weighted_coarse / coarse_precision
            coarse_noise = coarse_precision**-0.5
            cells = _locate(coarse_edges, coarse_counts, coarse_noise, certain)
            clear = bool(_locate(coarse_edges, coarse_counts, coarse_noise, certain=True))
    if not cells:
        return None
    has_zeros = weighted_zeros > 3 * math.sqrt(zero_precision)  # their count is three deviations above 0
    zeros = weighted_zeros / zero_precision if has_zeros else 0.0
    return NoisedDistribution(zeros, cells, clear)


@dataclass(frozen=True)
class _OnAxis:
    """Some of the private values, sorted once so that each round need only look for its edges."""

    positions: np.ndarray  # rising, of the values that are neither 0 nor missing
    weights: np.ndarray | None  # of those, and then one more 0; None if each is 1
    zeros: float  # their total weight

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray) -> "_OnAxis":
        zeros = float(weights.sum(where=values == 0))
        counted = (values < 0) | (values > 0)
        positions = values[counted].astype(np.float64, copy=False)
        np.clip(positions, -8e18, 8e18, out=positions)
        positions *= _AXIS_GAIN
        np.arcsinh(positions, out=positions)
        weights_in_order = None
        if (weights != 1).any():
            weights_in_order = np.append(weights[counted][positions.argsort()], 0.0)
        positions.sort()
        return _OnAxis(positions, weights_in_order, zeros)

    def count(self, edges: np.ndarray) -> np.ndarray:
        """The total weight between each pair of adjacent edges, followed by that of the exact zeros.

        A row has one cell, which its own value decides. A value that is outside the edges has none.
        """
        starts = self.positions.searchsorted(edges)
        totals = np.diff(starts).astype(np.float64)
        if self.weights is not None:
            totals = np.where(totals > 0, np.add.reduceat(self.weights, starts)[:-1], 0.0)
        return np.append(totals, self.zeros)


def _piece_edges(cell: Cell, noise: float) -> np.ndarray:
    """The edges of the pieces in which the next round counts this cell.

    A sharp cell gets many pieces, because a spike stands out among any number of them. Any other cell gets
    few, because its shape shows only if each piece stands out from the noise.
    """
    signal_to_noise = cell.mass / noise
    pieces = min(signal_to_noise**2 / 2, 2048) if cell.sharp else min(signal_to_noise ** (2 / 3), 32)
    distinguishable = (cell.right - cell.left) / 1e-13  # narrower pieces would be lost to float64's rounding
    count = max(1, round(min(pieces, distinguishable)))
    return np.linspace(cell.left, cell.right, count + 1)


def _cell_of_run(edges: np.ndarray, counts: np.ndarray, start: int, end: int) -> Cell:
    return Cell(edges[start], edges[end], counts[start:end].sum(), sharp=end - start <= 2)


def _locate(edges: np.ndarray, counts: np.ndarray, noise: float, certain: bool) -> list[Cell]:
    """The cells in which the coarse histogram shows mass, in order along the axis."""
    runs = _runs(counts, noise)
    scores = [counts[start:end].sum() / (noise * math.sqrt(end - start)) for start, end in runs]
    if certain and max(scores, default=0) < 5:
        return []
    magnitudes = [abs(edges[start] + edges[end]) / 2 for start, end in runs]
    # A false positive far from the main mass would ruin the scale, so such a run needs a higher score.
    return sorted(
        _cell_of_run(edges, counts, start, end)
        for (start, end), magnitude, score in zip(runs, magnitudes, scores, strict=True)
        if abs(magnitude - magnitudes[0]) < 5 or score > 6
    )


def _refine(cell: Cell, edges: np.ndarray, counts: np.ndarray, noise: float) -> list[Cell]:
    """The cells into which this one's mass divides, as far as its pieces' counts differ beyond the noise."""
    even = cell.mass / len(counts)  # what each piece would hold if the mass were uniform
    if not cell.sharp:  # each count is shrunk towards that, the more so the noisier it is
        masses = even + (counts - even) * even**2 / (even**2 + noise**2)
        return [Cell(edges[at], edges[at + 1], masses[at]) for at in np.flatnonzero(masses > even / 4)]
    runs = sorted(_runs(counts - even, noise))
    if not runs:
        return [cell._replace(sharp=False)]
    parts = [_cell_of_run(edges, counts, start, end) for start, end in runs]
    mass_in_runs = sum(part.mass for part in parts)
    pieces_in_runs = sum(end - start for start, end in runs)
    rest = cell.mass - mass_in_runs
    if rest > max(2 * noise * math.sqrt(pieces_in_runs + 1), mass_in_runs / 4):
        # If only spikes were found, the remaining mass may lie anywhere in the cell. If a wider peak was
        # found, it is taken to be that peak's tails.
        first_start, _ = runs[0]
        _, last_end = runs[-1]
        tail_width = len(counts) if all(part.sharp for part in parts) else last_end - first_start
        bounds = np.clip([first_start - tail_width, *np.ravel(runs), last_end + tail_width], 0, len(counts))
        gaps = [(start, end) for start, end in bounds.reshape(-1, 2) if start < end]
        room = sum(end - start for start, end in gaps)
        parts += [Cell(edges[start], edges[end], rest * (end - start) / room) for start, end in gaps]
    return sorted(parts)


def _runs(counts: np.ndarray, noise: float) -> list[tuple[int, int]]:
    """The (start, end) of disjoint runs of cells whose sum stands out from the noise, the clearest first."""
    starts, ends = _windows(len(counts))
    cumulative = np.concatenate([[0.0], counts.cumsum()])
    scores = (cumulative[ends] - cumulative[starts]) / (noise * np.sqrt(ends - starts))
    threshold = math.sqrt(2 * math.log(len(counts))) + 0.8  # a little above the best score of pure noise
    runs: list[tuple[int, int]] = []
    best = scores.argmax()
    while scores[best] > threshold and len(runs) < 16:
        runs.append((int(starts[best]), int(ends[best])))
        overlapping = (starts < ends[best]) & (ends > starts[best])
        scores[overlapping] = 0
        best = scores.argmax()
    return runs


@lru_cache(maxsize=64)
def _windows(length: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and the ends of the runs to try among that many cells: every run of up to 16 widths."""
    widths = np.unique(np.geomspace(1, length, 16).round().astype(int))
    starts = [np.arange(length - width + 1) for width in widths]
    ends = [np.arange(width, length + 1) for width in widths]
    return np.concatenate(starts), np.concatenate(ends)
