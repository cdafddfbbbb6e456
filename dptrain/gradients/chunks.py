"""Running an engine on a step's units, a chunk at a time.

A unit whose rows differ in shape, or are too many for one call, comes in several parts. Their gradients are
averaged here, before any clipping. cutting.py decides how, from that unit alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from dptrain.gradients.cutting import Chunk, Cutter
from dptrain.gradients.engine import ROW_SHARES, Batch, Engine, any_tensor, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.privacy.contribution import Dense, UnitGradients
from dptrain.privacy.transfer import send

_NEVER_PADDED = 4  # the most rows of a part that `Cutter.padded` cannot have added to


class RowSource(Protocol):
    """What is needed of data/rows.py's Rows."""

    @property
    def lengths(self) -> Tensor | None:
        """int64 [rows, tensors whose length varies], or None if all rows have one shape."""

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        """One batch for each shape among `rows`, with the rising positions in `rows` that it holds."""

    def drawn_once(self, rows: Tensor) -> tuple["RowSource", Tensor]:
        """Rows that give the same each time that they are asked, and the numbers that `rows` have there."""


class _Parts(NamedTuple):
    """One call of the engine. A part is some rows of one unit that have one shape."""

    batch: Batch  # [parts, rows in each, ...]
    owners: np.ndarray  # [parts]: the position in the chunk of each part's unit
    shares: np.ndarray | None  # [parts]: each one's share of its unit's rows, or None if each is a whole unit


@dataclass
class _Progress:
    """How far the attempts at a chunk have got."""

    yielded: list[np.ndarray] = field(default_factory=list)  # the units that need no other attempt
    succeeded: float = 0.0  # a number of units. One that came in parts counts by the share that succeeded.


