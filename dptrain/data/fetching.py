"""Reading the items of a step while the step before it computes.

Each reading of an item is a *draw*, whose random numbers come from a secret key of its own. So it does not
matter to the result who reads an item, or when, or what was read before it.
"""

import math
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dptrain.data.workers import Underway, Workers
from dptrain.gradients.failures import attempted
from dptrain.privacy.randomness import Keystream, drawn_key, generators_restored, seed_generators

Arrays = dict[str, np.ndarray]  # one item's, by their names in a batch
Fetched = Arrays | Exception

_CPU = torch.device("cpu")
_MOST_BYTES_AHEAD = 2**29
_MOST_BLOCKS_AHEAD = 128  # each takes a file descriptor
_SHARED_MEMORY = Path("/dev/shm")  # which a container may keep small


class Draw(NamedTuple):
    """One reading of one row. No two have both the same key and the same number."""

    row: int
    key: bytes
    number: int


def each_alone(read: Callable[[int], Arrays], draws: Sequence[Draw]) -> list[Fetched]:
    """Each row's arrays or its error, with the global generators keyed for that draw alone."""
    results: list[Fetched] = []
    with generators_restored():
        for row, key, number in draws:
            seed_generators(Keystream(key, f"draw {number}"), _CPU)
            with attempted() as attempt:
                results.append(read(row))
            if attempt.error is not None:
                results.append(attempt.error)
    return results


def stacked(items: list[Arrays]) -> dict[str, Tensor]:
    """Items of one shape as a batch."""
    return {name: torch.from_numpy(np.stack([item[name] for item in items])) for name in items[0]}


@dataclass(slots=True)
class _Order:
    """A draw that is wanted now, or will be."""

    draw: Draw
    block: Underway[list[Arrays | None]] | None = None  # once the workers have it
    place: int = 0  # in that block
    is_collected: bool = False


class Fetcher:
    """Gives the items of some rows, which workers may have read ahead.

    Args:
        read: gives what was fetched for each of some draws.
        workers: dataset.workers.
        item_bytes: the usual size of an item, which limits how many are read ahead.
        trial: as in Workers.
    """

    def __init__(
        self,
        read: Callable[[Sequence[Draw]], list[Fetched]],
        workers: int | None,
        item_bytes: float,
        trial: Callable[[], object] | None = None,
    ) -> None:
        self._read = read
        self._workers = Workers(partial(_without_errors, read), workers, trial)
        self._most_ahead = max(1, int(_room() / max(item_bytes, 1)))
        # The orders of this step and of the next, by row. Those that an older step never asked for lapse.
        self._expected: deque[dict[int, deque[_Order]]] = deque(maxlen=2)
        self._waiting: deque[deque[_Order]] = deque(maxlen=2)  # those that no worker has yet, in order
        self._begun: deque[int] = deque(maxlen=2)  # how many the workers have, and are not collected

    def expect(self, rows: Tensor, key: bytes) -> None:
        """Hear that a step will ask for these rows, in about this order. `key` is secret, and new."""
        orders = [_Order(Draw(row, key, number)) for number, row in enumerate(rows.tolist())]
        by_row: dict[int, deque[_Order]] = defaultdict(deque)
        for order in orders:
            by_row[order.draw.row].append(order)
        self._expected.append(by_row)
        self._waiting.append(deque(orders))
        self._begun.append(0)
        self._read_ahead()

    def __call__(self, rows: list[int]) -> list[Fetched]:
        """A new draw of each row. Those that were not expected are as secret as torch's generator is."""
        key = drawn_key()
        orders = [self._collected(row) or _Order(Draw(row, key, at)) for at, row in enumerate(rows)]
        if self._workers.are_ready() and len(orders) > 1:
            self._begin([order for order in orders if order.block is None])
        self._read_ahead()
        from_workers = [_result(order) for order in orders]
        missing = [order.draw for order, found in zip(orders, from_workers, strict=True) if found is None]
        own = iter(self._read_here(missing))
        return [next(own) if found is None else found for found in from_workers]

    def _collected(self, row: int) -> _Order | None:
        for step, by_row in enumerate(self._expected):
            if orders := by_row.get(row):
                order = orders.popleft()
                order.is_collected = True
                if order.block is not None:
                    self._begun[step] -= 1
                return order
        return None

    def _read_ahead(self) -> None:
        if not self._workers.are_ready():
            return
        block_size = min(self._workers.block_size, math.ceil(self._most_ahead / (2 * self._workers.count)))
        most = min(self._most_ahead, _MOST_BLOCKS_AHEAD * block_size)
        for step, waiting in enumerate(self._waiting):
            room = most - sum(self._begun)
            if room < min(block_size, len(waiting)):
                return
            orders: list[_Order] = []
            while waiting and len(orders) < room:
                if not (order := waiting.popleft()).is_collected:
                    orders.append(order)
            self._begun[step] += len(orders)
            self._begin(orders)

    def _begin(self, orders: list[_Order]) -> None:
        """Share the orders out in blocks, so that every worker has some."""
        size = min(self._workers.block_size, math.ceil(len(orders) / max(self._workers.count, 1)))
        size = max(size, math.ceil(len(orders) / _MOST_BLOCKS_AHEAD), 1)
        for start in range(0, len(orders), size):
            part = orders[start : start + size]
            block = self._workers.begin([order.draw for order in part], len(part))
            for place, order in enumerate(part):
                order.block = block
                order.place = place

    def _read_here(self, draws: list[Draw]) -> list[Fetched]:
        if not draws:
            return []
        with self._workers.here(len(draws)):
            return self._read(draws)


def _result(order: _Order) -> Arrays | None:
    """What a worker read. The order lets go of its block, which is freed with the last of its items."""
    block, order.block = order.block, None
    if block is None or block.result is None:
        return None
    return block.result[order.place]


def _without_errors(
    read: Callable[[Sequence[Draw]], list[Fetched]], draws: Sequence[Draw]
) -> list[Arrays | None]:
    """For a worker. An item that fails there is read again under the same key, by the training process."""
    return [None if isinstance(fetched, Exception) else fetched for fetched in read(draws)]


def _room() -> float:
    if not _SHARED_MEMORY.is_dir():
        return _MOST_BYTES_AHEAD
    return min(_MOST_BYTES_AHEAD, shutil.disk_usage(_SHARED_MEMORY).free / 2)
