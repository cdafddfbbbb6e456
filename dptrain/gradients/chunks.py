"""A step's units, turned into gradients one bounded chunk at a time.

Rows of different shapes are never padded to fit each other: the engine gets each shape in a separate call.
So one unit may come in several parts, whose gradients are averaged here, before any clipping. How a unit is
divided depends on that unit alone, and never on the units that share its chunk.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dptrain.gradients.engine import Batch, Engine, any_tensor, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.privacy.contribution import Dense, UnitGradients
from dptrain.privacy.transfer import send

# The most memory for the written-out gradients of units that are put together from parts.
_SUMMED_BYTES = 128 << 20


class RowSource(Protocol):
    """What is needed of data/rows.py's Rows."""

    @property
    def lengths(self) -> Tensor | None:
        """int64 [rows, tensors whose length varies], or None if all rows have one shape."""

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        """One batch for each shape among `rows`, with the rising positions in `rows` that it holds."""

    def drawn_once(self, rows: Tensor) -> tuple["RowSource", Tensor]:
        """Rows that give the same each time that they are asked, and the numbers that `rows` have there."""


class _Chunk(NamedTuple):
    """Units that are worked on together."""

    units: Tensor  # int64 [units, rows in each]: the numbers of each unit's rows
    seeds: Tensor | None  # int64, of the same shape: what `Chunks.view` makes each row's view from
    rows_at_once: int | None = None  # set for a lone unit that has too many rows to run at once

    def select(self, positions: Tensor | slice, rows_at_once: int | None) -> "_Chunk":
        seeds = None if self.seeds is None else self.seeds[positions]
        return _Chunk(self.units[positions], seeds, rows_at_once)


@dataclass
class _Progress:
    """How far the attempts at a chunk have got."""

    yielded: list[Tensor] = field(default_factory=list)  # the positions of units that need no other attempt
    succeeded: float = 0.0  # a number of units. One that came in parts counts by the share that succeeded.


