"""The processes of one run. Rank 0 leads: it alone adds the noise, evaluates, prints and writes."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import TypeVar, cast

import torch
import torch.distributed as distributed
from torch import Tensor

from dptrain.errors import DptrainError, brief

T = TypeVar("T")
# The timeout is long because the other ranks wait while the leader evaluates. A dead rank is still noticed at
# once, by its closed sockets.
_TIMEOUT = timedelta(hours=2)


class RankLostError(DptrainError):
    """Another rank has gone. This is raised before a step changes anything, so the state is still intact."""


class Ranks:
    """The collective operations of a run. This base class is for a single process, where they are trivial."""

    rank, count = 0, 1

    @property
    def leads(self) -> bool:
        """Whether this process is rank 0."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> None:
        """Replace `tensor`, in place, by its sum over all ranks."""

    def from_leader(self, make: Callable[[], T]) -> T:
        """The leader alone calls `make`; every rank gets its result."""
        return make()

    def agree(self, make: Callable[[], object]) -> bool:
        """Whether `make` gives every rank the same value."""
        return True


class _Distributed(Ranks):
    """Several processes, which communicate through a process group of their own.

    The default group is not used, because modules of torch keep it alive, and its threads abort the process
    if they release a tensor while Python exits.
    """

    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        with _reporting_lost_rank():
            self._group = cast(distributed.ProcessGroup, distributed.new_group(timeout=_TIMEOUT))

    def close(self) -> None:
        distributed.destroy_process_group(self._group)
        del self._group  # the last reference: this waits for the threads

    def sum(self, tensor: Tensor) -> None:
        with _reporting_lost_rank():
            distributed.all_reduce(tensor, group=self._group)

    def from_leader(self, make: Callable[[], T]) -> T:
        box = [make() if self.leads else None]
        with _reporting_lost_rank():
            distributed.broadcast_object_list(box, group=self._group)
        return box[0]  # type: ignore[return-value]

    def agree(self, make: Callable[[], object]) -> bool:
        own, values = make(), [object()] * self.count
        with _reporting_lost_rank():
            distributed.all_gather_object(values, own, group=self._group)
        return all(value == own for value in values)


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """The ranks that torchrun started, or this process alone. A caller's own process group is kept."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield Ranks()
        return
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
        # The default group is kept for later runs, because a second one would read the first one's addresses
        # and hang.
        atexit.register(_destroy_default_group)
    with closing(_Distributed()) as ranks:
        yield ranks


def _destroy_default_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def _reporting_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLostError(f"another rank has gone ({brief(error)})") from error
