"""The processes of one run. Rank 0 leads: it alone evaluates, prints and writes."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import NamedTuple, TypeVar, cast

import torch
import torch.distributed as distributed
from torch import Tensor

from dptrain.allocator import return_freed_memory
from dptrain.errors import DptrainError, RunError, brief
from dptrain.world_size import rank_count

T = TypeVar("T")
# This is long because the other ranks wait while the leader evaluates. A dead rank is still noticed at once,
# by its closed sockets.
_WAITING_TIMEOUT = timedelta(hours=2)
_TRANSFER_TIMEOUT = timedelta(minutes=10)
# The operations of a rank that asks for none of those that were offered.
_WAITS = -1
_LEAVES = -2


class _Answer(NamedTuple):
    """What one rank says at a roll call."""

    operation: int  # the index of an offered operation, or else _WAITS or _LEAVES
    number: int = 0


class RankLostError(RunError):
    """Another rank has gone. This is raised before a step changes anything, so the state is still intact."""


class Ranks:
    """The collective operations of a run. This base class is for a single process, where they are trivial."""

    rank = 0
    count = 1

    @property
    def leads(self) -> bool:
        """Whether this process is rank 0."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> None:
        """Replace `tensor`, in place, by its sum over all ranks."""

    def highest(self, number: int = 0) -> int:
        """Wait for all the ranks, and return the highest of their numbers."""
        return number

    def from_leader(self, make: Callable[[], T]) -> T:
        """The leader alone calls `make`; every rank gets its result."""
        return make()

    def agree(self, make: Callable[[], object]) -> bool:
        """Whether `make` gives every rank the same value."""
        return True


