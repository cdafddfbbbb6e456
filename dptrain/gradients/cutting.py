"""Choosing which units are worked on together, so that a step makes few calls, each of which fits in memory.

How a unit is divided or padded depends on that unit alone, and never on the units that share its chunk.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.whole_numbers import joined_ranges

# With chunks of at least this many rows, a further call costs more than some padding does.
MANY_ROWS = 256
# The written-out gradients of units that come in parts may take this much, or as much as a call does.
_LEAST_SUMMED_BYTES = 128 << 20
_MOST_CALLS_BY_ROW = 32  # for one chunk, whose fetched rows are kept until it ends


@dataclass(frozen=True)
class Chunk:
    """Units that are worked on together. Their rows are laid end to end."""

    rows: Tensor  # int64 [rows]: the rows' numbers
    sizes: np.ndarray  # int64 [units]: how many of them each unit has
    seeds: Tensor | None  # int64 [rows]: what each row's random view is made from
    rows_at_once: int | None = None  # set for a lone unit that has too many rows to run at once
    by_row: bool = False  # whether each row runs as a unit of its own, and a unit then gets its rows' mean

    @staticmethod
    def of(units: Sequence[Tensor], seeds: Sequence[Tensor] | None) -> "Chunk":
        """All the units of a step, from a tensor [units, rows in each] for each size of unit."""
        sizes = np.concatenate([np.full(len(group), group.shape[1]) for group in units])
        return Chunk(_joined(units), sizes, None if seeds is None else _joined(seeds))

    @property
    def starts(self) -> np.ndarray:
        """Where each unit's rows begin."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def is_even(self) -> bool:
        """Whether all the units have equally many rows."""
        return bool((self.sizes == self.sizes[0]).all())

    def only(self, units: np.ndarray) -> "Chunk":
        """The chunk of the units at these positions."""
        sizes = self.sizes[units]
        places = joined_ranges(torch.from_numpy(self.starts[units]), torch.from_numpy(sizes))
        seeds = None if self.seeds is None else self.seeds[places]
        return replace(self, rows=self.rows[places], sizes=sizes, seeds=seeds)


