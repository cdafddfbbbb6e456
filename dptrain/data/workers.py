"""Processes that read items beside the one that trains.

They only ever save time. Whatever they fail at, the caller does itself, and so gets the same result or the
same error as without them. worker_process.py is what runs in each.
"""

import multiprocessing
import os
import pickle
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from multiprocessing import util
from typing import Any, Generic, TypeVar

import torch

from dptrain.data import worker_process
from dptrain.errors import DptrainError, brief
from dptrain.usercode import imported_files

Result = TypeVar("Result")

# Only Linux can fork safely. Elsewhere a worker is a new Python, which needs a script with a guard for
# `__main__` and a Dataset that pickles, so there workers have to be asked for.
FORKS = sys.platform == "linux"
_MOST_BY_DEFAULT = 8
_SECONDS_BEFORE_STARTING = 0.5  # of reading without workers. Less reading would not repay their start.
_SECONDS_FOR_A_BLOCK = 0.1  # handing a block over takes a few milliseconds
_FIRST_BLOCK = 16
OWN_GENERATOR = "the items have a generator of their own, whose draws each worker would repeat"
_running: "weakref.WeakSet[Workers[Any]]" = weakref.WeakSet()


class Workers(Generic[Result]):
    """Does `work` on blocks of items.

    Args:
        work: takes a block. NumPy arrays in its result come back through shared memory.
        wanted: dataset.workers. With None they start once enough time has been spent `here`.
        trial: raises DptrainError if the items have a generator of their own. Otherwise it reads a few under
            fixed seeds, and workers are used only if it always gives the same. Every worker would have a copy
            of any state that the items keep, and would repeat the draws of the others.
    """

    def __init__(
        self,
        work: Callable[[Any], Result],
        wanted: int | None,
        trial: Callable[[], object] | None = None,
    ) -> None:
        self.count = _default_count() if wanted is None else wanted
        self._work = work
        self._trial = trial
        self._are_asked_for = bool(wanted)
        self._pool: _Pool | None = None
        self._why_none = ""
        self._seconds = 0.0  # that the items so far took, wherever they were read
        self._items = 0

    @property
    def block_size(self) -> int:
        """How many items are worth handing over at once."""
        if not self._seconds:
            return _FIRST_BLOCK
        return max(1, min(4 * self._items, int(_SECONDS_FOR_A_BLOCK * self._items / self._seconds)))

    @contextmanager
    def here(self, items: int) -> Iterator[None]:
        """Marks the caller's own reading of so many items."""
        began = time.perf_counter()
        yield
        self.took(time.perf_counter() - began, items)

    def took(self, seconds: float, items: int) -> None:
        """Note how long some items took to read."""
        self._seconds += seconds
        self._items += items

    def are_ready(self) -> bool:
        """Whether there are workers to `begin` on. This starts them when that is due."""
        is_due = self._are_asked_for or self._seconds > _SECONDS_BEFORE_STARTING
        if self._pool is None and self.count and is_due:
            try:
                self._start()
            except Exception as error:  # such as a Dataset that does not pickle, or no shared memory
                self._give_up(str(error) if isinstance(error, DptrainError) else brief(error))
        return self._pool is not None

    def insist(self) -> None:
        """Refuse a dataset.workers that cannot be had. This is for before any budget is spent."""
        if self._are_asked_for and not self.are_ready():
            raise DptrainError(f"dataset.workers cannot be used: {self._why_none}.\nSet dataset.workers=0.")

    def begin(self, block: object, items: int) -> "Underway[Result]":
        """Hand a block of so many items to the workers, if there are any."""
        future = None
        if self._pool is not None:
            try:
                future = self._pool.executor.submit(worker_process.work_on, block)
            except RuntimeError as error:  # a worker has died
                self._give_up(brief(error))
        return Underway(self, future, items)

    def stop(self) -> None:
        """End the processes, whatever they are doing. They start again if they are needed."""
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.end()

    def _start(self) -> None:
        expected = self._tried_here()
        self._pool = _Pool(self.count, self._work, self._trial)
        _running.add(self)
        if self._pool.executor.submit(worker_process.try_out).result() != expected:
            raise DptrainError("a worker reads the items differently")

    def _tried_here(self) -> object:
        if self._trial is None:
            return None
        with as_in_a_worker():
            first, second = self._trial(), self._trial()
        if first != second:
            raise DptrainError(OWN_GENERATOR)
        return first

    def _give_up(self, cause: str) -> None:
        self.count = 0
        self._why_none = cause
        self.stop()


class Underway(Generic[Result]):
    """A block that was handed to the workers."""

    def __init__(self, workers: Workers[Result], future: Future[Any] | None, items: int) -> None:
        self._workers = workers
        self._future = future
        self._items = items

    @cached_property
    def result(self) -> Result | None:
        """Waits for it. It is None if anything went wrong, and then the caller does the block itself."""
        if self._future is None or self._future.exception() is not None:
            return None
        seconds, packed = self._future.result()
        self._workers.took(seconds, self._items)
        with suppress(Exception):  # a label may be an object of the user's, which does not unpickle
            return worker_process.unpacked(packed)
        return None


class _Pool:
    """An executor whose processes end at `end`, when it is dropped, or when this process dies."""

    def __init__(self, count: int, work: Callable[[Any], object], trial: Callable[[], object] | None) -> None:
        util.get_temp_dir()  # The workers' sockets go there, and this process removes it as it exits.
        context = multiprocessing.get_context("fork" if FORKS else "spawn")
        inherited = worker_process.open_files() if FORKS else []
        told_to_end, tell = context.Pipe(duplex=False)
        given = (work, trial) if FORKS else pickle.dumps((work, trial))
        self.executor = ProcessPoolExecutor(
            count, context, worker_process.begin, (given, imported_files(), inherited, told_to_end)
        )
        self._tell_to_end = weakref.finalize(self, _tell_to_end, tell, os.getpid())

    def end(self) -> None:
        self._tell_to_end()
        self.executor.shutdown()


def _tell_to_end(tell: Any, owner: int) -> None:
    if os.getpid() == owner:  # and not in a fork that the user made
        with suppress(OSError), tell:
            tell.send_bytes(b"")


@contextmanager
def as_in_a_worker() -> Iterator[None]:
    """Meanwhile torch has one thread. With more it sums in another order, and an item's last bits differ."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def workers_stopped_afterwards() -> Iterator[None]:
    """No worker outlives this, even if an error's traceback keeps the rows."""
    try:
        yield
    finally:
        for workers in list(_running):
            workers.stop()


def _default_count() -> int:
    """This rank's share of the cores. With one core there is nothing to gain."""
    if not FORKS:
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(cores, _MOST_BY_DEFAULT) if cores > 1 else 0