class Distributed(Ranks):
    """Several processes. Every collective operation begins with a roll call on the hosts, over gloo.

    NCCL would not report a lost rank, but hang; the roll call raises an error, and never waits for a GPU.
    At a roll call a rank may also ask for an operation that was offered, and all ranks then run it. So they
    make the same collectives in the same order, however much their own work differs.

    The default group is not used, because modules of torch keep it alive, and its threads abort the process
    if they release a tensor while Python exits.
    """

    def __init__(self, device: torch.device) -> None:
        self.rank = distributed.get_rank()
        self.count = distributed.get_world_size()
        self._parted: str | None = None  # why there can be no further collective
        self._offered: list[Callable[[int, bool], object]] = []
        with self._together():
            self._hosts = _new_group("gloo", _WAITING_TIMEOUT)
        if not self.agree(lambda: device.type):  # a CPU and a GPU would draw different random masks
            raise DptrainError("the ranks are on different kinds of device: set device=cpu or device=cuda")
        with self._together():
            self.devices = _new_group(_backend(device), _TRANSFER_TIMEOUT)  # carries the device's tensors

    def close(self) -> None:
        """End the groups. Dropping the last reference to one waits for its threads."""
        self._parted = "the run has ended, and its ranks have parted"
        self._offered.clear()
        for group in (self.devices, self._hosts):
            distributed.destroy_process_group(group)
        del self.devices, self._hosts

    def sum(self, tensor: Tensor) -> None:
        """Replace `tensor`, in place, by its sum over all ranks."""
        self.highest()
        with self._together():
            distributed.all_reduce(tensor, group=self.devices)

    def scattered_sum(self, parts: list[Tensor]) -> Tensor:
        """The sum over all ranks of their parts[self.rank]. All the parts have one shape."""
        own = torch.empty_like(parts[self.rank])
        self.highest()
        with self._together():
            distributed.reduce_scatter(own, parts, group=self.devices)
        if own.is_cpu:
            return_freed_memory()
        return own

    def highest(self, number: int = 0) -> int:
        """Wait for all the ranks, and return the highest of their numbers."""
        while True:
            answers, _ = self._roll_call(_Answer(_WAITS, int(number)))
            if all(answer.operation == _WAITS for answer in answers):
                return max(answer.number for answer in answers)

    def leave(self) -> None:
        """Serve the other ranks until they have all called this. One that waits for more gets an error."""
        while True:
            answers, _ = self._roll_call(_Answer(_LEAVES))
            if all(answer.operation == _LEAVES for answer in answers):
                return

    def from_leader(self, make: Callable[[], T]) -> T:
        """The leader alone calls `make`; every rank gets its result."""
        box = [make() if self.leads else None]
        self.highest()
        with self._together():
            distributed.broadcast_object_list(box, group=self._hosts, group_src=0)
        return cast(T, box[0])

    def tensor_from_leader(self, template: Tensor, make: Callable[[], Tensor]) -> Tensor:
        """`from_leader` for a tensor with the shape and type of `template`, which arrives on the CPU."""
        tensor = torch.empty(template.shape, dtype=template.dtype, device="cpu")
        if self.leads:
            tensor.copy_(make().detach())
        self.highest()
        with self._together():
            distributed.broadcast(tensor.view(-1).view(torch.uint8), group=self._hosts, group_src=0)
        return tensor

    def agree(self, make: Callable[[], object]) -> bool:
        """Whether `make` gives every rank the same value."""
        own = make()
        values = [object()] * self.count
        self.highest()
        with self._together():
            distributed.all_gather_object(values, own, group=self._hosts)
        return all(value == own for value in values)

    def offer(self, operation: Callable[[int, bool], T]) -> Callable[[int], T]:
        """A function by which any one rank has them all run operation(number, whether this rank asked).

        The operation may use `devices`. All ranks must make the same offers in the same order.
        """
        self._offered.append(operation)
        index = len(self._offered) - 1

        def ask(number: int) -> T:
            _, result = self._roll_call(_Answer(index, number))
            return cast(T, result)

        return ask

    def _roll_call(self, own: _Answer) -> tuple[list[_Answer], object]:
        """Exchange answers with all the ranks, and run each operation that any of them asks for.

        Returns every rank's answer, and the result of the operation that this rank asked for, if it did.
        """
        gathered = torch.empty(self.count, 2, dtype=torch.int64, device="cpu")
        own_result = None
        with self._together():
            distributed.all_gather(list(gathered), gathered.new_tensor(own), group=self._hosts)
            answers = [_Answer(*row) for row in gathered.tolist()]
            for asked in sorted({answer for answer in answers if answer.operation >= 0}):
                operation = self._offered[asked.operation]
                if asked == own:
                    own_result = operation(asked.number, True)
                else:
                    operation(asked.number, False)
        if own.operation == _WAITS and _Answer(_LEAVES) in answers:
            raise RankLostError("another rank has stopped")
        return answers, own_result

    @contextmanager
    def _together(self) -> Iterator[None]:
        """For work that all ranks do at once. After a failure in it, this rank makes no further collective.

        It would be paired with the one that the others are still in, and get or send the wrong tensor.
        """
        if self._parted:
            raise RankLostError(self._parted)
        try:
            yield
        except BaseException as error:
            lost = isinstance(error, RuntimeError) and not isinstance(error, torch.OutOfMemoryError)
            cause = "another rank has gone" if lost else "this rank failed in a transfer"
            self._parted = f"{cause} ({brief(error)})"
            if lost:
                raise RankLostError(self._parted) from error
            raise


def under_torchrun() -> bool:
    """Whether a launcher has given this process a rank."""
    return "RANK" in os.environ


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """The ranks that torchrun started, or this process alone. A caller's own process group is kept."""
    if rank_count() == 1 or not under_torchrun():
        yield Ranks()
        return
    if not distributed.is_available():
        raise DptrainError("this build of torch lacks torch.distributed, so it cannot run several ranks")
    if not distributed.is_initialized():
        distributed.init_process_group(_backend(device), timeout=_WAITING_TIMEOUT)
        # The default group is kept for later runs, because a second one would read the first one's addresses
        # and hang.
        atexit.register(_destroy_default_group)
    with closing(Distributed(device)) as ranks:
        yield ranks


def _backend(device: torch.device) -> str:
    return "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"


def _new_group(backend: str, timeout: timedelta) -> "distributed.ProcessGroup":
    return cast(distributed.ProcessGroup, distributed.new_group(timeout=timeout, backend=backend))


def _destroy_default_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
