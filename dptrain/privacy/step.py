"""The private step: it samples, clips, noises and charges, as one thing.

Every loop, the command's and a user's own, gets its updates from here and from nowhere else.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dptrain.errors import RunError
from dptrain.privacy.contribution import UnitGradients
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.mechanism import Mechanism
from dptrain.privacy.randomness import Keystream, SecretGenerators
from dptrain.privacy.units import Units

# Given row numbers [units, rows in each] for each size of unit, and a random int64 for each row if rows get
# random views, this yields every unit's gradient exactly once, in chunks. It depends on no other unit.
Gradients = Callable[[list[Tensor], list[Tensor] | None], Iterable[list[UnitGradients]]]
# Hears the row numbers [rows] that a step will ask for, with a new secret key for their random transforms.
Expect = Callable[[Tensor, bytes], None]

# A loop that hands its updates over pays for 1% of the run at a time, so that it seldom waits for the disk.
# A kill forfeits the rest of one such block. No clock has a say, since a step's time depends on its batch.
_BLOCKS_OF_A_RUN = 100


class _Share(NamedTuple):
    """A rank's share of a batch, as the arguments for `Gradients`."""

    rows: list[Tensor]
    seeds: list[Tensor] | None


@dataclass(frozen=True)
class _Repeatable:
    """Gradients that are computed anew at each pass over them."""

    begin: Callable[[], Iterator[list[UnitGradients]]]

    def __iter__(self) -> Iterator[list[UnitGradients]]:
        return self.begin()


class PrivateStep:
    """Takes the steps [start, stop) of a plan under one secret key.

    All ranks hold `key` and so draw the same batch, of which each takes its own share. Everything random
    about a batch is drawn before that division, so the number of ranks does not change the result.

    Args:
        mechanism: turns the gradients of a batch into a noised update. It holds the plan.
        units: the rows of each unit that the sampler may choose.
        gradients: computes the gradient of each unit.
        key: the secret behind the sampling and the dropout. The mechanism has another for the noise.
        ledger: where the steps are charged. Of several ranks, only the leader has one.
        start: the number of steps that the run took before, if it is resumed.
        stop: the step at which the budget ends.
        views: the number of augmented views of each row, or None without augmentation.
        rank: this process's number, from 0.
        ranks: the number of processes.
        expect: hears of each batch a step early, so that its rows can be fetched meanwhile.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        units: Units,
        gradients: Gradients,
        key: bytes,
        ledger: Ledger | None,
        start: int,
        stop: int,
        views: int | None = None,
        rank: int = 0,
        ranks: int = 1,
        expect: Expect | None = None,
    ) -> None:
        self.mechanism = mechanism
        self.start = start
        self.stop = stop
        self.taken = start  # the steps of the run so far, those before a resume included
        self._units = units
        self._gradients = gradients
        self._ledger = ledger
        self._paid_until = start  # the ledger on disk covers at least the steps before this one
        self._process = os.getpid()
        self._views = views
        self._rank = rank
        self._ranks = ranks
        self._expect = expect
        self._next_share: _Share | None = None
        self._item_keys = Keystream(key, f"items on rank {rank}")
        self._stream = Keystream(key, "sampling")
        self._batches = mechanism.plan.sampler.batches(units.count, self._stream, start)
        self._generators = SecretGenerators(
            Keystream(key, f"dropout on rank {rank}"), mechanism.layout.device
        )

    def take(self, charge_later: bool = False) -> Tensor:
        """The next noised update, as a flat vector. The ledger is first charged for its block of steps.

        With `charge_later` the caller promises to call `charge` before anything that depends on the update
        is written, shown or handed to a user's code. A run that is killed until then has released nothing.
        """
        self._refuse_other_processes()
        if self.taken >= self.stop:
            raise RuntimeError("the budget allows no further step")
        with self._generators.in_use():
            update = self.mechanism.release(self.taken, self._sampled_gradients())
        if not charge_later and self.taken > self._paid_until:
            block = max(1, self.mechanism.plan.steps // _BLOCKS_OF_A_RUN)
            self._charge_until(min(self.taken - 1 + block, self.stop))
        return update

    def charge(self) -> None:
        """Make the ledger on disk hold exactly the steps taken. Those paid for ahead are refunded."""
        self._refuse_other_processes()
        if self.taken != self._paid_until:
            self._charge_until(self.taken)

    def _refuse_other_processes(self) -> None:
        """A forked copy would repeat the noise, or refund steps that its parent goes on to take."""
        if os.getpid() != self._process:
            raise RunError("a forked process cannot go on with its parent's run: end it with os._exit")

    def _charge_until(self, stop: int) -> None:
        # If the writing is interrupted, the disk may have either the old line or the new one.
        self._paid_until = min(self._paid_until, stop)
        if self._ledger is not None:
            self._ledger.charge(stop, self.mechanism.plan.charges(self.start, stop))
        self._paid_until = stop

    def _sampled_gradients(self) -> Iterable[list[UnitGradients]]:
        """Draw a batch. Each pass over the result yields the gradients of this rank's share of its units."""
        # A batch that was drawn early is used once, even if its step is interrupted and then taken again.
        share, self._next_share = self._next_share, None
        if share is None:
            share = self._announced_share()
        if self._expect is not None and self.taken + 1 < self.stop:
            self._next_share = self._announced_share()
        return _Repeatable(partial(self._gradients_of, share))

    def _announced_share(self) -> _Share:
        share = self._own_share()
        if self._expect is not None:
            all_rows = torch.cat([torch.arange(0), *(rows.flatten() for rows in share.rows)])
            self._expect(all_rows, self._item_keys.words(4).numpy().tobytes())
        return share

    def _own_share(self) -> _Share:
        """The row numbers of this rank's units in a new batch, size by size, and the seeds of their views."""
        dealt = 0
        own_rows = []
        own_seeds = []
        for rows in self._units.rows(next(self._batches), self._stream):
            # The units are dealt to the ranks in turn, like cards, and the deal goes on from size to size.
            mine = slice((self._rank - dealt) % self._ranks, None, self._ranks)
            dealt += len(rows)
            if self._views is not None:
                rows = rows.repeat_interleave(self._views, dim=1)  # a row's views stay within its unit
                seeds = self._stream.integers(rows.numel(), 2**62).view(rows.shape)
                own_seeds.append(seeds[mine])
            own_rows.append(rows[mine])
        return _Share(own_rows, None if self._views is None else own_seeds)

    def _gradients_of(self, share: _Share) -> Iterator[list[UnitGradients]]:
        """Yields the gradients of those units, and counts the step once all have been taken."""
        yield from self._gradients(share.rows, share.seeds)
        # The step is counted before its noise is added. So an interrupt that comes after the noise, when the
        # update may already have left a trace, finds a step that will be charged for.
        self.taken += 1
