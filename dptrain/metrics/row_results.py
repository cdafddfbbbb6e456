"""Each row's results under the present weights, for a Tally. No row may have a say in another's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from dptrain.data.rows import Batch, Rows
from dptrain.gradients.batchable import Batchable, as_if_compiled
from dptrain.gradients.engine import any_tensor, copied, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.gradients.isolation import isolated
from dptrain.gradients.stacked import for_each_unit

RowResults = dict[str, np.ndarray]  # by name, something [rows, ...] of each row


@dataclass(frozen=True)
class Measure:
    """Runs `results`, which gives tensors [rows, ...] for a batch, on the rows of one side.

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
    def of(
        self, rows: Rows | None, at_once: int, at_length: int | None, rate: float = 1.0
    ) -> tuple[RowResults, np.ndarray | None]:
        """The results of the rows, each kept independently at that `rate`, and any people's numbers.

        A row on which the model fails is left out.
        """
        copies: dict[str, Tensor] = {}
        if self.is_users_code:
            copies = {name: value.clone() for name, value in self.module.named_parameters()}
            with attempted() as attempt:
                self._of_batch(self.made_up, copies)
            at_once = at_once if attempt.error is None else 1

        def of_places(source: Rows, numbers: Tensor, places: Tensor) -> list[tuple[Tensor, Batch]]:
            batches = source.batches(numbers[places])
            return [(places[among], self._of_batch(batch, copies)) for among, batch in batches]

        parts = []
        for chunk in rows.chunks(at_once, at_length) if rows else ():
            assert rows is not None
            work = partial(of_places, *rows.tolerating(self.failures).drawn_once(chunk))
            for places, found in chain.from_iterable(self.failures.surviving(work, torch.arange(len(chunk)))):
                # The caller has made torch's generator secret, so nobody knows which rows are kept.
                kept = slice(None) if rate >= 1 else torch.rand(len(places)) < rate
                parts.append((chunk[places[kept]], indexed(found, kept)))
        if not parts:  # a made-up row then gives the results their shapes
            found = self._of_batch(indexed(self.made_up, slice(1)), copies)
            parts.append((torch.arange(0), indexed(found, slice(0))))

        numbers = torch.cat([numbers for numbers, _ in parts])
        results = {
            name: torch.cat([part[name] for _, part in parts]).double().numpy() for name in parts[0][1]
        }
        return results, None if rows is None or rows.users is None else rows.users[numbers].numpy()

    def _of_batch(self, batch: Batch, copies: dict[str, Tensor]) -> Batch:
        """`copies` stand in for the parameters. One that the model writes to is replaced by a new one."""
        versions = {name: copy._version for name, copy in copies.items()}
        try:
            with isolated(self.module, copies, self.users_loss):
                if self.is_users_code and len(any_tensor(batch)) > 1:
                    units = indexed(copied(batch), (slice(None), None))
                    found = indexed(for_each_unit(self._of_one_row, units), (slice(None), 0))
                else:
                    found = self.results(copied(batch))
        finally:
            for name in (name for name, version in versions.items() if copies[name]._version != version):
                copies[name] = self.module.get_parameter(name).clone()
        return {name: values.detach().cpu() for name, values in found.items()}

    def _of_one_row(self, row: Batch) -> Batch:
        mode = Batchable(fills=False)
        mode.any_unit = any_tensor(row)
        with as_if_compiled(), mode:
            return self.results(row)