@dataclass(frozen=True)
class Cutter:
    """The public facts that decide how a step is cut."""

    size: int  # the number of rows in a call
    at_length: int | None = None  # a row longer than this counts for more in proportion
    slack: float = 0.0  # the share by which a call may pass `size`
    divisible: bool = True  # whether a unit's gradient is the mean of its rows' gradients
    uneven: bool = False  # whether units differ in their numbers of rows, as people and microbatches do
    # A user's model or loss has only passed a check that it keeps rows apart, so how a unit is divided could
    # change its gradient. `size` must then have no say: one row can move it, by making lengths vary or memory
    # run out. This gives the most rows of one unit that run together, from their own lengths.
    users_limit: Callable[[tuple[int, ...]], int] | None = None
    row_bytes: int = 0  # the memory that a row takes in a call
    gradient_bytes: int = 1  # the memory of one unit's gradient, written out

    @property
    def pads(self) -> bool:
        """Whether `padded` adds any rows."""
        return self._is_free and self.divisible and self.size >= MANY_ROWS

    def padded(self, sizes: np.ndarray) -> np.ndarray:
        """The numbers of rows that units of these sizes run with: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
        if not self.pads:
            return sizes
        step = 2 ** np.maximum(np.log2(sizes).astype(np.int64) - 1, 0)
        return (sizes + step - 1) // step * step

    def chunks(self, step: Chunk, lengths: Tensor | None) -> Iterator[Chunk]:
        """Chunks that hold each of the step's units once. `lengths` are those of all the dataset's rows."""
        if lengths is None and len(step.sizes) == len(step.rows) <= self.size:  # the usual case
            yield step
            return
        shapes, costs = self._shapes_and_costs(step.rows, lengths)
        shape = np.maximum.reduceat(shapes, step.starts)
        row_cost = np.maximum.reduceat(costs, step.starts)
        # A person's rows of several shapes cannot share a call, so they join other people's, row by row.
        by_row = shape != np.minimum.reduceat(shapes, step.starts)
        if self._is_free and lengths is not None and self._most_summed >= MANY_ROWS:
            by_row[:] = True  # The other people follow them, as that takes little memory.
        widths = self.padded(step.sizes)
        cost = np.where(by_row, np.add.reduceat(costs, step.starts), widths * row_cost)
        most_rows = self._most_rows(step, lengths, row_cost, np.flatnonzero(~by_row & (step.sizes > 1)))
        too_large = (widths > most_rows) & ~by_row & self.divisible

        for unit in np.flatnonzero(too_large):
            yield replace(step.only(np.array([unit])), rows_at_once=int(most_rows[unit]))
        whole = np.flatnonzero(~too_large & ~by_row)
        for alike in _grouped(whole, shape[whole] * (widths.max() + 1) + widths[whole]):
            for units in self._evenly(alike, self.size / cost[alike[0]]):
                yield step.only(units)
        divided = np.flatnonzero(by_row)
        for units in self._summed_together(divided, cost[divided]):
            yield replace(step.only(units), by_row=True)

    def stretches(self, chunk: Chunk, lengths: Tensor | None) -> Iterator[np.ndarray]:
        """The rising positions of those of the chunk's rows that are fetched and run at once."""
        places = np.arange(len(chunk.rows))
        if chunk.rows_at_once is not None:
            yield from np.split(places, places[chunk.rows_at_once :: chunk.rows_at_once])
        elif chunk.by_row:
            shapes, costs = self._shapes_and_costs(chunk.rows, lengths)
            for alike in _grouped(places, shapes):
                yield from self._evenly(alike, min(self.size / costs[alike[0]], self._most_summed))
        else:
            yield places

    @property
    def _is_free(self) -> bool:
        """Whether units are uneven, and can be padded or divided in any way without changing a gradient."""
        return self.uneven and self.users_limit is None

    def _most_rows(
        self, step: Chunk, lengths: Tensor | None, row_cost: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """How many of each unit's rows may run together. It need be right only for the `wanted` units."""
        most = np.maximum(self.size // row_cost, 1)
        if self.users_limit is not None and len(wanted) > 0 and lengths is None:
            most[wanted] = self.users_limit(())
        elif self.users_limit is not None and lengths is not None:
            own_lengths = lengths[step.rows[step.starts[wanted]]].tolist()
            most[wanted] = [self.users_limit(tuple(own)) for own in own_lengths]
        return most

    @property
    def _most_summed(self) -> int:
        """How many gradients may be written out at once."""
        return max(1, max(_LEAST_SUMMED_BYTES, self.size * self.row_bytes) // self.gradient_bytes)

    def _shapes_and_costs(self, rows: Tensor, lengths: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        """A number for each row's shape, and how many ordinary rows it counts for."""
        costs = np.ones(len(rows))
        if lengths is None:
            return np.zeros(len(rows), np.int64), costs
        own = lengths[rows].numpy()
        if self.at_length is not None:
            costs = np.maximum(costs, own.max(1) / self.at_length)
        return np.unique(own, axis=0, return_inverse=True)[1].ravel(), costs

    def _evenly(self, positions: np.ndarray, most: float) -> list[np.ndarray]:
        # Every call passes over all the weights, so a few too many do not get a further one. Calls of equal
        # size have few shapes over a run, and a CPU compiles and keeps kernels for each shape.
        most = max(1, int(most))
        tolerated = int(self.slack * most)
        return np.array_split(positions, max(1, math.ceil((len(positions) - tolerated) / most)))

    def _summed_together(self, units: np.ndarray, costs: np.ndarray) -> list[np.ndarray]:
        shares = np.maximum(costs / (_MOST_CALLS_BY_ROW * self.size), 1 / self._most_summed)
        # With the shares laid end to end, a unit belongs to the chunk in which its middle falls. One with a
        # share of 2 is then alone in it.
        shares = np.where(shares > 1, 2, shares)
        return _grouped(units, (shares.cumsum() - shares / 2).astype(np.int64))


def _grouped(positions: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The `positions` of each key, in their order."""
    return [positions[keys == key] for key in np.unique(keys)]


def _joined(groups: Sequence[Tensor]) -> Tensor:
    return groups[0].flatten() if len(groups) == 1 else torch.cat([group.flatten() for group in groups])
