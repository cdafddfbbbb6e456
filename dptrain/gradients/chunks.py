"""A step's units, turned into gradients one bounded chunk at a time.

Rows of different shapes are never padded to fit each other: each shape goes to the engine apart. How a unit's
rows are divided for that depends on the unit alone, never on the units that share its chunk.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from dptrain.gradients.engine import Batch, Engine, any_tensor, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.privacy.contribution import Dense, UnitGradients
from dptrain.privacy.transfer import send

_SUMMED_BYTES = 128 << 20  # of the written-out gradients of units that are put together from parts


class RowSource(Protocol):
    """What is needed of data/rows.py's Rows."""

    @property
    def lengths(self) -> Tensor | None:
        """int64 [rows, tensors whose length varies], or None if all rows have one shape."""

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        """One batch for each shape among `rows`, with the rising positions in `rows` that it holds."""

    def drawn_once(self, rows: Tensor) -> tuple["RowSource", Tensor]:
        """Rows that give the same each time that they are asked, and the numbers that `rows` have there."""


@dataclass
class _Outcome:
    """How far the attempts at a chunk have got."""

    yielded: list[Tensor] = field(default_factory=list)  # the positions of those that need no other attempt
    succeeded: float = 0.0  # in units, of which one with several parts may have succeeded in part


@dataclass(frozen=True)
class Chunks:
    """The `Gradients` of a private step."""

    rows: RowSource
    engine: Engine
    parameters: list[Tensor]
    size: int  # rows at once
    at_length: int | None = None  # a row longer than this counts for more in proportion
    slack: float = 0.0  # the share by which a chunk may pass `size`
    divisible: bool = True  # whether a unit's gradient is the mean of its rows' gradients
    view: Callable[[Batch, Tensor], Batch] | None = None  # makes a random view of each row, from an int64
    failures: Failures = field(default_factory=Failures)

    def __call__(self, units: Tensor, seeds: Tensor | None) -> Iterator[list[UnitGradients]]:
        """Yields the gradient of each of `units` [units, rows in each] once, unless it fails."""
        if len(units) == 0:
            return
        if self.rows.lengths is None and units.numel() <= self.size:  # one chunk, with nothing to decide
            yield from self._surviving(units, seeds, None)
            return
        for chosen, at_once in self._cut(units):
            yield from self._surviving(units[chosen], None if seeds is None else seeds[chosen], at_once)

    def _surviving(
        self, units: Tensor, seeds: Tensor | None, at_once: int | None
    ) -> Iterator[list[UnitGradients]]:
        """The gradients of one chunk. After an error, each unit that has none yet is run alone.

        It gets the same rows as before, random ones too, so it fails or not whatever the others did.
        """
        chunk = self
        if len(units) > 1:  # a unit that is alone has no second attempt, and may have too many rows to keep
            rows, units = self.rows.drawn_once(units)
            chunk = replace(self, rows=rows)
        outcome = _Outcome()
        with attempted() as attempt:
            yield from chunk._gradients(units, seeds, at_once, outcome)
        if attempt.error is not None and len(units) == 1:
            self.failures.add(attempt.error)
        elif attempt.error is not None:
            del attempt  # its traceback holds the chunk's tensors
            done = {unit for owners in outcome.yielded for unit in owners.tolist()}
            for unit in sorted(set(range(len(units))) - done):
                alone = slice(unit, unit + 1)
                with attempted() as attempt:
                    yield from chunk._gradients(
                        units[alone], None if seeds is None else seeds[alone], at_once, outcome
                    )
                if attempt.error is not None:
                    self.failures.add(attempt.error)
        self.failures.weigh(len(units), len(units) - outcome.succeeded)

    def _cut(self, units: Tensor) -> Iterator[tuple[Tensor, int | None]]:
        """The positions of each chunk's units. One too large for a chunk comes with its rows at once."""
        each, lengths = units.shape[1], self.rows.lengths
        costs = torch.ones(len(units))  # of one row of each unit
        if lengths is not None and self.at_length is not None:
            costs = (lengths[units].amax((1, 2)) / self.at_length).clamp(min=1)
        large = (each * costs > self.size) & self.divisible
        for unit in large.nonzero():
            yield unit, max(1, int(self.size / costs[unit]))
        rest = (~large).nonzero()[:, 0]
        if len(rest) == 0:
            return
        if lengths is None:
            most = max(1, self.size // each)
            # Every chunk passes over all the weights, so a few units too many make no further one. Chunks of
            # equal size have few shapes over a run, and a CPU compiles and keeps kernels for each shape.
            chunks = rest.tensor_split(max(1, math.ceil((len(rest) - int(self.slack * most)) / most)))
        else:
            rest = rest[lengths[units[rest, 0]].unique(dim=0, return_inverse=True)[1].argsort(stable=True)]
            shares = each * costs[rest].double() / self.size
            if each > 1:
                shares = shares.clamp(min=sum(p.nbytes for p in self.parameters) / _SUMMED_BYTES)
            counts = (shares.cumsum(0) - shares / 2).floor().unique_consecutive(return_counts=True)[1]
            chunks = rest.split(counts.tolist())
        yield from ((chunk, None) for chunk in chunks)

    def _gradients(
        self, units: Tensor, seeds: Tensor | None, at_once: int | None, outcome: _Outcome
    ) -> Iterator[list[UnitGradients]]:
        """A unit whose rows do not come in one batch gets the mean of its parts, before any clipping."""
        each = units.shape[1]
        totals: list[Tensor] = []
        divided = torch.zeros(len(units), dtype=torch.bool)
        succeeded = 0.0  # of the divided units
        for owners, part in self._parts(units, seeds, at_once):
            rows, device = any_tensor(part).shape[1], any_tensor(part).device
            failures = self.failures.count  # an engine that runs units one by one adds its own
            if rows == each:
                yield self.engine(part)
                outcome.yielded.append(owners)
                outcome.succeeded += len(owners) - (self.failures.count - failures)
                continue
            totals = totals or [p.new_zeros(len(units), *p.shape) for p in self.parameters]
            divided[owners] = True
            for total, gradient in zip(totals, self.engine(part), strict=True):
                total.index_add_(0, send(owners, device), gradient.dense(), alpha=rows / each)
            succeeded += (len(owners) - (self.failures.count - failures)) * rows / each
        if totals:
            chosen = slice(None) if divided.all() else send(divided.nonzero()[:, 0], totals[0].device)
            yield [Dense(total[chosen]) for total in totals]
            outcome.succeeded += succeeded

    def _parts(
        self, units: Tensor, seeds: Tensor | None, at_once: int | None
    ) -> Iterator[tuple[Tensor, Batch]]:
        """Tensors [parts, rows in each, ...] and each part's unit. A part is a unit's rows of one shape."""
        each, flat = units.shape[1], units.flatten()
        for stretch in torch.arange(len(flat)).split(at_once or len(flat)):
            for places, batch in self.rows.batches(flat[stretch]):
                places, device = stretch[places], any_tensor(batch).device
                if self.view is not None and seeds is not None:
                    batch = self.view(batch, send(seeds.flatten()[places], device))
                if len(places) == len(flat):  # the usual case, in which no unit is divided
                    yield torch.arange(len(units)), {n: t.unflatten(0, units.shape) for n, t in batch.items()}
                    continue
                owners = places // each
                counts = owners.bincount()[owners]
                for count in counts.unique().tolist():
                    chosen = (counts == count).nonzero()[:, 0]
                    part = batch if len(chosen) == len(places) else indexed(batch, send(chosen, device))
                    yield owners[chosen][::count], {n: t.unflatten(0, (-1, count)) for n, t in part.items()}
