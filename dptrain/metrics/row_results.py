"""Each row's results under the present weights, for a Tally. No row may have a say in another's."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.data.rows import Batch, Rows
from dptrain.gradients.batchable import Batchable, as_if_compiled
from dptrain.gradients.engine import any_tensor, copied, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.gradients.isolation import isolated
from dptrain.gradients.parameter_copies import parameter_copies, parameter_copy
from dptrain.gradients.stacked import for_each_unit
from dptrain.metrics.common import GROUPS
from dptrain.metrics.sampled_units import sampled_rows
from dptrain.privacy.randomness import forked_generators
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.torch_private import version_of

RowResults = dict[str, np.ndarray]  # by name, float64 [rows, ...]


class _Part(NamedTuple):
    """The results of some rows."""

    rows: Tensor  # their numbers
    results: Batch


def _joined(first: _Part, others: Iterator[_Part], most: int) -> tuple[Tensor, RowResults]:
    """The numbers and the results of all the parts' rows, which are `most` at most.

    Each part is copied as it comes. Small tensors that stayed among a chunk's large ones would keep the
    allocator from using that memory again, and it would grow with every chunk.
    """
    numbers = first.rows.new_empty(most)
    results = {
        name: values.new_empty((most, *values.shape[1:]), dtype=torch.float64)
        for name, values in first.results.items()
    }
    count = 0
    for part in chain([first], others):
        places = slice(count, count + len(part.rows))
        numbers[places] = part.rows
        for name, values in results.items():
            values[places] = part.results[name]
        count = places.stop
    return numbers[:count], {name: values[:count].numpy() for name, values in results.items()}


@dataclass(frozen=True)
class Measure:
    """Runs `results`, which gives tensors [rows, ...] for a batch, on the training rows or the test rows.

    The checks before training saw a user's code in training mode only. So here it is shown one row at a time,
    under vmap if it can run there, and what it writes to itself is lost.
    """

    results: Callable[[Batch], Batch]
    module: nn.Module
    users_loss: object
    is_users_code: bool
    made_up: Batch  # a few synthetic rows
    failures: Failures

    @torch.no_grad()
    def tallied(
        self, rows: Rows | None, statistics: Statistics, at_once: int, at_length: int | None, rate: float
    ) -> tuple[RowResults, Tally]:
        """The results of the rows, and the Tally through which alone anything may be learnt of them.

        Each unit is kept independently at that `rate`, and a row on which the model fails is left out. The
        model takes `at_once` rows at a time, if they have the length `at_length`.
        """
        copies: dict[str, Tensor] = {}
        if self.is_users_code:
            copies = parameter_copies(self.module)
            with attempted() as attempt:
                self._of_batch(self.made_up, copies)
            if attempt.error is not None:  # it does not run under vmap
                at_once = 1

        parts: Iterator[_Part] = iter(())
        most = 0
        if rows:
            sampled = sampled_rows(rows, rate)
            most = len(rows if sampled is None else sampled)
            chunks = rows.chunks(at_once, at_length, sampled)
            parts = (part for chunk in chunks for part in self._of_chunk(rows, chunk, copies))
        first = next(parts, None)
        if first is None:  # a made-up row then gives the results their shapes
            of_one_row = self._of_batch(indexed(self.made_up, slice(1)), copies)
            first = _Part(torch.arange(0), indexed(of_one_row, slice(0)))

        numbers, results = _joined(first, parts, most)
        if rows is not None and rows.groups is not None:
            results[GROUPS] = rows.groups[numbers].numpy()
        users = None
        if rows is not None and rows.users is not None:
            users = rows.users[numbers].numpy()
        return results, Tally.of(statistics, len(numbers), users)

    def _of_chunk(self, rows: Rows, chunk: Tensor, copies: dict[str, Tensor]) -> Iterator[_Part]:
        """The results of those of the rows numbered `chunk` that do not fail."""
        source, numbers = rows.tolerating(self.failures).drawn_once(chunk)

        def of_places(places: Tensor) -> list[tuple[Tensor, Batch]]:
            batches = source.batches(numbers[places])
            return [(places[among], self._of_batch(batch, copies)) for among, batch in batches]

        survivors = self.failures.surviving(of_places, torch.arange(len(chunk)))
        for places, results in chain.from_iterable(survivors):
            yield _Part(chunk[places], results)

    def _of_batch(self, batch: Batch, copies: dict[str, Tensor]) -> Batch:
        """`copies` stand in for the parameters. One that the model writes to is replaced by a new one."""
        versions = {name: version_of(copy) for name, copy in copies.items()}
        # A user's code may seed the generators, from which the sample and the items' keys are drawn.
        generators = forked_generators(any_tensor(batch).device) if self.is_users_code else nullcontext()
        try:
            with generators, isolated(self.module, copies, self.users_loss):
                if self.is_users_code and len(any_tensor(batch)) > 1:
                    units = indexed(copied(batch), (slice(None), None))
                    results = indexed(for_each_unit(self._of_one_row, units), (slice(None), 0))
                else:
                    results = self.results(copied(batch))
        finally:
            for name, version in versions.items():
                if version_of(copies[name]) != version:
                    copies[name] = parameter_copy(self.module.get_parameter(name))
        return {name: values.detach().cpu() for name, values in results.items()}

    def _of_one_row(self, row: Batch) -> Batch:
        mode = Batchable(fills=False)
        mode.any_unit = any_tensor(row)
        with as_if_compiled(), mode:
            return self.results(row)