@dataclass(frozen=True)
class Chunks:
    """The `Gradients` of a private step: it fetches the sampled units' rows, and runs an engine on them."""

    rows: RowSource
    engine: Engine
    parameters: list[Tensor]  # the trainable ones, in the engine's order
    size: int  # the number of rows in a chunk
    at_length: int | None = None  # a row longer than this counts for more in proportion
    slack: float = 0.0  # the share by which a chunk may pass `size`
    divisible: bool = True  # whether a unit's gradient is the mean of its rows' gradients
    view: Callable[[Batch, Tensor], Batch] | None = None  # makes a random view of each row, from an int64
    failures: Failures = field(default_factory=Failures)

    def __call__(self, units: Tensor, seeds: Tensor | None) -> Iterator[list[UnitGradients]]:
        """Yields the gradients of some units at a time, one entry for each parameter.

        `units` is int64 [units, rows in each], and holds row numbers. `seeds` has the same shape, and is for
        `view`. Each unit's gradient is yielded exactly once, unless the unit fails.
        """
        if len(units) == 0:
            return
        all_units = _Chunk(units, seeds)
        if self.rows.lengths is None and units.numel() <= self.size:  # one chunk, with nothing to decide
            yield from self._surviving(all_units)
            return
        for chunk in self._cut(all_units):
            yield from self._surviving(chunk)

    def _surviving(self, chunk: _Chunk) -> Iterator[list[UnitGradients]]:
        """The gradients of one chunk. After an error, each unit that has none yet is run alone.

        It then gets the same rows as before, random ones too, so whether it fails does not depend on others.
        """
        count = len(chunk.units)
        source = self
        if count > 1:  # a unit that is alone has no second attempt, and may have too many rows to keep
            rows, units = self.rows.drawn_once(chunk.units)
            source = replace(self, rows=rows)
            chunk = _Chunk(units, chunk.seeds, chunk.rows_at_once)
        progress = _Progress()
        with attempted() as attempt:
            yield from source._gradients(chunk, progress)
        if attempt.error is not None and count == 1:
            self.failures.add(attempt.error)
        elif attempt.error is not None:
            del attempt  # its traceback holds the chunk's tensors
            done = {unit for owners in progress.yielded for unit in owners.tolist()}
            for unit in sorted(set(range(count)) - done):
                with attempted() as attempt:
                    alone = chunk.select(slice(unit, unit + 1), chunk.rows_at_once)
                    yield from source._gradients(alone, progress)
                if attempt.error is not None:
                    self.failures.add(attempt.error)
        self.failures.weigh(tried=count, failed=count - progress.succeeded)

    def _cut(self, all_units: _Chunk) -> Iterator[_Chunk]:
        """Chunks that hold each unit once. A unit that is too large for any chunk comes alone."""
        units = all_units.units
        lengths = self.rows.lengths
        row_costs = torch.ones(len(units))  # how many ordinary rows each row of a unit counts for
        if lengths is not None and self.at_length is not None:
            row_costs = (lengths[units].amax((1, 2)) / self.at_length).clamp(min=1)
        too_large = (units.shape[1] * row_costs > self.size) & self.divisible
        for unit in too_large.nonzero():
            yield all_units.select(unit, rows_at_once=max(1, int(self.size / row_costs[unit])))
        others = (~too_large).nonzero()[:, 0]
        if len(others) == 0:
            return
        if lengths is None:
            groups = self._equal_groups(others, units.shape[1])
        else:
            shape_ranks = lengths[units[others, 0]].unique(dim=0, return_inverse=True)[1]
            by_shape = others[shape_ranks.argsort(stable=True)]
            groups = self._groups_by_cost(by_shape, units.shape[1], row_costs[by_shape])
        for positions in groups:
            yield all_units.select(positions, rows_at_once=None)

    def _equal_groups(self, positions: Tensor, rows_per_unit: int) -> tuple[Tensor, ...]:
        # Every chunk passes over all the weights, so a few units too many do not get a further chunk. Chunks
        # of equal size have few shapes over a run, and a CPU compiles and keeps kernels for each shape.
        most_units = max(1, self.size // rows_per_unit)
        tolerated = int(self.slack * most_units)
        return positions.tensor_split(max(1, math.ceil((len(positions) - tolerated) / most_units)))

    def _groups_by_cost(self, positions: Tensor, rows_per_unit: int, row_costs: Tensor) -> tuple[Tensor, ...]:
        shares = rows_per_unit * row_costs.double() / self.size  # of a chunk, that each unit takes
        if rows_per_unit > 1:  # the unit may come in parts, and then its gradient is written out
            gradient_bytes = sum(parameter.nbytes for parameter in self.parameters)
            shares = shares.clamp(min=gradient_bytes / _SUMMED_BYTES)
        # With the shares laid end to end, a unit belongs to the chunk in which its middle falls.
        chunk_numbers = (shares.cumsum(0) - shares / 2).floor()
        counts = chunk_numbers.unique_consecutive(return_counts=True)[1]
        return positions.split(counts.tolist())

    def _gradients(self, chunk: _Chunk, progress: _Progress) -> Iterator[list[UnitGradients]]:
        """A unit that comes whole is yielded at once. One that comes in parts gets their mean, at the end."""
        count, rows_per_unit = chunk.units.shape
        totals: list[Tensor] = []  # for each parameter, [units, *shape]
        is_divided = torch.zeros(count, dtype=torch.bool)
        divided_succeeded = 0.0
        for owners, part in self._parts(chunk):
            rows = any_tensor(part).shape[1]
            failures_before = self.failures.count  # the loop engine counts the units that fail within it
            if rows == rows_per_unit:
                yield self.engine(part)
                progress.yielded.append(owners)
                progress.succeeded += len(owners) - (self.failures.count - failures_before)
                continue
            if not totals:
                totals = [parameter.new_zeros(count, *parameter.shape) for parameter in self.parameters]
            is_divided[owners] = True
            device = any_tensor(part).device
            for total, gradient in zip(totals, self.engine(part), strict=True):
                total.index_add_(0, send(owners, device), gradient.dense(), alpha=rows / rows_per_unit)
            parts_succeeded = len(owners) - (self.failures.count - failures_before)
            divided_succeeded += parts_succeeded * rows / rows_per_unit
        if totals:
            divided = slice(None) if is_divided.all() else send(is_divided.nonzero()[:, 0], totals[0].device)
            yield [Dense(total[divided]) for total in totals]
            progress.succeeded += divided_succeeded

    def _parts(self, chunk: _Chunk) -> Iterator[tuple[Tensor, Batch]]:
        """Yields the position in the chunk of each part's unit, and tensors [parts, rows in each, ...].

        A part is those of one unit's rows that have one shape.
        """
        count, rows_per_unit = chunk.units.shape
        all_rows = chunk.units.flatten()
        for stretch in torch.arange(len(all_rows)).split(chunk.rows_at_once or len(all_rows)):
            for places_in_stretch, batch in self.rows.batches(all_rows[stretch]):
                places = stretch[places_in_stretch]
                device = any_tensor(batch).device
                if self.view is not None and chunk.seeds is not None:
                    batch = self.view(batch, send(chunk.seeds.flatten()[places], device))
                if len(places) == len(all_rows):  # the usual case, in which no unit is divided
                    yield torch.arange(count), _unflattened(batch, (count, rows_per_unit))
                    continue
                # The engine takes equally many rows of each unit, so each size of part is yielded by itself.
                owners = places // rows_per_unit
                part_sizes = owners.bincount()[owners]
                for size in part_sizes.unique().tolist():
                    chosen = (part_sizes == size).nonzero()[:, 0]
                    parts = batch if len(chosen) == len(places) else indexed(batch, send(chosen, device))
                    yield owners[chosen][::size], _unflattened(parts, (-1, size))


def _unflattened(batch: Batch, sizes: tuple[int, int]) -> Batch:
    return {name: tensor.unflatten(0, sizes) for name, tensor in batch.items()}