@dataclass(frozen=True)
class Chunks:
    """The `Gradients` of a private step: it fetches the sampled units' rows, and runs an engine on them."""

    rows: RowSource
    engine: Engine
    parameters: list[Tensor]  # the trainable ones, in the engine's order
    cutter: Cutter
    view: Callable[[Batch, Tensor], Batch] | None = None  # makes a random view of each row, from an int64
    failures: Failures = field(default_factory=Failures)

    def __call__(
        self, units: Sequence[Tensor], seeds: Sequence[Tensor] | None
    ) -> Iterator[list[UnitGradients]]:
        """Yields the gradients of some units at a time, one entry for each parameter.

        `units` has a tensor of row numbers [units, rows in each] for each size of unit. `seeds` has the same
        shapes, and is for `view`. Each unit's gradient is yielded exactly once, unless the unit fails.
        """
        if any(map(len, units)):
            for chunk in self.cutter.chunks(Chunk.of(units, seeds), self.rows.lengths):
                yield from self._surviving(chunk)

    def _surviving(self, chunk: Chunk) -> Iterator[list[UnitGradients]]:
        """The gradients of one chunk. After an error, each unit that has none yet is run alone.

        It then gets the same rows as before, random ones too, so whether it fails does not depend on others.
        """
        count = len(chunk.sizes)
        source = self.rows
        numbers = chunk.rows
        if count > 1:  # a unit that is alone has no second attempt, and may have too many rows to keep
            source, numbers = self.rows.drawn_once(chunk.rows)
        progress = _Progress()
        with attempted() as attempt:
            yield from self._gradients(chunk, self._parts(chunk, source, numbers), progress)
        if attempt.error is not None and count == 1:
            self.failures.add(attempt.error)
        elif attempt.error is not None:
            del attempt  # its traceback holds the chunk's tensors
            done = {unit for owners in progress.yielded for unit in owners.tolist()}
            numbers_by_unit = numbers.split(chunk.sizes.tolist())
            for unit in sorted(set(range(count)) - done):
                alone = chunk.only(np.array([unit]))
                with attempted() as attempt:
                    yield from self._gradients(
                        alone, self._parts(alone, source, numbers_by_unit[unit]), progress
                    )
                if attempt.error is not None:
                    self.failures.add(attempt.error)
        self.failures.weigh(tried=count, failed=count - progress.succeeded)

    def _gradients(
        self, chunk: Chunk, calls: Iterator[_Parts], progress: _Progress
    ) -> Iterator[list[UnitGradients]]:
        """A unit that comes whole is yielded at once. One that comes in parts gets their mean, at the end."""
        totals: list[Tensor] = []  # for each parameter, [units, *shape]
        is_divided = np.zeros(len(chunk.sizes), bool)
        divided_succeeded = 0.0
        for batch, owners, shares in calls:
            failures_before = self.failures.count  # the loop engine counts the units that fail within it
            if shares is None:
                yield self.engine(batch)
                progress.yielded.append(owners)
                progress.succeeded += len(owners) - (self.failures.count - failures_before)
                continue
            if not totals:
                totals = [
                    parameter.new_zeros(len(is_divided), *parameter.shape) for parameter in self.parameters
                ]
            is_divided[owners] = True
            _add_parts(totals, self.engine(batch), owners, shares)
            divided_succeeded += shares.mean() * (len(owners) - (self.failures.count - failures_before))
        if totals:
            divided: slice | Tensor = slice(None)
            if not is_divided.all():
                divided = _sent(np.flatnonzero(is_divided), totals[0].device)
            yield [Dense(total[divided]) for total in totals]
            progress.succeeded += divided_succeeded

    def _parts(self, chunk: Chunk, source: RowSource, numbers: Tensor) -> Iterator[_Parts]:
        """The calls for a chunk, whose rows have these `numbers` in `source`."""
        for stretch in self.cutter.stretches(chunk, self.rows.lengths):
            is_all = len(stretch) == len(numbers)
            for found, batch in source.batches(numbers if is_all else numbers[stretch]):
                places = stretch[found.numpy()]
                if self.view is not None and chunk.seeds is not None:
                    batch = self.view(batch, send(chunk.seeds[places], any_tensor(batch).device))
                yield from self._by_unit(chunk, places, batch)

    def _by_unit(self, chunk: Chunk, places: np.ndarray, batch: Batch) -> Iterator[_Parts]:
        """The calls for a batch [rows, ...] of one shape, which holds the chunk's rows at these `places`."""
        count = len(chunk.sizes)
        is_all = len(places) == len(chunk.rows)
        is_unpadded = chunk.sizes[0] <= _NEVER_PADDED or not self.cutter.pads
        if is_all and chunk.is_even and is_unpadded and not chunk.by_row:  # the usual case
            yield _Parts(_unflattened(batch, count), np.arange(count), shares=None)
            return
        owner_of_row = chunk.sizes.cumsum().searchsorted(places, side="right")
        if chunk.by_row:
            yield _Parts(_unflattened(batch, len(places)), owner_of_row, 1 / chunk.sizes[owner_of_row])
            return
        owners, starts, sizes = np.unique(owner_of_row, return_index=True, return_counts=True)
        is_whole = sizes == chunk.sizes[owners]
        widths = np.where(is_whole & (chunk.rows_at_once is None), self.cutter.padded(sizes), sizes)
        # The engine takes equally many rows of each part, so each width is a call of its own.
        for width, whole in sorted(set(zip(widths.tolist(), is_whole.tolist(), strict=True))):
            chosen = (widths == width) & (is_whole == whole)
            shares = None if whole else sizes[chosen] / chunk.sizes[owners[chosen]]
            yield _Parts(self._filled_up(batch, starts[chosen], sizes[chosen], width), owners[chosen], shares)

    def _filled_up(self, batch: Batch, starts: np.ndarray, sizes: np.ndarray, width: int) -> Batch:
        """Tensors [parts, width, ...]. A part with fewer rows repeats its own last one, without weight."""
        device = any_tensor(batch).device
        positions = np.arange(width)
        rows = starts[:, None] + np.minimum(positions, sizes[:, None] - 1)
        parts = indexed(batch, _sent(rows, device))
        if self.cutter.pads and width > _NEVER_PADDED:
            shares = (positions < sizes[:, None]) / sizes[:, None]
            parts[ROW_SHARES] = _sent(shares.astype(np.float32), device)
        return parts


def _add_parts(
    totals: list[Tensor], gradients: list[UnitGradients], owners: np.ndarray, shares: np.ndarray
) -> None:
    """Add each part's gradient, times its share, to its own unit's total and to no other."""
    device = totals[0].device
    places = _sent(owners, device)
    factors = _sent(shares.astype(np.float32), device)
    for total in totals:
        values = gradients.pop(0).dense()  # popped, so that only one parameter is written out at a time
        total.index_add_(0, places, values * factors.view(-1, *[1] * (values.ndim - 1)))


def _unflattened(batch: Batch, parts: int) -> Batch:
    return {name: tensor.unflatten(0, (parts, -1)) for name, tensor in batch.items()}


def _sent(values: np.ndarray, device: torch.device) -> Tensor:
    return send(torch.from_numpy(values), device)
